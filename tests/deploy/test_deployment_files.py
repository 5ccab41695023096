"""The files under deploy/ agree with the server. deploy/checks runs them in the real programs."""

import json
import re
import shutil
import subprocess
import tomllib
from dataclasses import fields
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from ringserve.client import Client, UnavailableError
from ringserve.runtime.registry import shipped_models
from ringserve.server.settings import Settings

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/ringserve"
OPERATIONS = (ROOT / "docs/operations.md").read_text()
OPTIONS = {field.name.replace("_", "-") for field in fields(Settings)}
SCHEMA = json.loads((CHART / "values.schema.json").read_text())


def read_yaml(path):
    return yaml.safe_load((ROOT / path).read_text())


def alerts():
    groups = read_yaml(CHART / "files/alerts.yaml")["groups"]
    return {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}


def pins(file):
    return dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / file).read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def metrics(server):
    """The type of each metric that a server exports."""
    with urlopen(f"http://{server.metrics_address}/metrics") as reply:
        return dict(re.findall(r"^# TYPE (\S+) (\S+)$", reply.read().decode(), re.MULTILINE))


@pytest.mark.parametrize(
    "file", ["files/alerts.yaml", "files/dashboard.json", "templates/autoscaling.yaml"]
)
def test_queries_name_only_metrics_that_exist(metrics, file):
    histograms = [name for name, kind in metrics.items() if kind == "histogram"]
    series = {f"{name}_{part}" for name in histograms for part in ("bucket", "count", "sum")}
    series |= {"ringserve_fitted_sum", "ringserve_fitted_count"}
    series |= metrics.keys() - histograms - {"ringserve_fitted"}
    named = set(re.findall(r"\bringserve_\w+", (CHART / file).read_text()))
    assert named and named <= series


def test_the_operations_page_explains_every_metric_and_alert(metrics):
    explained = set(re.findall(r"`((?:ringserve_|nv_|Ringserve)\w+)`", OPERATIONS))
    ours = {name for name in metrics if not name.startswith("process_")}
    assert explained == ours | alerts()


def test_every_alert_fires_in_the_rule_tests():
    tests = read_yaml("deploy/checks/alerts-test.yaml")["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == alerts()


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_the_rule_tests_pass():
    subprocess.run(
        ["promtool", "test", "rules", ROOT / "deploy/checks/alerts-test.yaml"], check=True
    )


def test_the_operations_page_explains_every_log_event():
    sources = "".join(file.read_text() for file in (ROOT / "server").rglob("*.py"))
    logged = re.findall(r'(?:logs\.(?:info|warning|error)|_last_words)\(\s*"(\w+)"', sources)
    assert "ready" in logged
    assert not {event for event in logged if f"`{event}`" not in OPERATIONS}


def test_every_alert_selector_can_be_narrowed_to_one_release():
    text = (CHART / "files/alerts.yaml").read_text()
    selectors = re.findall(r'(?<!record: )\b(?:ringserve[_:]\w+|up)\b(\{job="ringserve")?', text)
    assert selectors and all(selectors)


def test_the_chart_reaches_every_option_that_suits_a_pod():
    fixed = set(re.findall(r"--([a-z-]+)=", (CHART / "templates/_helpers.tpl").read_text()))
    free = set(SCHEMA["properties"]["options"]["properties"])
    assert not fixed & free
    assert fixed | free == OPTIONS - {"host", "port", "http-port", "metrics-port", "engine"}


def test_the_schema_knows_every_value():
    def compare(values, schema):
        assert values.keys() == schema["properties"].keys() - {"global"}
        for name, value in values.items():
            if name != "options" and "properties" in schema["properties"][name]:
                compare(value, schema["properties"][name])

    compare(read_yaml(CHART / "values.yaml"), SCHEMA)


def test_the_supersonic_arguments_start_a_server_beside_a_service_of_its_name(serve):
    arguments = read_yaml("deploy/supersonic-values.yaml")["inferenceServer"]["args"]
    injected = {"RINGSERVE_PORT": "tcp://10.96.0.7:8001"}
    arguments[arguments.index("--drain-delay") + 1] = 0
    server = serve(*arguments, "--only", "rich1", environment=injected)
    with Client(server.address) as client:
        assert [model.name for model in client.models()] == ["rich1"]


def test_the_supersonic_values_give_up_a_sites_gpu():
    for server in read_yaml("deploy/supersonic-values.yaml").values():
        assert [each["nvidia.com/gpu"] for each in server["resources"].values()] == [0, 0]


@pytest.mark.parametrize("given", [{}, {"CUDA_VISIBLE_DEVICES": "3"}])
def test_under_apptainer_the_image_has_loopback_and_only_the_gpus_named(given):
    script = re.findall(r"'(export .*)'", (ROOT / "Dockerfile").read_text())
    shown = subprocess.check_output(["/bin/sh", "-c", ";".join([*script, "env"])], env=given)
    gpus = given.get("CUDA_VISIBLE_DEVICES", "")
    expected = {"RINGSERVE_HOST=127.0.0.1", f"CUDA_VISIBLE_DEVICES={gpus}"}
    assert expected <= set(shown.decode().splitlines())


def test_under_apptainer_a_gpu_that_was_not_named_is_refused(serve):
    contained = {"APPTAINER_CONTAINER": "ringserve.sif", "CUDA_VISIBLE_DEVICES": ""}
    with pytest.raises(UnavailableError, match="APPTAINERENV_CUDA_VISIBLE_DEVICES"):
        serve("--device", "cuda", environment=contained)


def test_the_documented_commands_roll_a_model_out_and_back(serve, tmp_path):
    for folder in ("models", "new"):
        shutil.copytree(shipped_models()["rich1"], tmp_path / folder / "rich1")
    server = serve("--models", tmp_path / "models", "--keep-versions", 1, "--poll", 0.05)
    publish, withdraw = re.findall(r"cp -r new/.*|(?<=`)mv models/[^`]*", OPERATIONS)
    with Client(server.address) as client:
        for command, before, after in ((publish, 1, 2), (withdraw, 2, 1)):
            subprocess.run(command, shell=True, cwd=tmp_path, check=True)
            server.wait_for("model_unloaded", version=before)
            assert [model.version for model in client.models()] == [after]
    assert "model_refused" not in {line["event"] for line in server.log}


def test_compose_mounts_files_that_exist_and_publishes_only_on_loopback():
    compose = read_yaml("deploy/compose.yaml")
    for service in compose["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        for volume in service["volumes"]:
            source = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", volume).partition(":")[0]
            assert source in compose["volumes"] or (ROOT / "deploy" / source).exists()


def test_the_build_context_and_the_versions_follow_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    roots = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    assert {f"!{root}" for root in roots} <= set((ROOT / ".dockerignore").read_text().split())

    version = project["project"]["version"]
    assert read_yaml(CHART / "Chart.yaml")["appVersion"] == version
    for file in ("deploy/compose.yaml", "deploy/supersonic-values.yaml", "docs/deploy.md"):
        assert set(re.findall(r"ringserve:(\S+)-[cg]pu", (ROOT / file).read_text())) == {version}
    python = (ROOT / ".python-version").read_text().strip()
    assert f"/python:{python}-slim\n" in (ROOT / "Dockerfile").read_text()
    gpu = pins("deploy/constraints-gpu.txt")
    assert gpu["onnxruntime-gpu"] == pins("constraints.txt")["onnxruntime"]
