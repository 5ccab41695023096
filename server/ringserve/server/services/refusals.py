"""The log of refused calls, at a rate that no flood can raise."""

import math
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from typing import Any

from ringserve.batch import RingserveError
from ringserve.server import logs
from ringserve.server.transports.interface import Call
from ringserve.server.transports.status import CallerLeftError

_BURST_LINES = 10
_SECONDS_A_LINE = 1.0
_LONGEST_TEXT = 128


class RefusalLog:
    """Each status code has an allowance of its own, so that one flood hides no other fault."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._paid_until: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        self._suppressed: defaultdict[str, int] = defaultdict(int)

    def note(self, call: Call, error: RingserveError, model: str = "", request: Any = None) -> None:
        code, now = error.code, self._clock()
        if self._paid_until[code] > now + (_BURST_LINES - 1) * _SECONDS_A_LINE:
            self._suppressed[code] += 1
        elif not isinstance(error, CallerLeftError):
            self._paid_until[code] = max(self._paid_until[code], now) + _SECONDS_A_LINE
            texts = {
                "model": model,
                "request_id": "" if request is None else str(request.id or ""),
                "cause": str(error),
                "traceparent": call.metadata.get(b"traceparent", b"").decode(errors="replace"),
            }
            logs.warning(
                "request_refused",
                peer=call.peer,
                code=code,
                **{name: text[:_LONGEST_TEXT] for name, text in texts.items()},
                suppressed=self._suppressed.pop(code, 0),
            )
