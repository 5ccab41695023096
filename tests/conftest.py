import os
from pathlib import Path

# Before numba is imported. Its cache does not record this setting, hence the separate folder.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".cache" / "numba-checked")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["YOLO_OFFLINE"] = "true"
os.environ["OMP_NUM_THREADS"] = "1"

import subprocess
from contextlib import ExitStack

import pytest
from hypothesis import settings

from ringserve.client import Client
from ringserve.server.launch import ServerProcess

import fake_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


FIRST_RELEASE = "c19167f"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The source tree of the first release, taken from git."""
    folder, root = tmp_path_factory.mktemp("first_release"), Path(__file__).parents[1]
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with the commit {FIRST_RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session")
def first_models(first_release):
    """The models folder that the first release shipped. Its bundles have format 1."""
    return first_release / "core/ringserve/runtime/shipped"


@pytest.fixture(scope="session")
def server():
    """A real server with the shipped models."""
    with ServerProcess() as process:
        yield process


@pytest.fixture(scope="session")
def client(server):
    with Client(server.address) as connected:
        yield connected


@pytest.fixture
def serve():
    """Starts a real server with the given options, and stops it after the test."""
    with ExitStack() as stack:
        yield lambda *options, **how: stack.enter_context(ServerProcess(*options, **how))


@pytest.fixture
def fake_models(tmp_path):
    """A models folder with version 1 of the fake."""
    fake_model.write_fake(tmp_path / "models")
    return tmp_path / "models"


@pytest.fixture
def serve_fake(serve, fake_models):
    """As `serve`, for `fake_models`."""
    return lambda *options, **environment: serve(
        "--models", fake_models, *options, environment=fake_model.ENVIRONMENT | environment
    )


@pytest.fixture(scope="session")
def fake_server(tmp_path_factory):
    """One thread for each of two fakes, "fake" and "other"."""
    models = tmp_path_factory.mktemp("fakes")
    for name in ("fake", "other"):
        fake_model.write_fake(models, name)
    options = ("--models", models, "--threads", 1)
    with ServerProcess(*options, environment=fake_model.ENVIRONMENT) as process:
        yield process
