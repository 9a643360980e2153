"""What the adapters for other HTTP clients share."""

from collections.abc import Iterable
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from . import http
from ._message import to_bytes

REDIRECT_HEADER = "weir-redirect"
PHRASES = {status.value: status.phrase for status in HTTPStatus}
# The host states these itself, and denies a request that has them.
_FRAMING = frozenset({"host", "connection", "content-length", "transfer-encoding"})


def options(headers: Iterable[Any], body: Any, timeout: Any) -> http.Options:
    if hasattr(body, "read"):
        body = body.read()
    elif not isinstance(body, str | bytes | bytearray | memoryview | None):
        body = b"".join(map(to_bytes, body))
    return {
        "headers": [
            (name, value if isinstance(value, bytes) else str(value).encode("latin-1"))
            for name, value in headers
            if name.lower() not in _FRAMING
        ],
        "body": body,
        "timeout": timedelta(seconds=timeout) if isinstance(timeout, int | float) else None,
    }
