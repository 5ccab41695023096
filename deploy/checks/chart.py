"""Lint the chart, install it in a real kube-apiserver, and start a server with its arguments.

The cluster has no nodes, so its pods are admitted but never run.
"""

import json
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from support import CHART, DEPLOY, background, begin, expect, free_ports, render, run, wait_until

from ringserve.client import Client, Tls
from ringserve.runtime.registry import shipped_models
from ringserve.server.launch import ServerProcess

EVERYTHING = ("--values", Path(__file__).with_name("every-feature.yaml"))
# These need their operators' definitions.
ONLY_CORE = (
    "--set",
    "monitoring.serviceMonitor=false,monitoring.alerts=false,autoscaling.enabled=false",
)
MISTAKES = {
    "replica=3": "replica",
    "options.port=1": "port",
    "gpu.count=-1": "count",
    "token.secretName=callers": "need tls.secretName",
    "models.path=production": "needs models.volume",
    "autoscaling.enabled=true,autoscaling.minReplicas=30": "is above",
}


def check_values() -> None:
    for name, values in {"default": (), "all": EVERYTHING}.items():
        expect(
            run("helm", "lint", "--strict", CHART, *values), f"helm lint --strict, {name} values"
        )
    for mistake, message in MISTAKES.items():
        done = subprocess.run(["helm", "template", CHART, "--set", mistake], capture_output=True)
        expect(done.returncode and message in done.stderr.decode(), f"{mistake} is refused")


def check_supersonic(folder: Path) -> None:
    """SuperSONIC's template copies the merged resources into its pods, as this stand-in does."""
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: stand-in, version: 1.0.0}")
    (folder / "templates/pod.yaml").write_text("{{ toYaml .Values.inferenceServer.resources }}")
    gpu = {"nvidia.com/gpu": 1}
    site = {"inferenceServer": {"resources": {"requests": gpu, "limits": gpu}}}
    (folder / "site.yaml").write_text(json.dumps(site))
    values = ("-f", folder / "site.yaml", "-f", DEPLOY / "supersonic-values.yaml")
    resources = yaml.safe_load(run("helm", "template", folder, *values))
    gpus = [resources[kind]["nvidia.com/gpu"] for kind in ("requests", "limits")]
    expect(gpus == [0, 0], "the SuperSONIC values give up a site's GPU")


def certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed certificate for 127.0.0.1 and its key, named as in a TLS secret."""
    folder.mkdir(parents=True)
    public, key = folder / "tls.crt", folder / "tls.key"
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=check -addext subjectAltName=IP:127.0.0.1"
    )
    run("openssl", *request.split(), "-keyout", key, "-out", public)
    return public, key


@contextmanager
def cluster(folder: Path) -> Iterator[str]:
    """A new control plane, as the option that points kubectl and helm at it."""
    *stores, port = free_ports(3)
    store, peer = (f"http://127.0.0.1:{each}" for each in stores)
    public, key = certificate(folder / "keys")
    token = secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(public)}
    configuration = {
        "clusters": [{"name": "check", "cluster": server}],
        "users": [{"name": "check", "user": {"token": token}}],
        "contexts": [{"name": "check", "context": {"cluster": "check", "user": "check"}}],
        "current-context": "check",
    }
    (folder / "kubeconfig").write_text(json.dumps(configuration))
    option = f"--kubeconfig={folder / 'kubeconfig'}"
    with (
        background(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ),
        background(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            f"--token-auth-file={folder / 'tokens'}",
            f"--tls-cert-file={public}",
            f"--tls-private-key-file={key}",
            "--service-account-issuer=https://check.invalid",
            f"--service-account-key-file={public}",
            f"--service-account-signing-key-file={key}",
        ),
    ):
        probe = ["kubectl", option, "get", "--raw=/readyz"]
        wait_until(lambda: not subprocess.run(probe, capture_output=True).returncode, "the API", 2)
        yield option


def check_cluster(folder: Path) -> None:
    with cluster(folder) as kubeconfig:
        where = (kubeconfig, "--namespace=ringserve")

        def kubectl(command: str, given: Any = None) -> str:
            cache = f"--cache-dir={folder / 'cache'}"
            return run("kubectl", *where, cache, *command.split(), input=json.dumps(given))

        kubectl("create namespace ringserve")
        kubectl("label namespace ringserve pod-security.kubernetes.io/enforce=restricted")
        kubectl("create serviceaccount default")
        for name, values in {"default": (), "all": (*EVERYTHING, *ONLY_CORE)}.items():
            run("helm", *where, "upgrade", "--install", "ringserve", CHART, *values)
            manifest = run("helm", *where, "get", "manifest", "ringserve")
            strictly = ("apply", "--dry-run=server", "--validate=strict", "--filename=-")
            run("kubectl", *where, f"--cache-dir={folder / 'cache'}", *strictly, input=manifest)
            stored = json.loads(kubectl("get deployment,service,pdb --output=json"))["items"]
            expect(len(stored) == 4, f"kube-apiserver holds the objects of {name} values")
            check_stored(*stored)
            pod = stored[0]["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
            pod["metadata"]["name"] = name
            expect(kubectl("create --filename=-", pod), "its pod meets the restricted standard")


def check_stored(deployment: Any, service: Any, headless: Any, budget: Any) -> None:
    template = deployment["spec"]["template"]
    [container] = template["spec"]["containers"]
    security = container["securityContext"]
    expect(security["runAsNonRoot"] and security["readOnlyRootFilesystem"], "non-root, read-only")
    expect({"startupProbe", "readinessProbe", "livenessProbe"} <= set(container), "three probes")
    selectors = [s["spec"]["selector"] for s in (service, headless)]
    selectors.append(budget["spec"]["selector"]["matchLabels"])
    expect(
        all(selector.items() <= template["metadata"]["labels"].items() for selector in selectors)
        and headless["spec"]["clusterIP"] == "None",
        "the disruption budget, the service and the headless service select the pods",
    )


def check_arguments(folder: Path) -> None:
    deployment = render(*EVERYTHING, "--set=gpu.count=0,shutdown.drainDelaySeconds=0")["Deployment"]
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    mounts = {each["name"]: folder / each["mountPath"][1:] for each in container["volumeMounts"]}
    for name, shipped in shipped_models().items():
        shutil.copytree(shipped, mounts["models"] / "production" / name)
    public, key = certificate(mounts["tls"])
    shutil.copy(public, mounts["tls"] / "ca.crt")
    mounts["token"].mkdir()
    (mounts["token"] / "token").write_text(token := secrets.token_hex())
    options = [argument.replace("=/", f"={folder}/") for argument in container["args"][1:]]
    with (
        ServerProcess(*options) as server,
        Client(server.address, tls=Tls(public, public, key), token=token) as client,
    ):
        served = [model.name for model in client.models(timeout=60)]
    expect(served == ["rich1"], "the pod's arguments start a server with mutual TLS and a token")


if __name__ == "__main__":
    begin("helm", "kubectl", "kube-apiserver", "etcd", "openssl")
    check_values()
    with tempfile.TemporaryDirectory() as scratch:
        check_supersonic(Path(scratch, "supersonic"))
        check_cluster(Path(scratch))
        check_arguments(Path(scratch))
