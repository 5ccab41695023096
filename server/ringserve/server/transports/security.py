"""The server's TLS files and bearer tokens, kept in step with the disk."""

import hmac
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ringserve.batch import UsageError
from ringserve.client.security import checked_token
from ringserve.server import logs
from ringserve.server.settings import Settings

_POLL_S = 1.0


@dataclass(frozen=True)
class ServerTls:
    chain: bytes
    key: bytes = field(repr=False)
    authority: bytes | None
    context: ssl.SSLContext


class Credentials:
    """Every worker reads the same files each second, so all of them change together."""

    def __init__(self, settings: Settings) -> None:
        self.tls: ServerTls | None = None
        """For new connections."""
        self._tokens: list[bytes] = []
        self._loaders: dict[str, Callable[[], bool]] = {}
        if settings.token_file:
            self._loaders["token"] = partial(self._load_tokens, settings.token_file)
        if settings.tls_certificate and settings.tls_key:
            files = settings.tls_certificate, settings.tls_key, settings.tls_client_ca
            self._loaders["tls"] = partial(self._load_tls, *files)
        for load in self._loaders.values():
            load()
        self._problems: dict[str, str] = {}
        self._stopped = threading.Event()

    def accepts(self, authorization: bytes) -> bool:
        """Whether the value of that header holds one of the tokens."""
        scheme, _, token = authorization.partition(b" ")
        matches = [hmac.compare_digest(token, known) for known in self._tokens]
        return scheme.lower() == b"bearer" and any(matches)

    def watch(self) -> None:
        """On a thread of its own, because a read of a lost mount may never return."""
        if self._loaders:
            threading.Thread(target=self._poll, name="credentials", daemon=True).start()

    def stop_watching(self) -> None:
        self._stopped.set()

    def refresh(self) -> None:
        """Files that are missing or half written leave the last good ones in use."""
        for kind, load in self._loaders.items():
            try:
                if load():
                    logs.info("credentials_reloaded", kind=kind)
                self._problems.pop(kind, None)
            except (UsageError, OSError) as error:
                if self._problems.get(kind) != str(error):
                    logs.error("credentials_refused", kind=kind, reason=str(error))
                self._problems[kind] = str(error)

    def _poll(self) -> None:
        while not self._stopped.wait(_POLL_S):
            self.refresh()

    def _load_tokens(self, path: Path) -> bool:
        text = path.read_text("utf-8-sig", "replace")
        lines = [line for line in map(str.strip, text.splitlines()) if line]
        # A token that was commented out must not live on as "#token". A lone one may begin so.
        if len(lines) > 1:
            lines = [line for line in lines if not line.startswith("#")]
        tokens = [checked_token(line, f"the token in {path}").encode() for line in lines or [""]]
        changed, self._tokens = tokens != self._tokens, tokens
        return changed

    def _load_tls(self, certificate: Path, key: Path, authority: Path | None) -> bool:
        roots = authority.read_bytes() if authority else None
        files = certificate.read_bytes(), key.read_bytes(), roots
        if self.tls and files == (self.tls.chain, self.tls.key, self.tls.authority):
            return False
        self.tls = ServerTls(*files, _context(certificate, key, authority))
        return True


def _context(certificate: Path, key: Path, authority: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["h2"])
    try:
        context.load_cert_chain(certificate, key, password="")
        if authority:
            context.load_verify_locations(authority)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise UsageError(
            f"the TLS files must be a PEM certificate, its unencrypted key and a PEM authority "
            f"({error})"
        ) from error
    return context
