"""What a plugin reads, and what it publishes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any
from uuid import UUID

from . import _json

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Data = bytes | str
"""Text is sent as UTF-8."""
Header = tuple[str, bytes | None]
Headers = Mapping[str, Data | None] | Iterable[tuple[str, Data | None]]


class Priority(StrEnum):
    CRITICAL = "critical"
    IMPORTANT = "important"
    NORMAL = "normal"
    BACKGROUND = "background"


@dataclass(slots=True)
class Message:
    # A UUID takes longer to make than the rest of the message, so `id` makes it on demand.
    _id: int
    topic: str
    partition: int | None
    offset: int | None
    timestamp_ms: int
    key: bytes | None
    payload: bytes | None
    headers: list[Header]
    attempt: int
    """Counts from 1."""
    priority: Priority
    # The serial number of the async call that has it.
    _call: int = field(default=0, repr=False, compare=False)

    @property
    def id(self) -> UUID:
        """The same on every redelivery and replay."""
        return UUID(int=self._id)

    @property
    def timestamp(self) -> datetime:
        """The nearest that a `datetime` holds, since a producer may write any number."""
        try:
            return EPOCH + timedelta(milliseconds=self.timestamp_ms)
        except OverflowError:
            return (datetime.max if self.timestamp_ms > 0 else datetime.min).replace(tzinfo=UTC)

    def text(self) -> str:
        """The payload as UTF-8, empty if there is none. Raises `ValueError` for other bytes."""
        return (self.payload or b"").decode()

    def json(self, **options: Any) -> Any:
        """The payload through `json.loads`. To reckon with money, pass `parse_float=Decimal`."""
        return _json.loads(self.payload or b"", **options)

    def header(self, name: str) -> bytes | None:
        """The value of the last header with this name."""
        return next((value for found, value in reversed(self.headers) if found == name), None)


@dataclass(slots=True, init=False)
class Publish:
    """A record for a topic in the pipeline's `allow.publish`."""

    topic: str
    payload: bytes | None
    key: bytes | None
    headers: list[Header]

    def __init__(
        self, topic: str, payload: Data | None, *, key: Data | None = None, headers: Headers = ()
    ) -> None:
        self.topic = topic
        self.payload = optional_bytes(payload)
        self.key = optional_bytes(key)
        self.headers = header_list(headers)


def to_bytes(data: Data) -> bytes:
    # `bytes(5)` would be five zeros, where `memoryview(5)` is a TypeError.
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def detached(data: Data) -> Data:
    """A `bytearray` passes for `bytes`, and the plugin may use it again before it is read."""
    return data if isinstance(data, bytes | str) else to_bytes(data)


def optional_bytes(data: Data | None) -> bytes | None:
    return None if data is None else to_bytes(data)


def header_list(headers: Headers) -> list[Header]:
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    return [(name, optional_bytes(value)) for name, value in pairs]
