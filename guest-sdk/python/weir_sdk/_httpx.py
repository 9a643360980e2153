"""Sends the requests of `httpx` through the host, in place of its connection pools."""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from . import _exchange, _host, http

_FOLLOWS = "weir_follows_redirects"


def patches(httpx: Any) -> Iterator[tuple[Any, str, Any]]:
    plain, awaited = httpx.HTTPTransport, httpx.AsyncHTTPTransport
    # Their own need `ssl`, and a pool to open and close.
    for transport in (plain, awaited):
        yield transport, "__init__", lambda *_, **__: None
    for name in ("__enter__", "__exit__", "close"):
        yield plain, name, getattr(httpx.BaseTransport, name)
    for name in ("__aenter__", "__aexit__", "aclose"):
        yield awaited, name, getattr(httpx.AsyncBaseTransport, name)
    yield plain, "handle_request", _handle
    yield awaited, "handle_async_request", _handle_async
    for client in (httpx.Client, httpx.AsyncClient):
        yield client, "send", _never_following(client)


@cache
def _never_following(client: Any) -> Callable[..., Any]:
    """The host follows the redirects that are safe to. Cached, so that it never wraps itself."""
    plain_send = client.send

    def send(self: Any, request: Any, *, follow_redirects: Any = None, **options: Any) -> Any:
        follows = follow_redirects if isinstance(follow_redirects, bool) else self.follow_redirects
        request.extensions = {**request.extensions, _FOLLOWS: follows}
        return plain_send(self, request, follow_redirects=False, **options)

    return send


def _handle(_transport: Any, request: Any) -> Any:
    try:
        return _response(_host.current.send(_request(request, request.read())))
    except http.Error as error:
        raise _error(error) from error


async def _handle_async(_transport: Any, request: Any) -> Any:
    try:
        return _response(await _host.current.send_async(_request(request, await request.aread())))
    except http.Error as error:
        raise _error(error) from error


def _request(request: Any, body: bytes) -> http.Request:
    headers = [(name.decode("latin-1"), value) for name, value in request.headers.raw]
    if not request.extensions.get(_FOLLOWS):
        headers.append((_exchange.REDIRECT_HEADER, b"manual"))
    # The host has one timeout, for the whole exchange.
    limits = [request.extensions.get("timeout", {}).get(phase) for phase in ("connect", "read")]
    timeout = None if limits[1] is None else max(limit or 0 for limit in limits)
    return http._prepare(request.method, str(request.url), _exchange.options(headers, body, timeout))


def _response(response: http.Response) -> Any:
    httpx = sys.modules["httpx"]
    headers = [(name.encode(), value or b"") for name, value in response.headers]
    return httpx.Response(response.status, headers=headers, stream=httpx.ByteStream(response.body))


def _error(error: http.Error) -> Exception:
    httpx = sys.modules["httpx"]
    kinds = {"timeout": httpx.ReadTimeout, "connect": httpx.ConnectError, "denied": httpx.ConnectError}
    wrapped: Exception = kinds.get(error.kind, httpx.ReadError)(str(error))
    return wrapped
