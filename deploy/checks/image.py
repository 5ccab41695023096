"""Build the CPU image with buildah, and serve from it as a stranger on a read-only root.

Run it as root. It needs no registry. The stand-in for the official Python image is made in the
same way: a minimal Debian, with a Python in /usr/local. That Python is a copy of the one that runs
this script, so it must have a folder of its own, as those of pyenv, uv and conda have.
"""

import argparse
import json
import os
import shutil
import ssl
import sys
import time
from pathlib import Path

import numpy as np
from support import DEPLOY, background, begin, expect, fetch, free_ports, run, wait_until

from ringserve.bench.workload import usual_requests
from ringserve.client import Client
from ringserve.jit.targets import runnable_targets
from ringserve.runtime import load
from ringserve.runtime.registry import shipped_models

STRANGER = 54321
"""A user id that the image does not know."""
READY_S = 10
ENTER = f"""
mount --bind -o ro "$0" "$0"
mount -t proc proc "$0/proc"
mount -t sysfs -o ro sysfs "$0/sys"
exec chroot --userspec={STRANGER}:{STRANGER} "$0" "$@"
"""
COMPILATIONS = """
from numba.core import event
from ringserve.runtime import load, registry
with event.install_recorder("numba:compile") as record:
    for name in registry.shipped_models():
        load(name)
print(*{str(each.data["dispatcher"]) for _, each in record.buffer}, end="")
"""


def write_base(base: Path) -> None:
    expect(sys.base_prefix != "/usr", "this Python has a folder of its own")
    run("debootstrap", "--variant=minbase", "bookworm", base)
    shutil.rmtree(base / "var/cache/apt/archives")
    run("cp", "--archive", f"{sys.base_prefix}/.", base / "usr/local")
    for bytecode in list((base / "usr/local").rglob("__pycache__")):
        shutil.rmtree(bytecode)
    # Behind a site's proxy, pip must trust what this machine trusts.
    shutil.copy(ssl.get_default_verify_paths().cafile, base / "etc/site.crt")
    (base / "etc/pip.conf").write_text("[global]\ncert = /etc/site.crt\n")


def build(folder: Path) -> None:
    """Leave the image's files in ``root``, its settings in ``image.json`` and both in a tar."""
    buildah = ("buildah", "--root", folder / "storage", "--runroot", folder / "state")
    if "localhost/base" not in run(*buildah, "images"):
        write_base(base := folder / "base")
        container = run(*buildah, "from", "scratch").strip()
        run(*buildah, "add", container, base, "/")
        run(
            *buildah, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container
        )
        run(*buildah, "commit", "--rm", "--format=docker", container, "base")
    options = "--layers --format=docker --isolation=chroot --target=cpu --tag=ringserve"
    run(*buildah, "build", *options.split(), "--build-arg=BASE=localhost/base", DEPLOY.parent)
    (folder / "image.json").write_text(run(*buildah, "inspect", "--type=image", "ringserve"))
    (folder / "image.tar").unlink(missing_ok=True)
    run(*buildah, "push", "ringserve", f"docker-archive:{folder / 'image.tar'}")
    container = run(*buildah, "from", "ringserve").strip()
    shutil.rmtree(folder / "root", ignore_errors=True)
    run("cp", "--archive", run(*buildah, "mount", container).strip(), folder / "root")
    run(*buildah, "rm", container)


class Image:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = json.loads((folder / "image.json").read_text())["Docker"]["config"]
        self.ports = dict(zip(("PORT", "HTTP_PORT", "METRICS_PORT"), free_ports(3), strict=True))

    def command(self, *arguments: str, **variables: str) -> list[object]:
        """Runs ``arguments`` in the image, with no privilege, no home and no /tmp to write in."""
        variables |= {f"RINGSERVE_{k}": str(v) for k, v in self.ports.items()}
        variables["RINGSERVE_HOST"] = "127.0.0.1"
        environment = [*self.settings["Env"], *map("=".join, variables.items())]
        enter = ["unshare", "--mount", "sh", "-ec", ENTER, self.folder / "root"]
        return [*enter, "env", "--ignore-environment", *environment, *arguments]


def check_contents(image: Image) -> None:
    expect(int(image.settings["User"].partition(":")[0]), "the image's own user is not root")
    search = "id -u; find / -xdev -writable ! -type l ! -type c 2>/dev/null; true"
    found = run(*image.command("sh", "-c", search)).split()
    expect(found == [str(STRANGER)], f"user {STRANGER} can write nowhere")
    wanted = (DEPLOY.parent / ".python-version").read_text().strip()
    version = run(*image.command("python", "--version")).strip()
    expect(version.startswith(f"Python {wanted}."), f"it runs {version}")
    packages = {path.name for path in image.folder.glob("root/opt/*/lib/*/site-packages/*")}
    expect("numba" in packages and not packages & {"torch", "xgboost", "onnx"}, "it has no torch")
    for target in runnable_targets():
        compiled = run(*image.command("python", "-c", COMPILATIONS, NUMBA_CPU_NAME=target))
        expect(not compiled, f"loading on {target} compiles {compiled or 'nothing'}")


def check_serving(image: Image) -> None:
    command = image.command(*image.settings["Entrypoint"], *image.settings["Cmd"])
    began = time.monotonic()
    with background(*command) as server:
        wait_until(lambda: fetch(image.ports["HTTP_PORT"], "/v2/health/ready"), "readiness", 0.05)
        seconds = time.monotonic() - began
        expect(seconds < READY_S, f"ready in {seconds:.1f} s")
        health = image.command("sh", "-c", image.settings["Healthcheck"]["Test"][1])
        expect(run(*health), "its health check passes")
        check_answers(image.ports["PORT"])
        server.terminate()
        expect(server.wait(30) == 0, "SIGTERM stops it cleanly")


def check_answers(port: int) -> None:
    with Client(f"127.0.0.1:{port}") as client:
        for name in shipped_models():
            model = load(name)
            [request] = usual_requests(model.bundle.manifest.pipeline, 1, events_each=4)
            began = time.monotonic()
            found = client.run(name, **request, timeout=60)["probabilities"]
            first_ms = 1e3 * (time.monotonic() - began)
            errors = np.abs(found - model.run(**request)["probabilities"]).max(axis=1)
            # Another processor's rounding may move a rare row across a tree's split.
            agree = np.mean(errors <= model.bundle.manifest.tolerance) >= 0.98
            expect(agree, f"{name} answers as it does here, the first time in {first_ms:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the build; kept, so that a rerun is quick")
    parser.add_argument("--only", choices=("build", "contents", "serving"), help="one step")
    given = parser.parse_args()
    begin("buildah", "debootstrap")
    expect(os.geteuid() == 0, "running as root")
    if given.only in (None, "build"):
        build(given.folder.resolve())
    for step, check in {"contents": check_contents, "serving": check_serving}.items():
        if given.only in (None, step):
            check(Image(given.folder.resolve()))
