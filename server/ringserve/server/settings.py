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
        None, "folder of NAME/VERSION bundles (default: the shipped ones)"
    )
    only: tuple[str, ...] = setting((), "serve just the models of these names")
    host: str = setting("127.0.0.1", "address that all three ports listen on")
    port: int = setting(8001, "gRPC port for both protocols; 0 picks a free one")
    http_port: int = setting(8000, "port of the HTTP health and readiness probes")
    metrics_port: int = setting(8002, "port of /metrics")
    device: Device = setting("cpu", "where networks run; with cuda, workers take the GPUs in turn")
    engine: Library = setting("onnxruntime", "torch runs bundles written with --safetensors")
    offload: Offload = setting("costly", "which models leave the CPU: costly ones, or all that can")
    workers: int = setting(1, "processes behind the gRPC port")
    threads: int | None = setting(
        None, "batches of one model that a worker runs at once (default: its share of the cores)"
    )
    max_events: int = setting(Limits.events, "most events in a request")
    max_request_mib: int = setting(Limits.nbytes >> 20, "most MiB of rows in a request")
    queue_rows: int = setting(16_000_000, "most input rows waiting for one model")
    queue_mib: int = setting(128, "most MiB waiting for one model")
    pending_calls: int = setting(
        20_000, "most calls that gRPC holds for a busy event loop; a trigger should set about 8"
    )
    poll: float = setting(1.0, "seconds between looks at the models folder; 0 never looks again")
    keep_versions: int = setting(0, "serve only this many newest versions of a model; 0 serves all")
    drain_delay: float = setting(
        0.0, "seconds to go on taking requests after SIGTERM, while balancers notice"
    )
    grace: float = setting(25.0, "seconds that accepted work then has to finish")
    stall_limit: float = setting(
        10.0, "seconds after which a frozen worker is replaced, and a read of the models is hung"
    )
    max_connection_age: float = setting(
        0.0, "seconds after which clients are asked to reconnect, and so find new servers; 0 never"
    )
    tls_certificate: Path | None = setting(None, "PEM certificate chain; turns TLS on")
    tls_key: Path | None = setting(None, "PEM private key of that certificate")
    tls_client_ca: Path | None = setting(None, "PEM authority that must have signed each client")
    token_file: Path | None = setting(None, "file with the bearer token that callers must send")
    log_format: Literal["text", "json"] | None = setting(
        None, "form of the log lines (default: text on a terminal, else json)"
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "info", "the least severe events to log"
    )

    def __post_init__(self) -> None:
        self._require(1, math.inf, "workers", "threads", "max_events", "queue_rows", "queue_mib")
        self._require(1, 1e6, "pending_calls")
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

    def placement(self, worker: int) -> Placement:
        return Placement(self.device, engine=self.engine, offload=self.offload, worker=worker)

    @property
    def lane_threads(self) -> int:
        return self.threads or max(1, usable_cores() // self.workers)

    @property
    def device_lane_threads(self) -> int:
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
