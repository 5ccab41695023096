"""How much one request may hold."""

from dataclasses import dataclass

from ringserve.batch.errors import InvalidArgumentError


@dataclass(frozen=True)
class Limits:
    """The most that one request may hold."""

    events: int = 10_000
    nbytes: int = 64 << 20

    def check_bytes(self, nbytes: int) -> None:
        if nbytes > self.nbytes:
            raise InvalidArgumentError(
                f"the request holds {nbytes:,} bytes of rows and the limit is {self.nbytes:,}; "
                "send fewer events at a time"
            )


DEFAULT_LIMITS = Limits()
UNLIMITED = Limits(events=1 << 62, nbytes=1 << 62)
