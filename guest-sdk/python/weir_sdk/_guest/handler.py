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
from .._outcome import CapabilityError
from .._plugin import CallFailed
from . import values
from .common import CommonExports, CommonHost, load, message, trap

__all__ = ["Exports", "load"]

T = TypeVar("T")


class HandlerHost(CommonHost):
    absence = "can be awaited only in an async handler"

    def send(self, request: http.Request) -> http.Response:
        return values.response(self._call(http.Error, wit_http.send, values.request(request)))

    def dialect(self) -> sql.Dialect | None:
        granted = wit_sql.granted_dialect()
        if granted is None:
            return None
        return "postgres" if granted == wit_sql.Dialect.POSTGRES else "mysql"

    def execute(self, statement: str, params: Sequence[sql.Parameter]) -> int:
        return self._call(sql.Error, wit_sql.execute, *values.statement(statement, params))

    def query(self, statement: str, params: Sequence[sql.Parameter]) -> list[sql.Row]:
        return values.rows(self._call(sql.Error, wit_sql.query, *values.statement(statement, params)))

    def get(self, key: str) -> bytes | None:
        return self._call(kv.Error, wit_kv.get, values.text(key))

    def set(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        self._call(kv.Error, wit_kv.set, values.text(key), value, values.millis(ttl, 64))

    def delete(self, key: str) -> None:
        self._call(kv.Error, wit_kv.delete, values.text(key))

    def before_blocking(self, *, is_sql: bool) -> None:
        """Nothing to do where a call has the instance to itself."""

    def _call(
        self, error: Callable[[Any, str], CapabilityError], function: Callable[..., T], *args: object
    ) -> T:
        self.before_blocking(is_sql=error is sql.Error)
        try:
            return function(*args)
        except Err as failure:
            refusal = values.error(error, failure)
        raise refusal


class Exports(CommonExports):
    host = HandlerHost()

    def handle(self, batch: list[wit.Message]) -> list[wit.Outcome]:
        try:
            return list(map(values.outcome, self.instance.handle(list(map(message, batch)))))
        except CallFailed as failure:
            trap(failure)
