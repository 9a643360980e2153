"""The world `stepped-handler`, for an async handler."""

import gc
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any

from componentize_py_types import Err
from wit_world.exports import stepped as wit
from wit_world.imports import calls, types

from .. import http, kv, sql
from .._async.loop import Loop
from .._async.requests import Request, Timer
from .._message import Message
from .._outcome import CapabilityError
from .._plugin import CallFailed, Plugin
from . import common, handler, packed, values

__all__ = ["Exports", "Stepped", "load"]

_LONGEST_SLEEP = 365 * 86_400.0

_loop = Loop(time.monotonic, calls.enter)  # type: ignore[abstract]


class SteppedHost(handler.HandlerHost):
    def before_blocking(self, *, is_sql: bool) -> None:
        _loop.check_call(is_sql=is_sql)

    async def send_async(self, request: http.Request) -> http.Response:
        answer = await _loop.request(wit.Operation_HttpSend(values.request(request)))
        return values.response(_value(http.Error, answer))

    async def execute_async(self, message: Message, statement: str, params: Sequence[sql.Parameter]) -> int:
        operation = wit.Operation_SqlExecute(wit.Statement(*values.statement(statement, params)))
        changed: int = _value(sql.Error, await _loop.request(operation, message))
        return changed

    async def query_async(
        self, message: Message, statement: str, params: Sequence[sql.Parameter]
    ) -> list[sql.Row]:
        operation = wit.Operation_SqlQuery(wit.Statement(*values.statement(statement, params)))
        return values.rows(_value(sql.Error, await _loop.request(operation, message)))

    async def get_async(self, key: str) -> bytes | None:
        value: bytes | None = _value(kv.Error, await _loop.request(wit.Operation_KvGet(values.text(key))))
        return value

    async def set_async(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        entry = wit.KvEntry(values.text(key), value, values.millis(ttl, 64))
        _value(kv.Error, await _loop.request(wit.Operation_KvSet(entry)))

    async def delete_async(self, key: str) -> None:
        _value(kv.Error, await _loop.request(wit.Operation_KvDelete(values.text(key))))


class Exports(handler.Exports):
    host = SteppedHost()


class Stepped:
    def is_async(self) -> bool:
        return True

    def step(self, input: wit.Input) -> wit.Output:
        messages = iter(packed.unpack(input.messages))
        output = _loop.step(
            input.cancelled,
            [(completion.request, completion.answer) for completion in input.completions],
            Exports.instance,
            [(call.id, list(islice(messages, call.messages))) for call in input.calls],
        )
        outcomes: list[types.Outcome] = []
        for id, result in output.ended.items():
            if isinstance(result, CallFailed):
                calls.enter(id)
                common.trap(result)
            outcomes += map(values.outcome, result)
        # The host starts its timers only now.
        now = time.monotonic()
        requests = [
            wit.Request(id, request.scope.call.id, _operation(request, now))
            for id, request in output.requests.items()
        ]
        return wit.Output(output.abandoned, requests, list(output.ended), outcomes)


def load(module: str, clients: Sequence[str]) -> Plugin:
    plugin = common.load(module, clients)
    # Otherwise a full collection would stop all calls to walk every module, and copy the pages that it marks.
    gc.freeze()
    return plugin


def _operation(request: Request, now: float) -> Any:
    if isinstance(request, Timer):
        left = request.at - now
        return wit.Operation_Sleep(int(min(left, _LONGEST_SLEEP) * 1e9) if left > 0 else 0)
    return request.operation


def _value(error: Callable[[Any, str], CapabilityError], answer: Any) -> Any:
    if isinstance(answer.value, Err):
        raise values.error(error, answer.value)
    return answer.value.value
