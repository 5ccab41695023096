import hashlib
import io
import json
import shutil

import numpy as np
import pytest

from ringserve.batch import BundleError, NotFoundError, UsageError
from ringserve.export.writer import Destination, write_bundle
from ringserve.runtime import Manifest, load
from ringserve.runtime.registry import shipped_models

from fake_model import request, write_fake


@pytest.fixture
def bundle(fake_models):
    return fake_models / "fake/1"


def edit(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def test_a_bundle_its_model_folder_and_a_copy_all_load(fake_models, bundle, tmp_path):
    write_fake(fake_models)
    copy = shutil.copytree(bundle, tmp_path / "mine")
    loaded = [load(path).bundle for path in (bundle, bundle.parent, fake_models, copy)]
    assert [(b.name, b.version) for b in loaded] == [
        ("fake", 1),
        ("fake", 2),
        ("fake", 2),
        ("mine", 1),
    ]
    with pytest.raises(NotFoundError, match=r"nor a shipped model \(.*rich1"):
        load("rich3")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=3), "format 3 .* upgrade ringserve"),
        (lambda m: m.update(pipeline="os.path"), "unknown pipeline 'os.path'"),
        (lambda m: m.pop("detector"), "missing required field `detector`"),
        (lambda m: m["files"].update(note="0"), "'note' .* does not match its checksum"),
        (lambda m: m["files"].update({"../../x": "0"}), "points outside its folder"),
        (lambda m: m["files"].update({"/x": "0"}), "points outside its folder"),
    ],
)
def test_a_wrong_manifest_is_refused_by_cause(bundle, change, message):
    edit(bundle, change)
    with pytest.raises(BundleError, match=message):
        load(bundle)


def test_a_link_out_of_the_folder_is_refused(bundle, tmp_path):
    (bundle / "note").symlink_to((bundle / "note").rename(tmp_path / "elsewhere"))
    with pytest.raises(BundleError, match="points outside its folder"):
        load(bundle)


def test_loading_replays_the_reference_events(bundle):
    stored = dict(np.load(bundle / "reference.npz"))
    stored["probabilities"] += 0.01
    np.savez(changed := io.BytesIO(), **stored)
    (bundle / "reference.npz").write_bytes(changed.getvalue())
    checksum = hashlib.sha256(changed.getvalue()).hexdigest()
    edit(bundle, lambda manifest: manifest["files"].update({"reference.npz": checksum}))
    with pytest.raises(BundleError, match="does not reproduce its reference probabilities"):
        load(bundle)


def test_a_bundle_that_fails_its_check_leaves_nothing_behind(fake_models):
    def check(_):
        raise UsageError("not good enough")

    with pytest.raises(UsageError, match="not good enough"):
        write_bundle(Destination(fake_models, "fake"), Manifest("fake", {}), {}, request(), check)
    assert [path.name for path in (fake_models / "fake").iterdir()] == ["1"]


def test_the_shipped_bundles_fit_in_25_mb():
    files = [file for folder in shipped_models().values() for file in folder.glob("*/*")]
    assert 0 < sum(file.stat().st_size for file in files) <= 25e6


@pytest.mark.parametrize("withdraw", [shutil.rmtree, lambda v: v.rename(v.with_suffix(".bad"))])
def test_a_withdrawn_versions_number_is_not_used_again(fake_models, withdraw):
    withdraw(write_fake(fake_models))
    assert write_fake(fake_models).name == "3"


def test_a_shipped_name_that_is_also_a_folder_here_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rich1").mkdir()
    assert load("rich1").bundle.manifest.pipeline == "rich1"
    write_fake(tmp_path, "rich1")
    with pytest.raises(UsageError, match=r"both a shipped model and a folder here; write \./rich1"):
        load("rich1")
    assert load("./rich1").bundle.manifest.pipeline == "fake"


def test_one_wrong_row_in_a_hundred_refuses_a_model_with_no_hard_cuts(tmp_path):
    folder = write_bundle(
        Destination(tmp_path, "m"), Manifest("fake", {}), {}, request(*range(100))
    )
    stored = dict(np.load(folder / "reference.npz"))
    stored["probabilities"][7] += 0.5
    np.savez(folder / "reference.npz", **stored)
    checksum = hashlib.sha256((folder / "reference.npz").read_bytes()).hexdigest()
    edit(folder, lambda manifest: manifest["files"].update({"reference.npz": checksum}))
    with pytest.raises(BundleError, match="1 of 100 rows differ"):
        load(folder)
