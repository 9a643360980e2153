"""The decorators that make a function a plugin, and the calls to it, in a component or a test."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Literal, Protocol, TypeVar, overload

from . import _settings
from ._failure import outcome_of, outcome_of_tasks, report
from ._message import Message
from ._outcome import Failure, Outcome, Unavailable
from ._pressure import Decision, Pressure

Kind = Literal["handler", "bulk_handler", "policy"]
S = TypeVar("S")
Answer = TypeVar("Answer", bound=Outcome | Awaitable[Outcome])
Answers = TypeVar("Answers", bound=Sequence[Outcome] | Awaitable[Sequence[Outcome]])
Handle = TypeVar("Handle", bound=Callable[[Message], Outcome | Awaitable[Outcome]])
HandleBulk = TypeVar(
    "HandleBulk", bound=Callable[[list[Message]], Sequence[Outcome] | Awaitable[Sequence[Outcome]]]
)
Decide = TypeVar("Decide", bound=Callable[[Pressure, Message], Decision])
HandleWith = Callable[[S, Message], Answer]
HandleBulkWith = Callable[[S, list[Message]], Answers]
DecideWith = Callable[[S, Pressure, Message], Decision]

_MARK = "__weir_plugin__"


@overload
def handler(function: Handle, /) -> Handle: ...
@overload
def handler(*, settings: Callable[..., S]) -> Callable[[HandleWith[S, Answer]], HandleWith[S, Answer]]: ...
def handler(function: Any = None, /, *, settings: Any = None) -> Any:
    """Marks `f(message) -> Outcome`, plain or async. With `settings=`, a dataclass, it takes those first."""
    return _decorator("handler", function, settings)


@overload
def bulk_handler(function: HandleBulk, /) -> HandleBulk: ...
@overload
def bulk_handler(
    *, settings: Callable[..., S]
) -> Callable[[HandleBulkWith[S, Answers]], HandleBulkWith[S, Answers]]: ...
def bulk_handler(function: Any = None, /, *, settings: Any = None) -> Any:
    """Marks `f(messages)`, which gives one outcome for each message, in order. Settings come first."""
    return _decorator("bulk_handler", function, settings)


@overload
def policy(function: Decide, /) -> Decide: ...
@overload
def policy(*, settings: Callable[..., S]) -> Callable[[DecideWith[S]], DecideWith[S]]: ...
def policy(function: Any = None, /, *, settings: Any = None) -> Any:
    """Marks `f(pressure, message) -> Decision`. Settings come first."""
    return _decorator("policy", function, settings)


def _decorator(kind: Kind, function: Any, settings: Any) -> Any:
    def mark(function: Callable[..., Any]) -> Callable[..., Any]:
        if kind == "policy" and inspect.iscoroutinefunction(function):
            raise TypeError("a policy cannot be async: it has nothing to wait for")
        parse = None if settings is None else _settings.parser(settings)
        setattr(function, _MARK, Plugin(kind, function, parse))
        return function

    return mark if function is None else mark(function)


class CallFailed(Exception):
    """No one message is to blame. The host reruns a batch singly, and runs what a policy did not decide."""

    def __init__(self, outcome: Failure) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


class Running(Protocol):
    is_over: bool


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    function: Callable[..., Any]
    parse: Callable[[dict[str, Any]], Any] | None

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @staticmethod
    def of(function: Callable[..., Any]) -> "Plugin":
        plugin = getattr(function, _MARK, None)
        if not isinstance(plugin, Plugin):
            raise TypeError(f"{function!r} lacks @handler, @bulk_handler or @policy")
        return plugin

    @staticmethod
    def within(module: ModuleType) -> "Plugin":
        functions = filter(inspect.isfunction, vars(module).values())
        found = {function for function in functions if hasattr(function, _MARK)}
        if len(found) != 1:
            raise LookupError(
                f"{module.__name__} must have one function with @handler, @bulk_handler or @policy, "
                f"and has {len(found)}"
            )
        return Plugin.of(found.pop())

    def start(self, settings: dict[str, Any]) -> "Instance":
        """Raises `SettingsError`."""
        if self.parse is None:
            return Instance(self.kind, self.function)
        try:
            return Instance(self.kind, partial(self.function, self.parse(settings)))
        except Exception as error:
            cause = str(error) if isinstance(error, ValueError) else report(error).reason
            raise _settings.SettingsError(cause) from error


@dataclass(frozen=True)
class Instance:
    kind: Kind
    function: Callable[..., Any]

    def handle(self, batch: list[Message]) -> list[Outcome]:
        if self.kind == "bulk_handler":
            return self._handle_bulk(batch)
        return [self._handle_one(message) for message in batch]

    async def handle_async(self, batch: list[Message], call: Running) -> list[Outcome]:
        """A `CancelledError` is an exception like any other, unless the call is over."""
        if self.kind == "bulk_handler":
            given = list(batch)
            try:
                return _checked_bulk(await self.function(given), given, batch)
            except BaseException as error:
                if call.is_over:
                    return []
                return _for_all(outcome_of_tasks(error), error, len(batch))
        outcomes: list[Outcome] = []
        # One after another, so that the pipeline's concurrency bounds the load downstream.
        for message in batch:
            try:
                outcomes.append(_checked(await self.function(message), Outcome, "an outcome"))
            except BaseException as error:
                if not call.is_over:
                    outcomes.append(outcome_of_tasks(error))
            if call.is_over:
                break
        return outcomes

    def decide(self, pressure: Pressure, batch: list[Message]) -> list[Decision]:
        try:
            return [_checked(self.function(pressure, message), Decision, "a decision") for message in batch]
        except (Exception, SystemExit) as error:
            raise CallFailed(report(error)) from error

    def _handle_one(self, message: Message) -> Outcome:
        try:
            outcome: Outcome = _checked(self.function(message), Outcome, "an outcome")
        except (Exception, SystemExit) as error:
            return outcome_of(error)
        return outcome

    def _handle_bulk(self, batch: list[Message]) -> list[Outcome]:
        given = list(batch)
        try:
            return _checked_bulk(self.function(given), given, batch)
        except (Exception, SystemExit) as error:
            return _for_all(outcome_of(error), error, len(batch))


def _checked_bulk(answers: Any, given: list[Message], batch: list[Message]) -> list[Outcome]:
    outcomes = [_checked(outcome, Outcome, "an outcome") for outcome in answers]
    # Outcomes are matched by place, so they would go to the wrong messages.
    if len(batch) > 1 and list(map(id, given)) != list(map(id, batch)):
        raise ValueError("the plugin changed the order of its batch; leave the list as it is given")
    if len(outcomes) != len(batch):
        raise ValueError(f"the plugin gave {len(outcomes)} outcomes for {len(batch)} messages")
    return outcomes


def _for_all(outcome: Outcome, error: BaseException, count: int) -> list[Outcome]:
    # Any other outcome for all would cost the innocent an attempt, or make them dead letters.
    if count > 1 and not isinstance(outcome, Unavailable):
        raise CallFailed(outcome if isinstance(outcome, Failure) else report(error)) from error
    return [outcome] * count


def _checked(answer: Any, wanted: Any, name: str) -> Any:
    if not isinstance(answer, wanted):
        raise TypeError(f"the plugin returned {type(answer).__name__}, which is not {name}")
    return answer
