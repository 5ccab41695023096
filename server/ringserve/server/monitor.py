"""The two HTTP ports. They run on threads, so that probes get answers while models load."""

import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from ringserve.server import logs
from ringserve.server.metrics import Metrics
from ringserve.server.snapshot import Snapshot

Routes = dict[str, Callable[[], tuple[HTTPStatus, bytes]]]


def health_routes(is_ready: Callable[[], bool]) -> Routes:
    def ready() -> tuple[HTTPStatus, bytes]:
        if is_ready():
            return HTTPStatus.OK, b"ready\n"
        return HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n"

    return {"/v2/health/live": lambda: (HTTPStatus.OK, b"live\n"), "/v2/health/ready": ready}


def metrics_routes(snapshot: Callable[[], Snapshot]) -> Routes:
    registry = CollectorRegistry()
    registry.register(Metrics(snapshot))
    ProcessCollector(registry=registry)
    return {"/metrics": lambda: (HTTPStatus.OK, generate_latest(registry))}


def serve_http(bound: socket.socket, routes: Routes) -> None:
    """Answer GET on ``bound`` for the rest of the process's life."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            route = routes.get(self.path.partition("?")[0])
            missing = HTTPStatus.NOT_FOUND, f"this port has {', '.join(routes)}\n".encode()
            status, body = route() if route else missing
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Request lines are callers' text, and probes would flood the log."""

    # Not http.server's own class, which looks its host's name up in the DNS.
    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(error := sys.exception(), OSError):
                logs.error("http_failed", error)

    server = Server(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = bound
    bound.listen()
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
