"""Reads messages in the form that `wit/packed.wit` describes."""

from struct import Struct

from .._message import Header, Message, Priority

# Up to the length of the topic.
_FIXED = Struct("<QQqIBBiqI")
_LENGTH = Struct("<I").unpack_from
_NONE = 0xFFFF_FFFF
_PRIORITIES = tuple(Priority)


def unpack(data: bytes) -> list[Message]:
    messages: list[Message] = []
    at, end, fixed = 0, len(data), _FIXED.unpack_from
    while at < end:
        high, low, timestamp_ms, attempt, rank, has_position, partition, offset, length = fixed(data, at)
        if not has_position:
            partition = offset = None
        at += _FIXED.size + length
        topic = data[at - length : at].decode()
        key, at = _field(data, at)
        payload, at = _field(data, at)
        (count,) = _LENGTH(data, at)
        at += 4
        headers: list[Header] = []
        for _ in range(count):
            name, at = _field(data, at)
            value, at = _field(data, at)
            headers.append(((name or b"").decode(), value))
        id, priority = high << 64 | low, _PRIORITIES[rank]
        messages.append(
            Message(id, topic, partition, offset, timestamp_ms, key, payload, headers, attempt, priority)
        )
    return messages


def _field(data: bytes, at: int) -> tuple[bytes | None, int]:
    (length,) = _LENGTH(data, at)
    at += 4
    return (None, at) if length == _NONE else (data[at : at + length], at + length)
