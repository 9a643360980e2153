"""What the calls wait for, and what the host has yet to hear of it."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from operator import attrgetter
from typing import Any

from .. import sql
from .calls import Call, Scope

_LAST_ID = 0xFFFF_FFFF
WHEN = attrgetter("at")


def no_transaction() -> sql.Error:
    return sql.Error("unavailable", "the message's call has ended, and its transaction with it")


class Handle:
    """Stands in for `asyncio.Handle`, which only asyncio's own loops can run."""

    __slots__ = ("args", "callback", "context")

    def __init__(self, callback: Callable[..., object], args: tuple[Any, ...], context: Context) -> None:
        self.callback: Callable[..., object] | None = callback
        self.args = args
        self.context = context

    def cancel(self) -> None:
        self.callback, self.args = None, ()

    def cancelled(self) -> bool:
        return self.callback is None

    def get_context(self) -> Context:
        return self.context


class Timer(Handle):
    __slots__ = ("at", "id", "requests", "scope")
    at: float
    id: int | None
    requests: "Requests"
    scope: Scope

    def cancel(self) -> None:
        self.callback, self.args = None, ()
        if self.id is not None:
            self.requests.abandon(self)

    def when(self) -> float:
        return self.at


class Io:
    __slots__ = ("future", "id", "is_sql", "operation", "scope")

    def __init__(self, operation: Any, is_sql: bool, scope: Scope, future: asyncio.Future[Any]) -> None:
        self.id: int | None = None
        self.operation = operation
        self.is_sql = is_sql
        self.scope = scope
        self.future = future


Request = Timer | Io


class Requests:
    """A request has an id while it is open."""

    def __init__(self) -> None:
        self._open: dict[int, Request] = {}
        self._unsent: dict[int, Request] = {}
        self._abandoned: list[int] = []
        self._last_id = 0
        self._finished: list[Call] = []
        self.left_timers: list[tuple[Timer, bool]] = []
        """Of calls that are over, each with whether it was set after that."""

    def open(self, request: Request) -> None:
        """A call that is over gets no answer. Its tasks are cancelled once they wait."""
        call = request.scope.call
        if call.is_over:
            if isinstance(request, Timer):
                self.left_timers.append((request, True))
            elif request.is_sql and call in self._finished:
                self._unsent[self._new_id()] = request
            return
        request.id = id = self._new_id()
        self._open[id] = self._unsent[id] = request
        call.requests[id] = None

    def _new_id(self) -> int:
        id = (self._last_id + 1) & _LAST_ID
        while id in self._open:
            id = (id + 1) & _LAST_ID
        self._last_id = id
        return id

    def watch(self, call: Call) -> None:
        """It gives its outcomes in this step. The host hears of statements that its tasks still make."""
        self._finished.append(call)

    def close(self, id: int) -> Request | None:
        request = self._open.pop(id, None)
        if request is not None:
            request.id = None
            del request.scope.call.requests[id]
        return request

    def abandon(self, request: Request) -> None:
        if (id := request.id) is not None:
            self.close(id)
            if self._unsent.pop(id, None) is None:
                self._abandoned.append(id)

    def end(self, call: Call) -> None:
        """The host drops the requests of a call that is over. Those of tasks that passed on are made anew."""
        for id in call.requests:
            request = self._open.pop(id)
            request.id = None
            is_unsent = self._unsent.pop(id, None) is not None
            has_passed_on = request.scope.call is not call
            if isinstance(request, Io) and request.is_sql:
                # The host must hear of a statement that was not awaited, or it would commit without it.
                if is_unsent:
                    self._unsent[id] = Io(request.operation, True, Scope(call), request.future)
                if request.scope.is_inherited and not request.future.done():
                    request.future.set_exception(no_transaction())
            elif has_passed_on:
                self.open(request)
            elif isinstance(request, Timer):
                self.left_timers.append((request, False))
        call.requests.clear()

    def take_changes(self) -> tuple[list[int], dict[int, Request]]:
        """The abandoned requests and the new ones."""
        changes = self._abandoned, self._unsent
        self._abandoned, self._unsent = [], {}
        self._finished.clear()
        return changes
