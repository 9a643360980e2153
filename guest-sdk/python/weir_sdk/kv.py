"""Values that outlive a call, private to the pipeline. Needs `allow.kv`.

A write takes effect at once, so it stays even if the message is then retried.
"""

from datetime import timedelta
from typing import Literal

from . import _host
from ._message import Data, to_bytes
from ._outcome import CapabilityError, Outcome, Retry, Unavailable

ErrorKind = Literal["denied", "unavailable", "limit"]


class Error(CapabilityError):
    def __init__(self, kind: ErrorKind, cause: str) -> None:
        super().__init__(cause)
        self.kind = kind

    def outcome(self) -> Outcome:
        """A missing grant or store is no fault of the message, so it is unavailable. A limit is retry."""
        return Retry(str(self)) if self.kind == "limit" else Unavailable(str(self))


def get(key: str) -> bytes | None:
    return _host.current.get(key)


def set(key: str, value: Data, *, ttl: timedelta | None = None) -> None:
    """Replaces the value and its expiry. Without `ttl` it stays until deleted."""
    _host.current.set(key, to_bytes(value), ttl)


def delete(key: str) -> None:
    _host.current.delete(key)
