"""The package as a user installs it, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = ("meg2", "pfrich", "rich1", "rich1_likelihood", "rich1_yolo")
OLDEST = ("protobuf==4.25.*", "grpcio==1.63.*", "numpy==1.26.*")


def run(*command, cwd, check=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


def oldest_python():
    """The last Python that has the oldest libraries. The variable is for those who use pyenv."""
    ask = "PYENV_VERSION=3.12 python3.12 -c 'import sys; print(sys.executable)'"
    found = subprocess.run(ask, shell=True, capture_output=True, text=True)
    return found.stdout.strip() or pytest.skip("needs Python 3.12")


def installed(folder, *requirements, python=sys.executable):
    run(python, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "venv/bin/python")
    run(*pip, "install", "--no-compile", *requirements, cwd=folder)
    return folder / "venv/bin"


@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_wheel_with_only_the_cpu_extra(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    programs = installed(tmp_path, "-c", ROOT / "constraints.txt", f"{wheel}[cpu]")
    lines = run(programs / "ringserve", "demo", "--events", "30", cwd=tmp_path).stdout.splitlines()
    assert {line.split()[0] for line in lines if "%" in line} >= set(MODELS)
    refusal = run(
        programs / "ringserve", "train", "rich1", "--output", "m", cwd=tmp_path, check=False
    )
    assert 'pip install ".[train]"' in refusal.stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_from_a_git_url_the_client_works_beside_old_libraries_and_serve_names_its_extra(
    tmp_path, fake_server
):
    programs = installed(tmp_path, f"git+{ROOT.as_uri()}", *OLDEST, python=oldest_python())
    program = (
        "from ringserve.client import AsyncClient, Client; "
        f"print(Client('{fake_server.address}').identify('fake', hits=[], tracks=[[7, 0, 0]])"
        ".probabilities.tolist())"
    )
    assert run(programs / "python", "-c", program, cwd=tmp_path).stdout == "[[7.0, 0.0]]\n"
    refusal = run(programs / "ringserve", "serve", cwd=tmp_path, check=False)
    assert refusal.returncode == 1
    assert 'pip install ".[cpu]"' in refusal.stderr
    assert "Traceback" not in refusal.stderr
