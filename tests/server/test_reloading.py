"""The models folder as it really behaves: lost, slow, hung and edited in place."""

import errno
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from onnx import TensorProto, helper

from ringserve.batch import NotFoundError
from ringserve.runtime import Placement
from ringserve.server.repository import Repository
from ringserve.server.settings import Settings

from fake_model import eventually, write_fake


def loaded(models, **settings):
    repository = Repository(Settings(models=models, **settings), Placement())
    repository.load()
    return repository


def look_until(repository, condition):
    eventually(lambda: repository.refresh() or condition())


def served(repository):
    return sorted((model.name, model.version) for model in repository)


@contextmanager
def hanging(version):
    """A version whose manifest nobody can read until the block ends."""
    version.mkdir()
    os.mkfifo(version / "manifest.json")
    writer = os.open(version / "manifest.json", os.O_RDWR)
    try:
        yield
    finally:
        shutil.rmtree(version)
        os.close(writer)


@pytest.mark.parametrize("left", ["nothing", "an empty folder", "the model's empty folder"])
def test_a_lost_mount_keeps_its_models_until_it_returns(fake_models, tmp_path, left):
    repository = loaded(fake_models)
    model = repository.find("fake")
    fake_models.rename(tmp_path / "away")
    if left != "nothing":
        (fake_models / ("fake" if "model" in left else "lost+found")).mkdir(parents=True)
    look_until(repository, lambda: "fake" in repository.missing)
    assert repository.find("fake") is model

    shutil.rmtree(fake_models, ignore_errors=True)
    (tmp_path / "away").rename(fake_models)
    look_until(repository, lambda: not repository.missing)
    assert repository.find("fake") is model


def test_one_model_of_several_is_unloaded(fake_models):
    write_fake(fake_models, "other")
    repository = loaded(fake_models)
    shutil.rmtree(fake_models / "other")
    look_until(repository, lambda: served(repository) == [("fake", 1)])
    assert not repository.missing


@pytest.mark.parametrize("file", ["manifest.json", "note", "reference.npz"])
def test_a_passing_read_error_is_tried_again_at_the_next_look(fake_models, monkeypatch, file):
    repository = loaded(fake_models, stall_limit=600)
    new, read = write_fake(fake_models, note=b"new"), Path.read_bytes

    def stale(path):
        if path == new / file:
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", stale)
        look_until(repository, lambda: "Stale" in repository.failures.get(new, ""))
    look_until(repository, lambda: repository.find("fake").version == 2)
    assert not repository.failures


def test_a_hung_read_is_reported_and_holds_up_no_other_version(fake_models):
    with hanging(fake_models / "fake/2"):
        repository = loaded(fake_models, stall_limit=0.2)
        hung = fake_models / "fake/2"
        look_until(repository, lambda: "hung" in repository.failures.get(hung, ""))
        write_fake(fake_models, note=b"new")
        write_fake(fake_models, "other")
        look_until(repository, lambda: len(served(repository)) == 3)
        assert served(repository) == [("fake", 1), ("fake", 3), ("other", 1)]


def test_a_served_version_keeps_its_checksum_even_once_unloaded(fake_models, tmp_path):
    second = write_fake(fake_models, note=b"served")
    repository = loaded(fake_models)
    checksum = repository.find("fake", 2).provenance["checksum"]
    other = write_fake(tmp_path / "elsewhere", note=b"other")

    kept = second.rename(tmp_path / "kept")
    shutil.copytree(other, second)
    look_until(repository, lambda: "already served" in repository.failures.get(second, ""))
    assert repository.find("fake", 2).provenance["checksum"] == checksum

    shutil.rmtree(second)
    look_until(repository, lambda: served(repository) == [("fake", 1)] and not repository.failures)
    shutil.copytree(other, second)
    look_until(repository, lambda: "already served" in repository.failures.get(second, ""))
    with pytest.raises(NotFoundError):
        repository.find("fake", 2)

    shutil.copytree(kept, second, dirs_exist_ok=True)
    look_until(repository, lambda: len(served(repository)) == 2)
    assert repository.find("fake", 2).provenance["checksum"] == checksum


def write_plain(version, operator):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "plain", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    version.mkdir(parents=True, exist_ok=True)
    (version / "model.onnx").write_bytes(model.SerializeToString())


def test_a_plain_models_configuration_may_change_but_not_its_graph(tmp_path, caplog):
    write_plain(version := tmp_path / "plain/1", "Relu")
    (config := tmp_path / "plain/config.pbtxt").write_text("max_batch_size: 8")
    repository = loaded(tmp_path)
    first = repository.find("plain")

    config.write_text("max_batch_size: 16\ninstance_group [{count: 2}]")
    look_until(repository, lambda: repository.find("plain") is not first)
    second = repository.find("plain")
    assert second.provenance["checksum"] != first.provenance["checksum"]
    (line,) = [record for record in caplog.records if record.msg == "settings_ignored"]
    assert line.fields["settings"] == ("instance_group",)

    write_plain(version, "Neg")
    look_until(repository, lambda: "already served" in repository.failures.get(version, ""))
    assert repository.find("plain") is second
