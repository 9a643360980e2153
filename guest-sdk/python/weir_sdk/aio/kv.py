"""`weir_sdk.kv`, to await."""

from datetime import timedelta

from .. import _host
from .._message import Data, to_bytes
from ..kv import Error, ErrorKind

__all__ = ["Error", "ErrorKind", "delete", "get", "set"]


async def get(key: str) -> bytes | None:
    return await _host.current.get_async(key)


async def set(key: str, value: Data, *, ttl: timedelta | None = None) -> None:
    """Replaces the value and its expiry. Without `ttl` it stays until deleted."""
    await _host.current.set_async(key, to_bytes(value), ttl)


async def delete(key: str) -> None:
    await _host.current.delete_async(key)
