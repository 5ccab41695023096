"""Put a server together: claim its ports, then run one worker or supervise several."""

import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn

from ringserve.batch import UsageError
from ringserve.server import logs
from ringserve.server.monitor import health_route, metrics_route, serve_http
from ringserve.server.respawn import call_in_place
from ringserve.server.settings import Settings, host_and_port
from ringserve.server.snapshot import Series, Snapshot
from ringserve.server.supervisor import Supervisor

if TYPE_CHECKING:
    from ringserve.server.worker import Worker

_WANTED_FILES = 65_536


@dataclass
class _Past:
    """What a lone worker hands on to the one that replaces it."""

    restarts: int = 0
    first_served: dict[tuple[str, int], str] = field(default_factory=dict)


def serve(settings: Settings, past: _Past | None = None) -> None:
    """Serve until SIGTERM or SIGINT. This takes over the process."""
    past = past or _Past()
    logs.configure_logs(settings.log_format, settings.log_level)
    # Until the models are loaded there is nothing to drain.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _require_named_gpus(settings)
    _allow_many_connections()
    with ExitStack() as stack:
        claimed = {
            option: stack.enter_context(_claim(settings.host, getattr(settings, option), option))
            for option in ("port", "http_port", "metrics_port")
        }
        ports: dict[str, Any] = {option: s.getsockname()[1] for option, s in claimed.items()}
        logs.info("starting", version=version("ringserve"), workers=settings.workers, **ports)
        settings = replace(settings, **ports)
        server = _lone_worker(settings, past) if settings.workers == 1 else Supervisor(settings)

        def snapshot() -> Snapshot:
            state = server.snapshot()
            state.counters[Series("restarts")] += past.restarts
            state.gauges.setdefault(Series("workers"), state.ready)
            return state

        serve_http(claimed["http_port"].dup(), health_route(server.health))
        serve_http(claimed["metrics_port"].dup(), metrics_route(snapshot))

        def take_port() -> int:
            if settings.workers == 1:
                claimed["port"].close()
            else:
                # Still held, so that the port stays ours while every worker is down.
                claimed["port"].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            return settings.port

        server.run(take_port, lambda: logs.info("ready", host=settings.host, **ports))


def _lone_worker(settings: Settings, past: _Past) -> "Worker":
    # A supervisor has no need of numba and ONNX Runtime.
    from ringserve.runtime.precompile import stop_compiling
    from ringserve.server.worker import Worker

    def start_again() -> NoReturn:
        stop_compiling()
        call_in_place(serve, settings, _Past(past.restarts + 1, past.first_served.copy()))

    return Worker(settings, 0, past.first_served.setdefault, start_again)


def _require_named_gpus(settings: Settings) -> None:
    contained = os.environ.keys() & {"APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"}
    if settings.device == "cuda" and contained and not os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise UsageError(
            "CUDA_VISIBLE_DEVICES did not reach this container, so the first GPU may be another "
            "job's; before `apptainer run`, export "
            'APPTAINERENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES", or =0 on your own machine'
        )


def _allow_many_connections() -> None:
    """The usual limit of 1,024 open files is less than a farm's jobs, and the probes share it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _claim(host: str, port: int, option: str) -> socket.socket:
    """Bind a port before the slow start-up, so that one in use is an immediate error."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        # On for the bind, to get past a predecessor's closed connections; then off, so that no
        # other server gets past this one.
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((host, port))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, option != "port")
    except OSError as error:
        bound.close()
        raise UsageError(
            f"cannot listen on {host_and_port(host, port)}: {error.strerror}; "
            f"check --host and --{option.replace('_', '-')}"
        ) from error
    return bound
