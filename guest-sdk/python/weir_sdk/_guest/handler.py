"""The world `handler`."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import http as wit_http
from wit_world.imports import kv as wit_kv
from wit_world.imports import sql as wit_sql
from wit_world.imports import types as wit

from .. import http, kv, sql
from .._message import Header
from .._outcome import CapabilityError, Done, Outcome, Reject, Retry
from .._plugin import CallFailed
from . import sql_values
from .common import CommonExports, CommonHost, headers, load, message, reason, trap

__all__ = ["Exports", "load"]

T = TypeVar("T")


class HandlerHost(CommonHost):
    def send(self, request: http.Request) -> http.Response:
        sent = wit_http.Request(
            _text(request.method),
            _text(request.url),
            _wit_headers(request.headers),
            request.body,
            _millis(request.timeout, 32),
        )
        raw = _call(http.Error, wit_http.send, sent)
        after = None if raw.retry_after_ms is None else timedelta(milliseconds=raw.retry_after_ms)
        return http.Response(raw.status, raw.body, headers(raw.headers), after)

    def dialect(self) -> sql.Dialect | None:
        granted = wit_sql.granted_dialect()
        if granted is None:
            return None
        return "postgres" if granted == wit_sql.Dialect.POSTGRES else "mysql"

    def execute(self, statement: str, params: Sequence[sql.Parameter]) -> int:
        return _call(sql.Error, wit_sql.execute, _text(statement), list(map(sql_values.lower, params)))

    def query(self, statement: str, params: Sequence[sql.Parameter]) -> list[sql.Row]:
        raw = _call(sql.Error, wit_sql.query, _text(statement), list(map(sql_values.lower, params)))
        return [dict(zip(raw.columns, map(sql_values.lift, row), strict=True)) for row in raw.rows]

    def get(self, key: str) -> bytes | None:
        return _call(kv.Error, wit_kv.get, _text(key))

    def set(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        _call(kv.Error, wit_kv.set, _text(key), value, _millis(ttl, 64))

    def delete(self, key: str) -> None:
        _call(kv.Error, wit_kv.delete, _text(key))


class Exports(CommonExports):
    host = HandlerHost()

    def handle(self, batch: list[wit.Message]) -> list[wit.Outcome]:
        try:
            return list(map(_outcome, self.instance.handle(list(map(message, batch)))))
        except CallFailed as failure:
            trap(failure)


def _call(error: Callable[[Any, str], CapabilityError], function: Callable[..., T], *args: object) -> T:
    try:
        return function(*args)
    except Err as failure:
        # The generated class of the case `too-large` is `Error_TooLarge`.
        kind = type(failure.value).__name__.removeprefix("Error_").replace("TooLarge", "too-large").lower()
        cause = getattr(failure.value, "value", "")
    raise error(kind, cause)


def _outcome(outcome: Outcome) -> wit.Outcome:
    if isinstance(outcome, Done):
        records = [wit.Publish(r.topic, r.key, r.payload, _wit_headers(r.headers)) for r in outcome.records]
        return wit.Outcome_Done(records)
    if isinstance(outcome, Reject):
        return wit.Outcome_Reject(reason(outcome))
    failure = wit.Failure(reason(outcome), _millis(outcome.after, 32))
    return wit.Outcome_Retry(failure) if isinstance(outcome, Retry) else wit.Outcome_Unavailable(failure)


def _text(text: str) -> str:
    """Raises where the plugin can catch it, and with its stack. The bindings would trap."""
    str.encode(text)
    return text


def _wit_headers(pairs: list[Header]) -> list[wit.Header]:
    return [wit.Header(_text(name), value) for name, value in pairs]


def _millis(duration: timedelta | None, bits: int) -> int | None:
    if duration is None:
        return None
    return min(max(0, duration // timedelta(milliseconds=1)), (1 << bits) - 1)
