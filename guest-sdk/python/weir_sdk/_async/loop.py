"""An event loop that never waits. It runs what is ready, and leaves timers and I/O to whoever steps it."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVarTuple

from .. import log
from .._failure import origin
from .._message import Message
from .._outcome import Done, Outcome, Retry
from .._plugin import CallFailed, Instance
from .calls import NO_CALL, NO_SCOPE, SCOPE, Call, Scope, Task
from .leftovers import Leftovers
from .requests import WHEN, Handle, Io, Request, Requests, Timer, no_transaction

Args = TypeVarTuple("Args")

# After this many the step ends, or code that polls with `sleep(0)` would never see an answer.
_TURNS_PER_STEP = 100
# For the tasks that a handler leaves behind to reach a statement. Each level of tasks takes one.
_LAST_TURNS = 16
# A task that is cancelled may wait again in a `finally`, while it still holds a lock.
_CANCELLATIONS = 32
_ENDED = "the call that started this task has ended"


def _refusal(reason: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(reason)

    return refuse


_NO_THREADS = _refusal("a plugin has no threads or processes; call the function directly")
_NO_SOCKETS = _refusal("a plugin has no sockets; use weir_sdk.aio or httpx")
_NOT_OWNED = _refusal("Weir runs the event loop, for many calls; a plugin cannot run or change it")


def _context_of(call: Call) -> Context:
    context = Context()
    context.run(SCOPE.set, Scope(call))
    return context


@dataclass(slots=True)
class Output:
    abandoned: list[int]
    requests: dict[int, Request]
    ended: dict[int, list[Outcome] | CallFailed]


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, clock: Callable[[], float], enter: Callable[[int], None]) -> None:
        self._clock, self._enter = clock, enter
        self._entered: Call | None = None
        self._ready: deque[Handle] = deque()
        self._requests = Requests()
        self._calls: dict[int, Call] = {}
        self._started = 0
        self._ended: dict[int, list[Outcome] | CallFailed] = {}
        # Calls that are over, and whose code has run since their tasks were last cancelled.
        self._unwinding: dict[Call, None] = {}
        # Kept, since the garbage collector would run their `finally` blocks as some other call.
        self._uncancellable: set[Call] = set()
        self._leftovers = Leftovers()
        # Wakes the instance for the next leftover. Only a running call can have a request.
        self._alarm: Timer | None = None
        self._has_warned = False
        self._exception_handler: Callable[[Any, dict[str, Any]], object] | None = None

    def step(
        self,
        cancelled: Iterable[int],
        completions: Iterable[tuple[int, Any]],
        instance: Instance,
        calls: Iterable[tuple[int, list[Message]]],
    ) -> Output:
        """Runs every call until it has ended or waits."""
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._close_generator)
        asyncio._set_running_loop(self)
        try:
            for id in cancelled:
                if id in self._calls:
                    self._end(self._calls[id])
            self._complete(completions)
            if self._leftovers.queues:
                self._fire_leftovers(self._clock())
            for id, batch in calls:
                self._start(id, instance, batch)
            self._run()
            if self._requests.left_timers or self._leftovers.queues or self._alarm:
                self._wake_for_leftovers()
        finally:
            self._entered = None
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)
        ended, self._ended = self._ended, {}
        return Output(*self._requests.take_changes(), ended)

    async def request(self, operation: Any, message: Message | None = None) -> Any:
        """A statement comes with its message. Any other request is the running call's."""
        scope = SCOPE.get() if message is None else self._scope_of(message)
        request = Io(operation, message is not None, scope, asyncio.Future(loop=self))
        self._requests.open(request)
        try:
            return await request.future
        finally:
            self._requests.abandon(request)

    def _scope_of(self, message: Message) -> Scope:
        scope = SCOPE.get()
        if scope.call.serial == message._call:
            return scope
        call = self._calls.get(message._call & NO_CALL)
        if call is None or call.serial != message._call:
            raise no_transaction()
        return Scope(call, is_inherited=True)

    def check_transaction(self, message: Message) -> None:
        """Before a fake serves a statement. Outside a step there is no call."""
        if self._entered is not None and self._scope_of(message).call.is_over:
            raise asyncio.CancelledError(_ENDED)

    def check_call(self, *, is_sql: bool) -> None:
        """Before I/O that is served as the call that was last entered. Outside a step there is none."""
        if self._entered is None:
            return
        scope = SCOPE.get()
        if scope.call.is_over:
            raise asyncio.CancelledError(_ENDED)
        if is_sql and scope.is_inherited:
            raise no_transaction()
        if scope.call is not self._entered:
            self._switch(scope.call)

    def _start(self, id: int, instance: Instance, batch: list[Message]) -> None:
        self._started += 1
        call = self._calls[id] = Call(id, self._started)
        for message in batch:
            message._call = call.serial
        context = copy_context()
        context.run(SCOPE.set, Scope(call))
        call.main = asyncio.Task(self._serve(call, instance, batch), loop=self, context=context)

    async def _serve(self, call: Call, instance: Instance, batch: list[Message]) -> None:
        result: list[Outcome] | CallFailed
        try:
            result = await instance.handle_async(batch, call)
        except CallFailed as failure:
            result = failure
        except Exception as error:
            # Such as from an exception's own `__str__`. The call must still end.
            result = CallFailed(Retry(origin(error)))
        finally:
            call.main = None
        unfinished = call.tasks and [task for task in call.tasks if not (task.done() or task.cancelling())]
        if unfinished:
            await self._give_last_turns(call)
        if not call.is_over:
            self._ended[call.id] = result
            if call.tasks:
                self._requests.watch(call)
            self._end(call)
            if unfinished and any(task.scope.call is call for task in unfinished):
                self._warn_of_lost_work(result)

    async def _give_last_turns(self, call: Call) -> None:
        """Or a task that has not started would never make its statement, and the call would commit."""
        for _ in range(_LAST_TURNS):
            if call.is_over or not any(task.is_ready() for task in call.tasks):
                return
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)

    def _warn_of_lost_work(self, result: list[Outcome] | CallFailed) -> None:
        if not self._has_warned and isinstance(result, list) and any(isinstance(one, Done) for one in result):
            self._has_warned = True
            log.warn("the handler returned Done while a task was unfinished; await it, or it may be lost")

    def _complete(self, completions: Iterable[tuple[int, Any]]) -> None:
        due: list[Timer] = []
        for id, answer in completions:
            request = self._requests.close(id)
            if isinstance(request, Timer):
                due.append(request)
            elif request is not None and not request.future.done():
                request.future.set_result(answer)
        due.sort(key=WHEN)
        for timer in due:
            # That of `asyncio.sleep` only wakes its task, and so needs no turn as its call.
            if timer.callback and getattr(timer.callback, "__module__", None) == "asyncio.futures":
                timer.callback(*timer.args)
            else:
                self._ready.append(timer)

    def _end(self, call: Call) -> None:
        del self._calls[call.id]
        call.is_over = True
        # A task that passes on takes along those that it waits for.
        while call.tasks and any([task.pass_on() for task in list(call.tasks)]):
            pass
        if call.requests:
            self._requests.end(call)
        if call.tasks or call.main:
            self._cancel_tasks(call)

    def _cancel_tasks(self, call: Call) -> None:
        call.cancellations += 1
        if call.cancellations > _CANCELLATIONS:
            self._uncancellable.add(call)
            return
        for task in (call.main, *call.tasks):
            if task is not None:
                task.cancel(_ENDED)

    def _run(self) -> None:
        ready = self._ready
        for _ in range(_TURNS_PER_STEP):
            if not ready:
                self._cancel_again()
                if not ready:
                    return
            for _ in range(len(ready)):
                handle = ready.popleft()
                if handle.callback is None:
                    continue
                call = handle.context.get(SCOPE, NO_SCOPE).call
                if call.is_over:
                    self._unwinding[call] = None
                if call is not self._entered:
                    self._switch(call)
                try:
                    handle.context.run(handle.callback, *handle.args)
                except BaseException as error:
                    self.call_exception_handler({"message": "Exception in callback", "exception": error})
        self._cancel_again()
        if ready and self._calls:
            self._ask_for_step()

    def _switch(self, call: Call) -> None:
        self._entered = call
        # The host may have given its id to another.
        self._enter(NO_CALL if call.is_over else call.id)

    def _cancel_again(self) -> None:
        while self._unwinding:
            call, _ = self._unwinding.popitem()
            if call.tasks or call.main:
                self._cancel_tasks(call)

    def _ask_for_step(self) -> None:
        waiting = (handle.context.get(SCOPE, NO_SCOPE).call for handle in self._ready)
        call = next((call for call in waiting if not call.is_over), next(iter(self._calls.values())))
        self.call_later(0, lambda: None, context=_context_of(call))

    def _fire_leftovers(self, now: float) -> None:
        self._ready += self._leftovers.take_ripe(now)

    def _wake_for_leftovers(self) -> None:
        if self._alarm and self._alarm.id is None:
            self._alarm.cancel()
            self._alarm = None
        left, now = self._requests.left_timers, self._clock()
        for timer, repeats in left:
            # Those of sleeps and timeouts were cancelled with their tasks.
            if timer.callback and timer.scope.call not in self._uncancellable:
                self._leftovers.keep(timer, now, repeats)
        left.clear()
        if not (self._leftovers.queues and self._calls):
            return
        at = self._leftovers.earliest()
        if self._alarm is None or at < self._alarm.at:
            if self._alarm:
                self._alarm.cancel()
            newest = next(reversed(self._calls.values()))
            self._alarm = self.call_at(at, self._fire_leftovers, at, context=_context_of(newest))

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """As no call, since the garbage collector may find it while any is running."""

        async def close() -> None:
            await generator.aclose()

        Task(close(), Scope(Call(NO_CALL)), Context(), loop=self)

    # The rest is what asyncio asks of a loop.

    def call_soon(
        self, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> Any:
        handle = Handle(callback, args, copy_context() if context is None else context)
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> Any:
        return self._set_timer(self._clock() + delay, callback, args, context)

    def call_at(
        self, when: float, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> Any:
        return self._set_timer(when, callback, args, context)

    def _set_timer(
        self, at: float, callback: Callable[..., object], args: tuple[Any, ...], context: Context | None
    ) -> Timer:
        timer = Timer(callback, args, copy_context() if context is None else context)
        timer.at, timer.id, timer.requests = at, None, self._requests
        timer.scope = timer.context.get(SCOPE) or SCOPE.get()
        self._requests.open(timer)
        return timer

    def time(self) -> float:
        return self._clock()

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, context: Context | None = None, **options: Any) -> asyncio.Task[Any]:
        # Always a copy, since a context that two calls share could name only one of them.
        context = copy_context() if context is None else context.copy()
        parent = context.get(SCOPE) or SCOPE.get()
        return Task(coro, Scope(parent.call, parent.is_inherited), context, loop=self, **options)

    def get_task_factory(self) -> None:
        return None

    # Each task and future asks. A builtin answers False without entering the interpreter.
    get_debug = staticmethod(bool)

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_exception_handler(self) -> Any:
        return self._exception_handler

    def set_exception_handler(self, handler: Any) -> None:
        self._exception_handler = handler

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        try:
            if self._exception_handler is None:
                self.default_exception_handler(context)
            else:
                self._exception_handler(self, context)
        except Exception as error:
            self.default_exception_handler({"exception": error})

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """Leaves out the exception's text, which may quote the message."""
        error = context.get("exception")
        log.warn(
            f"a task or callback raised {origin(error)}, and nothing caught it"
            if error
            else context["message"]
        )

    run_in_executor = set_default_executor = subprocess_exec = subprocess_shell = _NO_THREADS
    getaddrinfo = getnameinfo = create_connection = create_server = create_datagram_endpoint = _NO_SOCKETS
    create_unix_connection = create_unix_server = add_reader = add_writer = _NO_SOCKETS
    sock_connect = sock_accept = sock_recv = sock_recv_into = sock_sendall = _NO_SOCKETS
    run_until_complete = run_forever = stop = close = set_task_factory = add_signal_handler = _NOT_OWNED
