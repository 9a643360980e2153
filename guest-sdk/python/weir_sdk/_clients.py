"""Sends the requests of standard HTTP clients through the host, since a plugin has no sockets."""

import io
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache, partial
from typing import Any, NoReturn

from . import _exchange, _httpx, http

# A plugin may make one of these clients while it is imported, which fails unless it is patched by then.
# PyJWT cannot even be imported unaided.
PATCHED_EARLY = ("httpx", "jwt")
_WAIT_DIGITS = 9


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
    if httpx := sys.modules.get("httpx"):
        yield from _httpx.patches(httpx)


def wrapped(error: BaseException) -> http.Error | None:
    """The host's error behind a client's own."""
    httpx = sys.modules.get("httpx")
    is_clients = isinstance(error, OSError) or (httpx and isinstance(error, httpx.TransportError))
    return error.__cause__ if is_clients and isinstance(error.__cause__, http.Error) else None


def refusal(error: BaseException) -> http.Response | None:
    """The status and headers behind a client's `HTTPError`, whose own text may quote the URL."""
    requests, urllib_error, httpx = map(sys.modules.get, ("requests", "urllib.error", "httpx"))
    if (requests and isinstance(error, requests.HTTPError) and error.response is not None) or (
        httpx and isinstance(error, httpx.HTTPStatusError)
    ):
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
            request.headers[_exchange.REDIRECT_HEADER] = "manual"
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
        options = _exchange.options(request.header_items(), request.data, request.timeout)
        response = http.request(request.get_method(), request.full_url, **options)
    except http.Error as error:
        raise urllib.error.URLError(error) from error
    headers = sys.modules["http.client"].HTTPMessage()
    for name, value in _text_headers(response):
        headers[name] = value
    answer = urllib.response.addinfourl(io.BytesIO(response.body), headers, request.full_url, response.status)
    answer.msg = answer.reason = _exchange.PHRASES.get(response.status, "")
    answer.getheader, answer.getheaders = headers.get, headers.items
    return answer


def _send(adapter: Any, request: Any, timeout: Any = None, **_: Any) -> Any:
    requests, urllib3 = sys.modules["requests"], sys.modules["urllib3"]
    if isinstance(timeout, tuple):
        timeout = None if None in timeout else sum(timeout)
    try:
        options = _exchange.options(request.headers.items(), request.body, timeout)
        response = http.request(request.method, request.url, **options)
    except http.Error as error:
        kind = requests.Timeout if error.kind == "timeout" else requests.ConnectionError
        raise kind(error, request=request) from error
    raw = urllib3.HTTPResponse(
        io.BytesIO(response.body),
        _text_headers(response),
        response.status,
        reason=_exchange.PHRASES.get(response.status),
        preload_content=False,
        decode_content=False,
        request_method=request.method,
    )
    return adapter.build_response(request, raw)


def _text_headers(response: http.Response) -> list[tuple[str, str]]:
    return [(name, (value or b"").decode("latin-1")) for name, value in response.headers]
