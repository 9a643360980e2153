"""What a handler answers for a message."""

import sys
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from types import FrameType

from ._message import Publish


def is_sdk(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == __package__


def place(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{line}"


def _chosen_at() -> str:
    # Between this and the caller is the dataclass's `__init__`.
    caller = sys._getframe(2)
    return "" if is_sdk(caller) else f"@{place(caller, caller.f_lineno)}"


@dataclass(slots=True)
class Failure:
    reason: str
    _origin: str = field(default_factory=_chosen_at, init=False, repr=False, compare=False)
    """`TYPE@FILE:LINE`. The log and the status show it, since the reason may quote the message."""


@dataclass(slots=True, init=False)
class Done:
    """Finished, once the broker has these records."""

    records: tuple[Publish, ...]

    def __init__(self, *records: Publish) -> None:
        self.records = records


@dataclass(slots=True)
class Retry(Failure):
    """This message failed, and may pass later. Spends an attempt."""

    _: KW_ONLY
    after: timedelta | None = None
    """Replaces the pipeline's backoff."""


@dataclass(slots=True)
class Unavailable(Failure):
    """The downstream would fail any message. Spends no attempt, and slows the pipeline."""

    _: KW_ONLY
    after: timedelta | None = None
    """Replaces the pipeline's backoff."""


@dataclass(slots=True)
class Reject(Failure):
    """This message can never pass. A dead letter, unless the downstream refuses every message."""


Outcome = Done | Retry | Unavailable | Reject


class CapabilityError(Exception):
    """A failure of `http`, `sql` or `kv`. If the handler does not catch it, it answers with `outcome()`."""

    def outcome(self) -> Outcome:
        return Retry(str(self))
