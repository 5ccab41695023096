"""Five gRPC stacks call the server: in the clear, with TLS, and through HAProxy.

It needs openssl, haproxy, grpcurl, npm, and what docs/clients/cpp.md lists.
It builds and installs under .cache/.
"""

import argparse
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import tritonclient.grpc as triton
from outside_clients import EXAMPLES, ROOT, output_of

from ringserve.bench.workload import usual_requests
from ringserve.client import Client, NotFoundError, Tls
from ringserve.runtime import load
from ringserve.server.launch import ServerProcess

MODEL = "rich1"
NODE = ROOT / ".cache" / "node"


class Route(NamedTuple):
    name: str
    address: str
    authority: Path | None = None


class Clients:
    """Each public method calls by one route, and raises unless the answers are right."""

    def __init__(self) -> None:
        # Larger than a call's first window, so that the server has to grant more.
        (self._request,) = usual_requests(MODEL, 1, events_each=8)
        self._expected = load(MODEL).run(**self._request)["probabilities"]
        self._flat = {name: array.ravel().tolist() for name, array in self._request.items()}

    def grpcio(self, route: Route) -> None:
        with Client(route.address, tls=Tls(route.authority) if route.authority else None) as client:
            replies = [client.identify(MODEL, **self._request, timeout=60)]
            for reply in [*replies, *client.identify_stream(MODEL, [self._request] * 3)]:
                self._check(getattr(reply, "probabilities", reply))
            with np.testing.assert_raises(NotFoundError):
                client.identify("absent", **self._request)

    def tritonclient(self, route: Route) -> None:
        inputs = [
            triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype))
            for name, array in self._request.items()
        ]
        for each, array in zip(inputs, self._request.values(), strict=True):
            each.set_data_from_numpy(array)
        tls = {"ssl": True, "root_certificates": route.authority} if route.authority else {}
        with triton.InferenceServerClient(route.address, **tls) as client:
            for compression in (None, "gzip", "deflate"):
                reply = client.infer(MODEL, inputs, compression_algorithm=compression, priority=1)
                self._check(reply.as_numpy("probabilities"))

    def cpp(self, route: Route) -> None:
        build = ROOT / ".cache" / "cpp"
        output_of("cmake", "-S", EXAMPLES / "cpp", "-B", build)
        output_of("cmake", "--build", build)
        said = output_of(build / "identify", route.address, MODEL, *filter(None, [route.authority]))
        head, *rows = map(str.split, said.splitlines())
        found = [head[2 + np.array(row[2:], float).argmax()] for row in rows]
        np.testing.assert_array_equal(found, ["pi", "K", "p"])

    def grpcurl(self, route: Route) -> None:
        security = ("-cacert", route.authority) if route.authority else ("-plaintext",)
        request = json.dumps({"model": MODEL, **self._flat})
        for method in ("Identify", "IdentifyStream"):
            command = *security, "-d", "@", route.address, f"ringserve.v1.Inference/{method}"
            self._check(json.loads(output_of("grpcurl", *command, given=request))["probabilities"])

    def node(self, route: Route) -> None:
        if not NODE.exists():
            output_of("npm", "install", "--prefix", NODE, "@grpc/grpc-js", "@grpc/proto-loader")
        request = {name.replace("_counts", "Counts"): value for name, value in self._flat.items()}
        script = ROOT / "benchmarks" / "clients" / "identify.js"
        command = "env", f"NODE_PATH={NODE / 'node_modules'}", "node", script, route.address
        given = json.dumps({"model": MODEL, **request})
        said = json.loads(output_of(*command, *filter(None, [route.authority]), given=given))
        np.testing.assert_equal((len(said["answers"]), said["absent"]), (5, "NOT_FOUND"))
        for answer in said["answers"]:
            self._check(answer)

    def _check(self, probabilities: object) -> None:
        found = np.asarray(probabilities, float).ravel()
        np.testing.assert_allclose(found, self._expected.ravel(), atol=1e-5)


@contextmanager
def behind_haproxy(server: ServerProcess) -> Iterator[str]:
    """The address of the shipped configuration, with ``server`` as both of its back ends."""
    probe = server.http_address.rpartition(":")[2]
    with socket.create_server(("127.0.0.1", 0)) as listening:
        settings = {"LISTEN": f"fd@{listening.fileno()}", "FIRST": server.address}
        settings |= {"SECOND": server.address, "FIRST_HTTP_PORT": probe, "SECOND_HTTP_PORT": probe}
        command = ["haproxy", "-db", "-f", str(ROOT / "deploy" / "haproxy.cfg")]
        with subprocess.Popen(
            command, env=os.environ | settings, pass_fds=[listening.fileno()]
        ) as proxy:
            try:
                yield f"127.0.0.1:{listening.getsockname()[1]}"
            finally:
                proxy.terminate()


def main() -> None:
    names = [name for name in vars(Clients) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", nargs="+", choices=names, default=names)
    parser.add_argument("--transport", default="nghttp2")
    args, clients = parser.parse_args(), Clients()
    options = "--only", MODEL, "--transport", args.transport
    with TemporaryDirectory() as folder:
        certificate, key = Path(folder, "server.pem"), Path(folder, "server.key")
        request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost"
        alias = "-addext", "subjectAltName=DNS:localhost"
        output_of("openssl", *request.split(), *alias, "-keyout", key, "-out", certificate)
        with (
            ServerProcess(*options) as plain,
            ServerProcess(*options, "--tls-certificate", certificate, "--tls-key", key) as secure,
            behind_haproxy(plain) as proxy,
        ):
            routes = (
                Route("in the clear", plain.address),
                Route("with TLS", f"localhost:{secure.port}", certificate),
                Route("through HAProxy", proxy),
            )
            for name in args.clients:
                for route in routes:
                    getattr(clients, name)(route)
                    print(f"{name} gave the right answers {route.name}")


if __name__ == "__main__":
    main()
