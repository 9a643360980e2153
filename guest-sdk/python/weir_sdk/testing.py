"""Runs a plugin natively, against fake capabilities.

host = FakeHost(http=lambda request: http.Response(503))
outcome = host.handle(handle, message({"id": "o-1"}), settings={"url": "https://shop.example/orders"})
assert outcome == Unavailable("HTTP 503")
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from datetime import timedelta
from typing import Any, Self, TypeVar
from unittest import mock
from uuid import UUID, uuid4

from . import _clients, _host, _json
from ._async.simulation import SIMULATION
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
_SqlAnswer = list[Row] | int
T = TypeVar("T", bound=Response | _SqlAnswer | bytes | None)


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

    `http` answers each request, those of `urllib.request`, `requests` and `httpx` too. `sql` answers each
    statement with rows, or with the number of changed rows. Either may raise its capability's `Error`,
    and without one that capability is denied. Values in `kv` never expire.

    An async handler runs on a simulated clock, so a sleep takes no time, and its call is cancelled after
    `timeout`. To be slow, `http` and `sql` may be async and sleep.
    """

    def __init__(
        self,
        *,
        http: Callable[[Request], Response | Awaitable[Response]] | None = None,
        sql: Callable[[str, Sequence[Parameter]], _SqlAnswer | Awaitable[_SqlAnswer]] | None = None,
        dialect: Dialect = "postgres",
        kv: Mapping[str, bytes] | None = None,
        timeout: timedelta = timedelta(seconds=30),
    ) -> None:
        self._http, self._sql, self._dialect = http, sql, dialect
        self._timeout = timeout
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
        return self._handle(plugin, [list(batch)], settings)[0]

    def handle_concurrently(
        self, plugin: Function, messages: Sequence[Message], *, settings: Settings = None
    ) -> list[Outcome]:
        """Makes a call for each message, on one instance. Those of an async handler run at once."""
        return [outcome for (outcome,) in self._handle(plugin, [[one] for one in messages], settings)]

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
        return _at_once(self._send(request))

    async def send_async(self, request: Request) -> Response:
        return await _later(self._send(request))

    def dialect(self) -> Dialect | None:
        return None if self._sql is None else self._dialect

    def execute(self, statement: str, params: Sequence[Parameter]) -> int:
        SIMULATION.loop.check_call(is_sql=True)
        return _changed(_at_once(self._run(statement, params)))

    async def execute_async(self, message: Message, statement: str, params: Sequence[Parameter]) -> int:
        SIMULATION.loop.check_transaction(message)
        return _changed(await _later(self._run(statement, params)))

    def query(self, statement: str, params: Sequence[Parameter]) -> list[Row]:
        SIMULATION.loop.check_call(is_sql=True)
        return _rows(_at_once(self._run(statement, params)))

    async def query_async(self, message: Message, statement: str, params: Sequence[Parameter]) -> list[Row]:
        SIMULATION.loop.check_transaction(message)
        return _rows(await _later(self._run(statement, params)))

    def get(self, key: str) -> bytes | None:
        SIMULATION.loop.check_call(is_sql=False)
        return self.kv.get(key)

    def set(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        SIMULATION.loop.check_call(is_sql=False)
        self.kv[key] = value

    def delete(self, key: str) -> None:
        SIMULATION.loop.check_call(is_sql=False)
        self.kv.pop(key, None)

    async def get_async(self, key: str) -> bytes | None:
        return await _later(self.get(key))

    async def set_async(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        self.set(key, value, ttl)
        await _later(None)

    async def delete_async(self, key: str) -> None:
        self.delete(key)
        await _later(None)

    def _handle(
        self, plugin: Function, batches: list[list[Message]], settings: Settings
    ) -> list[list[Outcome]]:
        with self:
            instance = _start(plugin, settings)
            if Plugin.of(plugin).is_async:
                # A message knows its call, and a test may give one message to many.
                return SIMULATION.run(instance, [list(map(copy, batch)) for batch in batches], self._timeout)
            return list(map(instance.handle, batches))

    def _send(self, request: Request) -> Response | Awaitable[Response]:
        SIMULATION.loop.check_call(is_sql=False)
        self.requests.append(request)
        if self._http is None:
            raise HttpError("denied", "FakeHost was given no `http`")
        return self._http(request)

    def _run(self, statement: str, params: Sequence[Parameter]) -> _SqlAnswer | Awaitable[_SqlAnswer]:
        self.statements.append((statement, params))
        if self._sql is None:
            raise SqlError("denied", "FakeHost was given no `sql`")
        return self._sql(statement, params)


def _at_once(answer: T | Awaitable[T]) -> T:
    if inspect.iscoroutine(answer):
        answer.close()
    if isinstance(answer, Awaitable):
        raise TypeError("a blocking function cannot wait for an async fake; use weir_sdk.aio")
    return answer


async def _later(answer: T | Awaitable[T]) -> T:
    """Other tasks run meanwhile, as they do in Weir."""
    value: T = await answer if isinstance(answer, Awaitable) else answer
    await asyncio.sleep(0)
    return value


def _changed(answer: _SqlAnswer) -> int:
    return answer if isinstance(answer, int) else len(answer)


def _rows(answer: _SqlAnswer) -> list[Row]:
    return [] if isinstance(answer, int) else answer


def _start(plugin: Function, settings: Settings) -> Instance:
    return Plugin.of(plugin).start(dict(settings or {}))
