"""Sends the requests of `urllib.request` and `requests` through the host, since a plugin has no sockets."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import cache, partial
from http import HTTPStatus
from typing import Any, NoReturn

from . import http
from ._message import to_bytes

# The host states these itself, and denies a request that has them.
_FRAMING = frozenset({"host", "connection", "content-length", "transfer-encoding"})
_WAIT_DIGITS = 9
_REDIRECT_HEADER = "weir-redirect"
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def patches() -> Iterator[tuple[Any, str, Any]]:
    """The attributes to set, for the clients that the plugin has imported."""
    if urllib_request := sys.modules.get("urllib.request"):
        # Every opener has this handler, and asks `default_open` before any other.
        plain = urllib_request.HTTPHandler
        yield plain, "default_open", _open
        # Without `ssl`, as in a component, there is no handler that prepares HTTPS requests.
        yield plain, "https_request", plain.http_request
        # The host follows the redirects that are safe to. This would turn a POST into a GET.
        yield urllib_request.HTTPRedirectHandler, "redirect_request", lambda *_: None
        yield urllib_request, "_opener", None
    if adapters := sys.modules.get("requests.adapters"):
        yield adapters.HTTPAdapter, "send", _send
        session = sys.modules["requests"].Session
        yield session, "send", _never_following(session)


def refusal(error: BaseException) -> http.Response | None:
    """The status and headers behind a client's `HTTPError`, whose own text may quote the URL."""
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
    location = (headers or {}).get("Location")
    return http.Response(
        status,
        headers=[] if location is None else [("location", location.encode("latin-1", "replace"))],
        retry_after=timedelta(seconds=int(wait)) if is_seconds else None,
    )


@cache
def _never_following(session: Any) -> Callable[..., Any]:
    """Cached, so that it never wraps itself."""
    plain_send = session.send

    def send(self: Any, request: Any, *, allow_redirects: bool = True, **options: Any) -> Any:
        if not allow_redirects:
            request.headers[_REDIRECT_HEADER] = "manual"
        response = plain_send(self, request, allow_redirects=False, **options)
        if allow_redirects and response.is_redirect:
            # `requests` takes any 3xx for a success, also in `ok`.
            response.raise_for_status = partial(_raise_for_redirect, response)
        return response

    return send


def _raise_for_redirect(response: Any) -> NoReturn:
    raise sys.modules["requests"].HTTPError(f"{response.status_code} Redirect", response=response)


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
