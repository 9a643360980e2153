"""What a policy is told, and what it answers."""

from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum

from ._message import Data, Message, detached


class Level(IntEnum):
    GREEN = 0
    YELLOW = 1
    ORANGE = 2
    RED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Pressure:
    """How hard the pipeline is pressed on this host."""

    level: Level = Level.GREEN
    degraded: bool = False
    """Whether the pipeline's mode is `degraded`."""
    lag: int = 0
    """Unfinished messages."""
    oldest_age: timedelta = timedelta(0)
    breaker_open: bool = False
    now_ms: int = 0

    def lateness(self, message: Message) -> timedelta:
        """How long ago the message was produced, by its own timestamp. Zero if that lies ahead."""
        return timedelta(milliseconds=max(0, self.now_ms - max(0, message.timestamp_ms)))


@dataclass(slots=True)
class Run:
    """Run on the handler."""


@dataclass(slots=True)
class RunDegraded:
    """Run on the degraded handler."""


@dataclass(slots=True)
class Rewrite:
    """Run with this payload."""

    payload: Data

    def __post_init__(self) -> None:
        self.payload = detached(self.payload)


@dataclass(slots=True)
class Defer:
    """Put aside until the pressure is gone, with another payload if one is given."""

    payload: Data | None = None

    def __post_init__(self) -> None:
        if self.payload is not None:
            self.payload = detached(self.payload)


@dataclass(slots=True)
class Drop:
    """Finish without running, with this reason in the journal."""

    reason: str


Decision = Run | RunDegraded | Rewrite | Defer | Drop
