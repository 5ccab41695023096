"""What ``ringserve serve`` can be told."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ringserve.batch import Limits, UsageError, setting
from ringserve.runtime.engines import Device, Library, Offload, Placement

_CPU_QUOTAS = (
    (Path("/sys/fs/cgroup/cpu.max"),),
    (Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"), Path("/sys/fs/cgroup/cpu/cpu.cfs_period_us")),
)


@dataclass(frozen=True)
class Settings:
    models: Path | None = setting(
        None, "folder of NAME/VERSION bundles (default: the shipped ones)", common=True
    )
    only: tuple[str, ...] = setting((), "serve just the models of these names", common=True)
    host: str = setting("127.0.0.1", "address that all three ports listen on", common=True)
    port: int = setting(8001, "gRPC port for both protocols; 0 picks a free one", common=True)
    device: Device = setting(
        "cpu", "where networks run; with cuda, workers take the GPUs in turn", common=True
    )
    workers: int = setting(1, "processes behind the gRPC port", common=True)

    http_port: int = setting(8000, "port of the HTTP health and readiness probes", group="network")
    metrics_port: int = setting(8002, "port of /metrics", group="network")
    transport: Literal["nghttp2", "grpcio"] = setting(
        "nghttp2",
        "what speaks gRPC; grpcio is a slower fallback that cannot bound memory",
        group="network",
    )
    max_connection_age: float = setting(
        0.0,
        "seconds after which clients are asked to reconnect, and so find new servers; 0 never",
        group="network",
    )

    engine: Library = setting(
        "onnxruntime", "torch runs bundles written with --safetensors", group="running the models"
    )
    offload: Offload = setting(
        "costly", "which models leave the CPU: costly, or all that can", group="running the models"
    )
    threads: int | None = setting(
        None,
        "batches of one model that a worker runs at once (default: its share of the cores)",
        group="running the models",
    )

    max_events: int = setting(Limits.events, "most events in a request", group="limits")
    max_request_mib: int = setting(
        Limits.nbytes >> 20, "most MiB of rows in a request", group="limits"
    )
    queue_mib: int = setting(
        512, "MiB that a worker may hold for requests and unread replies", group="limits"
    )

    poll: float = setting(
        1.0, "seconds between looks at the models folder; 0 never looks again", group="life cycle"
    )
    keep_versions: int = setting(
        0, "serve only this many newest versions of a model; 0 serves all", group="life cycle"
    )
    drain_delay: float = setting(
        0.0,
        "seconds to go on taking requests after SIGTERM, while balancers notice",
        group="life cycle",
    )
    grace: float = setting(
        25.0, "seconds that accepted work then has to finish", group="life cycle"
    )
    stall_limit: float = setting(
        10.0,
        "seconds after which a frozen worker is replaced, and a read of the models is hung",
        group="life cycle",
    )

    tls_certificate: Path | None = setting(
        None, "PEM certificate chain; turns TLS on", group="security"
    )
    tls_key: Path | None = setting(None, "PEM private key of that certificate", group="security")
    tls_client_ca: Path | None = setting(
        None, "PEM authority that must have signed each client", group="security"
    )
    token_file: Path | None = setting(
        None, "file of bearer tokens, one a line; callers send one", group="security"
    )

    log_format: Literal["text", "json"] | None = setting(
        None, "form of the log lines (default: text on a terminal, else json)", group="logs"
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "info", "the least severe events to log", group="logs"
    )

    def __post_init__(self) -> None:
        self._require(1, math.inf, "workers", "threads", "max_events", "queue_mib")
        self._require(0.1, 1e6, "stall_limit")
        self._require(1, 2000, "max_request_mib")
        self._require(0, 65535, "port", "http_port", "metrics_port")
        self._require(0, 1e6, "poll", "keep_versions", "drain_delay", "grace", "max_connection_age")
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise UsageError("--tls-certificate and --tls-key go together")
        if self.tls_client_ca and not self.tls_certificate:
            raise UsageError("--tls-client-ca needs --tls-certificate and --tls-key")

    def _require(self, low: float, high: float, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                span = f"at least {low}" if high == math.inf else f"from {low} to {high:.0f}"
                raise UsageError(f"--{name.replace('_', '-')} is {value}; it must be {span}")

    @property
    def limits(self) -> Limits:
        return Limits(self.max_events, self.max_request_mib << 20)

    @property
    def max_message_bytes(self) -> int:
        """With room for counts and names beside the largest request's rows."""
        return (self.max_request_mib + 1) << 20

    def placement(self, worker: int) -> Placement:
        return Placement(self.device, engine=self.engine, offload=self.offload, worker=worker)

    @property
    def model_threads(self) -> int:
        return self.threads or max(1, usable_cores() // self.workers)

    @property
    def device_threads(self) -> int:
        """One batch is on the device while the next gets its features. More shrink the batches."""
        return self.threads or 2


def usable_cores() -> int:
    """The cores that this process's affinity, container quota and ``OMP_NUM_THREADS`` allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in _CPU_QUOTAS:
        if files[0].exists():
            quota, period = " ".join(file.read_text() for file in files).split()
            if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    # HTCondor sets no affinity, and tells a job its cores only in this way.
    granted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(granted)) if granted.isdecimal() and int(granted) else cores


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
