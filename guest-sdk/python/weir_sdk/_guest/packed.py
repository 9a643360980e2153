"""Reads messages in the form that `wit/packed.wit` describes."""

from struct import Struct

from .._message import Header, Message, Priority

_FIXED = Struct("<QQqIBBiq")
_LENGTH = Struct("<I").unpack_from
_NONE = 0xFFFF_FFFF
_PRIORITIES = tuple(Priority)


def unpack(data: bytes) -> list[Message]:
    messages: list[Message] = []
    at = 0
    while at < len(data):
        high, low, timestamp_ms, attempt, rank, has_position, partition, offset = _FIXED.unpack_from(data, at)
        if not has_position:
            partition = offset = None
        topic, at = _field(data, at + _FIXED.size)
        key, at = _field(data, at)
        payload, at = _field(data, at)
        (count,) = _LENGTH(data, at)
        at += 4
        headers: list[Header] = []
        for _ in range(count):
            name, at = _field(data, at)
            value, at = _field(data, at)
            headers.append(((name or b"").decode(), value))
        place = (topic or b"").decode(), partition, offset
        messages.append(
            Message(high << 64 | low, *place, timestamp_ms, key, payload, headers, attempt, _PRIORITIES[rank])
        )
    return messages


def _field(data: bytes, at: int) -> tuple[bytes | None, int]:
    (length,) = _LENGTH(data, at)
    at += 4
    return (None, at) if length == _NONE else (data[at : at + length], at + length)
