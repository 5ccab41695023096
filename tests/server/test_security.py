"""TLS, the token, limits, and callers' text."""

import shutil
import subprocess
from functools import partial

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ringserve.batch import UsageError
from ringserve.client import (
    Client,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    Tls,
    UnauthenticatedError,
    UnavailableError,
)
from ringserve.client.methods import IDENTIFY
from ringserve.server.scrape import scrape

from fake_model import marks, request

PATH = "/ringserve.v1.Inference/Identify"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates, so that each is its own authority."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("server", "client", "stranger"):
        command = (
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 "
            f"-keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls_options(keys):
    return "--tls-certificate", keys / "server.pem", "--tls-key", keys / "server.key"


def call(server, **options):
    with Client(server.address, retries=0, **options) as client:
        return marks(client.identify("fake", **request(7), timeout=20))


@pytest.fixture(params=["nghttp2", "grpcio"])
def serve_either(serve_fake, request):
    return partial(serve_fake, "--transport", request.param)


def test_mutual_tls_admits_only_signed_clients_on_both_protocols(serve_either, keys):
    server = serve_either(*tls_options(keys), "--tls-client-ca", keys / "client.pem")
    ca, certificate, key = (str(keys / f) for f in ("server.pem", "client.pem", "client.key"))
    assert call(server, tls=Tls(ca, certificate, key)) == [7]
    for tls in (
        None,
        Tls(ca),
        Tls(ca, keys / "stranger.pem", keys / "stranger.key"),
        Tls(keys / "stranger.pem", certificate, key),
    ):
        with pytest.raises(UnavailableError):
            call(server, tls=tls)
    files = {"root_certificates": ca, "private_key": key, "certificate_chain": certificate}
    with triton.InferenceServerClient(server.address, ssl=True, **files) as client:
        assert client.is_model_ready("fake")


def test_the_token_guards_both_protocols_and_streams_but_not_probes(serve_either, keys, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    server = serve_either(*tls_options(keys), "--token-file", tmp_path / "token")
    tls = Tls(keys / "server.pem")
    assert call(server, tls=tls, token="s3cret") == [7]
    for token in (None, "wrong"):
        with pytest.raises(UnauthenticatedError, match="Bearer TOKEN"):
            call(server, tls=tls, token=token)
    with Client(server.address, tls=tls) as client, pytest.raises(UnauthenticatedError):
        list(client.identify_stream("fake", [request()]))
    with triton.InferenceServerClient(server.address, creds=tls.credentials()) as client:
        assert client.is_model_ready("fake", headers={"authorization": "Bearer s3cret"})
        with pytest.raises(triton.InferenceServerException, match="UNAUTHENTICATED"):
            client.is_model_ready("fake")
    with grpc.secure_channel(server.address, tls.credentials()) as channel:
        assert (
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        )
    assert "s3cret" not in str(server.log)


def test_tokens_and_certificates_rotate_with_no_restart(serve_either, keys, tmp_path):
    def install(name, *suffixes):
        for suffix in suffixes:
            shutil.copy(keys / f"{name}.{suffix}", tmp_path / "next")
            (tmp_path / "next").replace(tmp_path / f"server.{suffix}")

    install("server", "pem", "key")
    (token := tmp_path / "token").write_text("old")
    server = serve_either(*tls_options(tmp_path), "--token-file", token)
    old, new = Tls(keys / "server.pem"), Tls(keys / "stranger.pem")

    install("stranger", "pem")
    token.write_text("")
    for kind in ("tls", "token"):
        server.wait_for("credentials_refused", kind=kind)
    assert call(server, tls=old, token="old") == [7]

    install("stranger", "key")
    token.write_text("# since May\r\nnew\r\n\r\nspare\r\n#old\r\n")
    for kind in ("tls", "token"):
        server.wait_for("credentials_reloaded", kind=kind)
    assert [call(server, tls=new, token=each) for each in ("new", "spare")] == [[7], [7]]
    for retired in ("old", "#old"):
        with pytest.raises(UnauthenticatedError):
            call(server, tls=new, token=retired)
    with pytest.raises(UnavailableError):
        call(server, tls=old, token="new")


def test_a_key_that_does_not_match_is_named_at_start(serve_fake, keys):
    with pytest.raises(UnavailableError, match="TLS files must be"):
        serve_fake("--tls-certificate", keys / "server.pem", "--tls-key", keys / "client.key")


def test_a_client_will_not_send_its_token_in_the_clear():
    with pytest.raises(UsageError, match="in the clear"):
        Client("inference.invalid:8001", token="s3cret")


def test_callers_text_makes_no_label_and_stays_text_in_the_log(serve_fake):
    fake_server = serve_fake()
    with Client(fake_server.address) as client, pytest.raises(NotFoundError) as caught:
        client.identify('evil"}\n{"event": "forged"}' + "x" * 100_000, **request())
    assert "\n" not in str(caught.value)
    assert len(str(caught.value)) < 200
    found = scrape(fake_server.metrics_address)
    assert found.total("errors_total", code="NOT_FOUND", model="") >= 1
    assert "evil" not in str(found.samples)
    logged = fake_server.wait_for("request_refused")["model"]
    assert (logged[:8], len(logged)) == ('evil"}\n{', 128)
    assert "forged" not in [line["event"] for line in fake_server.log]


def test_requests_past_the_limits_are_refused_even_if_compressed(serve_fake):
    server = serve_fake("--max-request-mib", 1, "--max-events", 3)
    with Client(server.address) as client:
        with pytest.raises(InvalidArgumentError, match="limit is 1,048,576"):
            client.identify("fake", **request(hits=140_000))
        with pytest.raises(ResourceExhaustedError):
            client.identify("fake", **request(hits=1_000_000))
        with pytest.raises(InvalidArgumentError, match="4 events and the limit is 3"):
            client.identify("fake", hits=[], tracks=[], hit_counts=[0] * 4, track_counts=[0] * 4)
    bomb = IDENTIFY.encode("fake", None, request(hits=4_000_000))
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(PATH)(bomb, compression=grpc.Compression.Gzip)
    assert caught.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert call(server) == [7]


def test_the_default_limits_take_64_mib_and_10000_events(fake_server):
    hits = np.zeros((((64 << 20) - 120_000) // 8, 2), np.float32)
    counts = {"hit_counts": [len(hits)] + [0] * 9999, "track_counts": [1] * 10_000}
    with Client(fake_server.address) as client:
        reply = client.identify("fake", **request(*range(10_000)) | {"hits": hits}, **counts)
    assert marks(reply) == list(range(10_000))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\xff\xff\xff", "not a valid IdentifyRequest"),
        (b"\x18\x01" * 600_000, "over 2,000 fields"),
    ],
    ids=["garbage", "countless fields"],
)
def test_bytes_that_are_no_request_are_an_invalid_argument(fake_server, data, message):
    address = fake_server.address
    with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(PATH)(data)
    assert caught.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert message in caught.value.details()
