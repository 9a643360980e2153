"""Sends the requests of `urllib.request` and `requests` through the host, since a plugin has no sockets."""

import io
import sys
from collections.abc import Iterable, Iterator
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from . import http
from ._message import to_bytes

# The host states these itself, and denies a request that has them.
_FRAMING = frozenset({"host", "connection", "content-length", "transfer-encoding"})
_WAIT_DIGITS = 9
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def patches() -> Iterator[tuple[Any, str, Any]]:
    """The attributes to set, for the clients that the plugin has imported."""
    if urllib_request := sys.modules.get("urllib.request"):
        # Every opener has this handler, and asks `default_open` before any other.
        plain = urllib_request.HTTPHandler
        yield plain, "default_open", _open
        # Without `ssl`, as in a component, there is no handler that prepares HTTPS requests.
        yield plain, "https_request", plain.http_request
        yield urllib_request, "_opener", None
    if adapters := sys.modules.get("requests.adapters"):
        yield adapters.HTTPAdapter, "send", _send


def refusal(error: BaseException) -> http.Response | None:
    """The status and `Retry-After` behind a client's `HTTPError`, whose own text may quote the URL."""
    requests, urllib_error = sys.modules.get("requests"), sys.modules.get("urllib.error")
    if requests and isinstance(error, requests.HTTPError) and error.response is not None:
        status, headers = error.response.status_code, error.response.headers
    elif urllib_error and isinstance(error, urllib_error.HTTPError):
        status, headers = error.code, error.headers
    else:
        return None
    if not isinstance(status, int):
        return None
    wait = (headers or {}).get("Retry-After", "").strip()
    is_seconds = wait.isdecimal() and len(wait) <= _WAIT_DIGITS
    return http.Response(status, retry_after=timedelta(seconds=int(wait)) if is_seconds else None)


def _open(_handler: Any, request: Any) -> Any:
    if request.type not in ("http", "https"):
        return None
    urllib = sys.modules["urllib"]
    try:
        response = _exchange(
            request.get_method(), request.full_url, request.header_items(), request.data, request.timeout
        )
    except http.Error as error:
        raise urllib.error.URLError(error) from error
    headers = sys.modules["http.client"].HTTPMessage()
    for name, value in _text_headers(response):
        headers[name] = value
    answer = urllib.response.addinfourl(io.BytesIO(response.body), headers, request.full_url, response.status)
    answer.msg = answer.reason = _PHRASES.get(response.status, "")
    answer.getheader, answer.getheaders = headers.get, headers.items
    return answer


def _send(adapter: Any, request: Any, timeout: Any = None, **_: Any) -> Any:
    requests, urllib3 = sys.modules["requests"], sys.modules["urllib3"]
    if isinstance(timeout, tuple):
        timeout = None if None in timeout else sum(timeout)
    try:
        response = _exchange(request.method, request.url, request.headers.items(), request.body, timeout)
    except http.Error as error:
        kind = requests.Timeout if error.kind == "timeout" else requests.ConnectionError
        raise kind(error, request=request) from error
    raw = urllib3.HTTPResponse(
        io.BytesIO(response.body),
        _text_headers(response),
        response.status,
        reason=_PHRASES.get(response.status),
        preload_content=False,
        decode_content=False,
        request_method=request.method,
    )
    return adapter.build_response(request, raw)


def _exchange(method: str, url: str, headers: Iterable[Any], body: Any, timeout: Any) -> http.Response:
    if hasattr(body, "read"):
        body = body.read()
    elif not isinstance(body, str | bytes | bytearray | memoryview | None):
        body = b"".join(map(to_bytes, body))
    return http.request(
        method,
        url,
        headers=[
            (name, value if isinstance(value, bytes) else str(value).encode("latin-1"))
            for name, value in headers
            if name.lower() not in _FRAMING
        ],
        body=body,
        timeout=timedelta(seconds=timeout) if isinstance(timeout, int | float) else None,
    )


def _text_headers(response: http.Response) -> list[tuple[str, str]]:
    return [(name, (value or b"").decode("latin-1")) for name, value in response.headers]
