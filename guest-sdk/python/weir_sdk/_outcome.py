"""What a handler answers for a message."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

from ._message import Publish


@dataclass(slots=True, init=False)
class Done:
    """Finished, once the broker has these records."""

    records: tuple[Publish, ...]

    def __init__(self, *records: Publish) -> None:
        self.records = records


@dataclass(slots=True)
class Retry:
    """This message failed, and may pass later. Spends an attempt."""

    reason: str
    _: KW_ONLY
    after: timedelta | None = None
    """Replaces the pipeline's backoff."""


@dataclass(slots=True)
class Unavailable:
    """The downstream would fail any message. Spends no attempt, and slows the pipeline."""

    reason: str
    _: KW_ONLY
    after: timedelta | None = None
    """Replaces the pipeline's backoff."""


@dataclass(slots=True)
class Reject:
    """This message can never pass. A dead letter at once."""

    reason: str


Outcome = Done | Retry | Unavailable | Reject


class CapabilityError(Exception):
    """A failure of `http`, `sql` or `kv`. If the handler does not catch it, it answers with `outcome()`."""

    def outcome(self) -> Outcome:
        return Retry(str(self))
