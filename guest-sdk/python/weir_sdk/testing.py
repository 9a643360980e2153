"""Runs a plugin natively, against fake capabilities.

host = FakeHost(http=lambda request: http.Response(503))
outcome = host.handle(handle, message({"id": "o-1"}), settings={"url": "https://shop.example/orders"})
assert outcome == Unavailable("HTTP 503")
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Self
from unittest import mock
from uuid import UUID, uuid4

from . import _clients, _host, _json
from ._message import Data, Headers, Message, Priority, header_list, optional_bytes
from ._outcome import Outcome
from ._plugin import CallFailed, Instance, Plugin
from ._pressure import Decision, Pressure
from .http import Error as HttpError
from .http import Request, Response
from .sql import Dialect, Parameter, Row
from .sql import Error as SqlError

__all__ = ["CallFailed", "FakeHost", "message"]

Function = Callable[..., Any]
Settings = Mapping[str, Any] | None


def message(
    payload: Any = None,
    *,
    key: Data | None = None,
    headers: Headers = (),
    topic: str = "test",
    partition: int = 0,
    offset: int = 0,
    timestamp_ms: int = 0,
    attempt: int = 1,
    priority: Priority = Priority.NORMAL,
    id: UUID | None = None,
) -> Message:
    """A payload that is not bytes, text or None is written as JSON."""
    data = payload if isinstance(payload, bytes | str | None) else _json.dumps(payload)
    record = (optional_bytes(key), optional_bytes(data), header_list(headers))
    return Message((id or uuid4()).int, topic, partition, offset, timestamp_ms, *record, attempt, priority)


class FakeHost(_host.Host):
    """Records what a plugin does. `with host:` also serves code that is called directly.

    `http` answers each request, those of `urllib.request` and `requests` too. `sql` answers each
    statement with rows, or with the number of changed rows. Either may raise its capability's `Error`,
    and without one that capability is denied. Values in `kv` never expire.
    """

    def __init__(
        self,
        *,
        http: Callable[[Request], Response] | None = None,
        sql: Callable[[str, Sequence[Parameter]], list[Row] | int] | None = None,
        dialect: Dialect = "postgres",
        kv: Mapping[str, bytes] | None = None,
    ) -> None:
        self._http, self._sql, self._dialect = http, sql, dialect
        self._entered: list[ExitStack] = []
        self.kv = dict(kv or {})
        self.logs: list[tuple[_host.LogLevel, str]] = []
        self.added: list[tuple[str, float, Mapping[str, str]]] = []
        self.observed: list[tuple[str, float, Mapping[str, str]]] = []
        self.requests: list[Request] = []
        self.statements: list[tuple[str, Sequence[Parameter]]] = []

    def handle(self, plugin: Function, message: Message, *, settings: Settings = None) -> Outcome:
        """As in Weir, an exception becomes an outcome. Refused settings raise `SettingsError`."""
        return self.handle_batch(plugin, [message], settings=settings)[0]

    def handle_batch(
        self, plugin: Function, batch: Sequence[Message], *, settings: Settings = None
    ) -> list[Outcome]:
        """Raises `CallFailed` where Weir would rerun the batch singly."""
        with self:
            return _start(plugin, settings).handle(list(batch))

    def decide(
        self, plugin: Function, pressure: Pressure, message: Message, *, settings: Settings = None
    ) -> Decision:
        """Raises `CallFailed` if the policy raises."""
        with self:
            return _start(plugin, settings).decide(pressure, [message])[0]

    def __enter__(self) -> Self:
        self._entered.append(stack := ExitStack())
        for owner, name, value in [(_host, "current", self), *_clients.patches()]:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()

    def log(self, level: _host.LogLevel, text: str) -> None:
        self.logs.append((level, text))

    def add(self, name: str, amount: float, labels: Mapping[str, str]) -> None:
        self.added.append((name, amount, labels))

    def observe(self, name: str, value: float, labels: Mapping[str, str]) -> None:
        self.observed.append((name, value, labels))

    def send(self, request: Request) -> Response:
        self.requests.append(request)
        if self._http is None:
            raise HttpError("denied", "FakeHost was given no `http`")
        return self._http(request)

    def dialect(self) -> Dialect | None:
        return None if self._sql is None else self._dialect

    def execute(self, statement: str, params: Sequence[Parameter]) -> int:
        answer = self._run(statement, params)
        return answer if isinstance(answer, int) else len(answer)

    def query(self, statement: str, params: Sequence[Parameter]) -> list[Row]:
        answer = self._run(statement, params)
        return [] if isinstance(answer, int) else answer

    def get(self, key: str) -> bytes | None:
        return self.kv.get(key)

    def set(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        self.kv[key] = value

    def delete(self, key: str) -> None:
        self.kv.pop(key, None)

    def _run(self, statement: str, params: Sequence[Parameter]) -> list[Row] | int:
        self.statements.append((statement, params))
        if self._sql is None:
            raise SqlError("denied", "FakeHost was given no `sql`")
        return self._sql(statement, params)


def _start(plugin: Function, settings: Settings) -> Instance:
    return Plugin.of(plugin).start(dict(settings or {}))
