"""The two HTTP ports. They run on threads, so that probes get answers while models load."""

import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from ringserve.server import logs
from ringserve.server.metrics import Metrics
from ringserve.server.snapshot import Health, Snapshot

Route = Callable[[str], tuple[HTTPStatus, bytes]]

_MODEL_READY = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/ready")
_PROBES = b"/v2/health/live, /v2/health/ready and /v2/models/NAME[/versions/N]/ready"
_MOST_CONNECTIONS = 32


def health_route(health: Callable[[], Health]) -> Route:
    def verdict(good: bool, word: bytes, otherwise: HTTPStatus) -> tuple[HTTPStatus, bytes]:
        return (HTTPStatus.OK, word + b"\n") if good else (otherwise, b"not %b\n" % word)

    def route(path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/v2/health/live":
            return verdict(health().live, b"live", HTTPStatus.SERVICE_UNAVAILABLE)
        if path == "/v2/health/ready":
            return verdict(health().ready, b"ready", HTTPStatus.SERVICE_UNAVAILABLE)
        if asked := _MODEL_READY.fullmatch(path):
            served = any(asked[1] == name and asked[2] in (None, n) for name, n in health().models)
            # The Open Inference Protocol says "false" with a status of 4xx, and Triton's is 400.
            return verdict(served, b"ready", HTTPStatus.BAD_REQUEST)
        return HTTPStatus.NOT_FOUND, b"this port has %b\n" % _PROBES

    return route


def metrics_route(snapshot: Callable[[], Snapshot]) -> Route:
    registry = CollectorRegistry()
    registry.register(Metrics(snapshot))
    ProcessCollector(registry=registry)

    def route(path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(registry)
        return HTTPStatus.NOT_FOUND, b"this port has /metrics\n"

    return route


def serve_http(bound: socket.socket, route: Route) -> None:
    """Answer GET on ``bound`` for the rest of the process's life."""
    threading.Thread(target=_Server(bound, route).serve_forever, name="http", daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    timeout = 5

    def do_GET(self) -> None:
        status, body = self.server.route(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Request lines are callers' text, and probes would flood the log."""


class _Server(socketserver.ThreadingTCPServer):
    """Not http.server's own class, which looks its host's name up in the DNS."""

    daemon_threads = True

    def __init__(self, bound: socket.socket, route: Route) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.route = bound, route
        self._open: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        self._threads_left = threading.Semaphore(2 * _MOST_CONNECTIONS)
        bound.listen(socket.SOMAXCONN)

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection makes room, so that idle ones use up neither threads nor files."""
        with self._lock:
            self._open[request] = None
            if len(self._open) > _MOST_CONNECTIONS:
                del self._open[oldest := next(iter(self._open))]
                # If its request has arrived, that is still read and answered.
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RD)
        self._threads_left.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
            super().shutdown_request(request)
        self._threads_left.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):
            logs.error("http_failed", error)
