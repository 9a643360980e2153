"""A handler's requests, answers and outcomes, to and from the WIT's."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from componentize_py_types import Err
from wit_world.imports import http as wit_http
from wit_world.imports import sql as wit_sql
from wit_world.imports import types as wit

from .. import http, sql
from .._message import Header
from .._outcome import CapabilityError, Done, Outcome, Reject, Retry
from . import sql_values
from .common import headers, reason

_DONE = wit.Outcome_Done([])


def request(sent: http.Request) -> wit_http.Request:
    return wit_http.Request(
        text(sent.method), text(sent.url), _wit_headers(sent.headers), sent.body, millis(sent.timeout, 32)
    )


def response(raw: wit_http.Response) -> http.Response:
    after = None if raw.retry_after_ms is None else timedelta(milliseconds=raw.retry_after_ms)
    return http.Response(raw.status, raw.body, headers(raw.headers), after)


def statement(source: str, params: Sequence[sql.Parameter]) -> tuple[str, list[wit_sql.Value]]:
    return text(source), list(map(sql_values.lower, params))


def rows(raw: wit_sql.Rows) -> list[sql.Row]:
    return [dict(zip(raw.columns, map(sql_values.lift, row), strict=True)) for row in raw.rows]


def error(make: Callable[[Any, str], CapabilityError], failure: Err[Any]) -> CapabilityError:
    # The generated class of the case `too-large` is `Error_TooLarge`.
    kind = type(failure.value).__name__.removeprefix("Error_").replace("TooLarge", "too-large").lower()
    return make(kind, getattr(failure.value, "value", ""))


def outcome(given: Outcome) -> wit.Outcome:
    if isinstance(given, Done):
        if not given.records:
            return _DONE
        records = [wit.Publish(r.topic, r.key, r.payload, _wit_headers(r.headers)) for r in given.records]
        return wit.Outcome_Done(records)
    if isinstance(given, Reject):
        return wit.Outcome_Reject(reason(given))
    failure = wit.Failure(reason(given), millis(given.after, 32))
    return wit.Outcome_Retry(failure) if isinstance(given, Retry) else wit.Outcome_Unavailable(failure)


def text(value: str) -> str:
    """Raises where the plugin can catch it, and with its stack. The bindings would trap."""
    str.encode(value)
    return value


def millis(duration: timedelta | None, bits: int) -> int | None:
    if duration is None:
        return None
    return min(max(0, duration // timedelta(milliseconds=1)), (1 << bits) - 1)


def _wit_headers(pairs: list[Header]) -> list[wit.Header]:
    return [wit.Header(text(name), value) for name, value in pairs]
