"""HTTP through the host, to the addresses in the pipeline's `allow.http`."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, TypedDict, Unpack

from . import _host, _json
from ._message import Data, Header, Headers, header_list, to_bytes
from ._outcome import CapabilityError, Done, Outcome, Reject, Retry, Unavailable

_EXCERPT_BYTES = 200
_UNAVAILABLE = frozenset({301, 302, 307, 308, 401, 403, 429, 502, 503, 504})
# All of an address but its path, since the rest often holds a token.
_AROUND_PATH = re.compile(r"^[^/?#]*//[^/?#]*|[?#].*")

ErrorKind = Literal["denied", "connect", "timeout", "too-large", "other"]


class Error(CapabilityError, OSError):
    """No response came. Any status is a response, and no error."""

    def __init__(self, kind: ErrorKind, cause: str = "") -> None:
        texts = {
            "denied": f"HTTP request denied: {cause}",
            "connect": f"cannot connect to {cause}",
            "timeout": "the HTTP request timed out",
            "too-large": "the HTTP response is past the pipeline's size limit",
            "other": f"the HTTP request failed: {cause}",
        }
        super().__init__(texts[kind])
        self.kind = kind

    def outcome(self) -> Outcome:
        """A missing grant or connection is no fault of the message, so it is unavailable."""
        return Unavailable(str(self)) if self.kind in ("denied", "connect") else Retry(str(self))


@dataclass(slots=True)
class Request:
    method: str
    url: str
    headers: list[Header]
    body: bytes
    timeout: timedelta | None

    def header(self, name: str) -> str | None:
        return _find(self.headers, name)

    def json(self, **options: Any) -> Any:
        return _json.loads(self.body, **options)


@dataclass(slots=True)
class Response:
    status: int
    body: bytes = b""
    headers: list[Header] = field(default_factory=list)
    retry_after: timedelta | None = None

    def header(self, name: str) -> str | None:
        return _find(self.headers, name)

    def text(self) -> str:
        return self.body.decode()

    def json(self, **options: Any) -> Any:
        return _json.loads(self.body, **options)

    def summary(self) -> str:
        """The status, and a redirect's path or the start of the body, unless that may quote credentials."""
        if 300 <= self.status < 400 and (location := self.header("location")):
            return f"HTTP {self.status}: redirected to {_AROUND_PATH.sub('', location) or '/'}"
        excerpt = self.body[:_EXCERPT_BYTES].decode(errors="replace").strip()
        is_shown = excerpt and self.status not in (401, 403)
        return f"HTTP {self.status}: {excerpt}" if is_shown else f"HTTP {self.status}"

    def outcome(self) -> Outcome:
        """See `outcome_of_status`. Honours `Retry-After`."""
        return outcome_of_status(self.status, self.summary(), after=self.retry_after)


def outcome_of_status(status: int, reason: str = "", *, after: timedelta | None = None) -> Outcome:
    """2xx is done. 301, 302, 307, 308, 401, 403, 429, 502, 503 and 504 are unavailable.

    303, and any other 4xx but 408 and 409, is reject. The rest is retry.
    """
    if 200 <= status < 300:
        return Done()
    reason = reason or f"HTTP {status}"
    outcome: Retry | Unavailable | Reject
    if status in _UNAVAILABLE:
        outcome = Unavailable(reason, after=after)
    elif status == 303 or (400 <= status < 500 and status not in (408, 409)):
        outcome = Reject(reason)
    else:
        outcome = Retry(reason, after=after)
    outcome._origin = f"HTTP {status}@"
    return outcome


class Options(TypedDict, total=False):
    headers: Headers
    body: Data | None
    json: Any
    """In place of `body`. Also sets `Content-Type`, unless `headers` does."""
    timeout: timedelta | None
    """Without one, the request may take nearly all that is left of the call's timeout."""


def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    return _host.current.send(_prepare(method, url, options))


def _prepare(method: str, url: str, options: Options) -> Request:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    headers, body = header_list(options.get("headers", ())), options.get("body")
    if "json" in options:
        body = _json.dumps(options["json"])
        if _find(headers, "content-type") is None:
            headers.append(("content-type", b"application/json"))
    return Request(method, url, headers, b"" if body is None else to_bytes(body), options.get("timeout"))


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def _find(headers: list[Header], name: str) -> str | None:
    values = (value for found, value in headers if found.lower() == name.lower())
    value = next(values, None)
    return None if value is None else value.decode("latin-1")
