"""When a request is refused because it would be answered too late."""

from ringserve.batch import DeadlineExceededError

# A queue may use this share of a request's time. The rest is for its own work, for the reply's way
# back, and for the error of the estimate.
_QUEUE_SHARE = 0.6
_WAIT_ERROR = 1.25


def check_wait(wait_s: float, remaining_s: float) -> None:
    """The stricter rule for usual requests. It needs none of their rows, and so comes first."""
    if wait_s > _QUEUE_SHARE * remaining_s:
        raise _refusal(f"wait {1e3 * wait_s:.1f} ms", remaining_s, "use another server")


def check_work(wait_s: float, own_s: float, remaining_s: float) -> None:
    if _WAIT_ERROR * wait_s + own_s > remaining_s:
        forecast = f"wait {1e3 * wait_s:.1f} ms and take {1e3 * own_s:.1f} ms"
        raise _refusal(forecast, remaining_s, "send fewer events", too_large=True)


def _refusal(
    forecast: str, remaining_s: float, remedy: str, too_large: bool = False
) -> DeadlineExceededError:
    return DeadlineExceededError(
        f"refused: this would {forecast}, with {1e3 * max(remaining_s, 0):.1f} ms left; "
        f"allow more time, or {remedy}",
        too_large,
    )
