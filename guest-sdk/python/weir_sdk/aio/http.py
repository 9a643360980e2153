"""`weir_sdk.http`, to await. A task that is cancelled abandons its request."""

from typing import Unpack

from .. import _host
from ..http import Error, ErrorKind, Options, Request, Response, _prepare, outcome_of_status

__all__ = [
    "Error",
    "ErrorKind",
    "Options",
    "Request",
    "Response",
    "get",
    "outcome_of_status",
    "post",
    "request",
]


async def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    return await _host.current.send_async(_prepare(method, url, options))


async def get(url: str, **options: Unpack[Options]) -> Response:
    return await _host.current.send_async(_prepare("GET", url, options))


async def post(url: str, **options: Unpack[Options]) -> Response:
    return await _host.current.send_async(_prepare("POST", url, options))
