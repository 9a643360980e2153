"""Which call a piece of code belongs to.

It follows the context, which asyncio keeps for each task and callback. So code that another call wakes still
runs as its own call.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from typing import Any

NO_CALL = 0xFFFF_FFFF


class Call:
    __slots__ = ("cancellations", "id", "is_over", "main", "requests", "serial", "tasks")

    def __init__(self, id: int, number: int = 0) -> None:
        self.id = id
        self.serial = number << 32 | id
        """Unlike the id, it is never used again."""
        self.is_over = id == NO_CALL
        self.main: asyncio.Task[None] | None = None
        # Dicts as sets that keep their order.
        self.tasks: dict[Task, None] = {}
        self.requests: dict[int, None] = {}
        self.cancellations = 0


class Scope:
    """One task, with its timers and callbacks. They pass to another call together."""

    __slots__ = ("call", "is_inherited")

    def __init__(self, call: Call, is_inherited: bool = False) -> None:
        self.call = call
        self.is_inherited = is_inherited
        """It began in another call, and so may touch this one's transaction only by naming its message."""


NO_SCOPE = Scope(Call(NO_CALL))
SCOPE = ContextVar("weir_scope", default=NO_SCOPE)


class Task(asyncio.Task[Any]):
    """A task that the plugin started. It knows who has waited for it."""

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], scope: Scope, context: Context, **options: Any
    ) -> None:
        self.scope = scope
        self._waiters: dict[Scope, None] = {}
        context.run(SCOPE.set, scope)
        super().__init__(coroutine, context=context, **options)
        scope.call.tasks[self] = None
        super().add_done_callback(Task._leave, context=context)

    def add_done_callback(
        self, callback: Callable[[Any], object], /, *, context: Context | None = None
    ) -> None:
        """Every way to wait for a task comes through here."""
        self._waiters[SCOPE.get()] = None
        super().add_done_callback(callback, context=copy_context() if context is None else context)

    def cancel(self, msg: Any = None) -> bool:
        """Cancelling a task cancels the one that it awaits. The end of one call must not reach another so."""
        if SCOPE.get().call.is_over and not self.scope.call.is_over:
            return False
        return super().cancel(msg)

    def is_ready(self) -> bool:
        """Whether it goes on without a further answer or timer."""
        awaited: asyncio.Future[Any] | None = self._fut_waiter  # type: ignore[attr-defined]
        return awaited is None or awaited.done()

    def pass_on(self) -> bool:
        """Moves to a running call that has waited for it, if there is one."""
        self._waiters = {waiter: None for waiter in self._waiters if not waiter.call.is_over}
        if self.done() or not self._waiters:
            return False
        self._leave()
        self.scope.call, self.scope.is_inherited = next(iter(self._waiters)).call, True
        self.scope.call.tasks[self] = None
        return True

    def _leave(self) -> None:
        del self.scope.call.tasks[self]
