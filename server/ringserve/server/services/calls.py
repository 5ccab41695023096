"""What all the calls of one worker share."""

from concurrent.futures import ThreadPoolExecutor

from ringserve.batch import InternalError, RingserveError
from ringserve.server import logs
from ringserve.server.memory import MemoryBudget
from ringserve.server.repository import Repository
from ringserve.server.scheduler import give_way
from ringserve.server.services.refusals import RefusalLog
from ringserve.server.settings import Settings
from ringserve.server.stats import ModelStats
from ringserve.server.transports.interface import Call
from ringserve.server.transports.status import drop_cause


class Calls:
    def __init__(self, repository: Repository, settings: Settings) -> None:
        self.repository = repository
        self.limits = settings.limits
        self.memory = MemoryBudget(settings.queue_mib << 20)
        self.unrouted = ModelStats()
        """Errors of calls that named no served model. Callers' text never becomes a label."""
        self.accepted = 0
        """Inference requests read so far, whatever became of them."""
        self.refusals = RefusalLog()
        self.large_work = ThreadPoolExecutor(1, "large", give_way)
        """Unpacks and encodes large requests. One at a time, since that triples their memory."""

    def report(self, call: Call, error: RingserveError) -> None:
        """Count and log the end of a call that reached no model."""
        self.unrouted.count_error(error.code, dropped=drop_cause(error))
        self.refusals.note(call, error)


def for_caller(cause: Exception) -> RingserveError:
    """What may be said of ``cause``. A stranger's exception may hold paths or others' data."""
    if isinstance(cause, RingserveError):
        return cause
    logs.error("request_failed", cause)
    return InternalError("the server failed on this request; see its log")
