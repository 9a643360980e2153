"""Steps the loop in a test, on a clock that jumps to the next timer."""

import asyncio
from datetime import timedelta
from typing import Any

from .._message import Message
from .._outcome import Outcome, Retry
from .._plugin import CallFailed, Instance
from .loop import Loop
from .requests import Timer

# What a wait of nothing takes, so that time passes for code that polls.
_TICK = 0.001


class Simulation:
    def __init__(self) -> None:
        self._now = 0.0
        self.loop = Loop(lambda: self._now, lambda _call: None)  # type: ignore[abstract]

    def run(
        self, instance: Instance, batches: list[list[Message]], timeout: timedelta
    ) -> list[list[Outcome]]:
        """Makes a call of each batch, all at once."""
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("in an async test, await the handler yourself, `with FakeHost():`")
        deadline = self._now + timeout.total_seconds()
        results: dict[int, list[Outcome] | CallFailed] = {}
        timers: list[Timer] = []
        output = self.loop.step([], [], instance, enumerate(batches))
        while True:
            results |= output.ended
            timers += (request for request in output.requests.values() if isinstance(request, Timer))
            timers = [timer for timer in timers if timer.id is not None]
            at = min(map(Timer.when, timers), default=deadline)
            if len(results) == len(batches) or max(at, self._now) >= deadline:
                break
            self._now = at if at > self._now else self._now + _TICK
            due: list[tuple[int, Any]] = [
                (t.id, None) for t in timers if t.id is not None and t.at <= self._now
            ]
            output = self.loop.step([], due, instance, [])
        self.loop.step([id for id in range(len(batches)) if id not in results], [], instance, [])
        outcomes: list[list[Outcome]] = []
        for id, batch in enumerate(batches):
            result = results.get(id, [Retry("the call timed out")] * len(batch))
            if isinstance(result, CallFailed):
                raise result
            outcomes.append(result)
        return outcomes


# One for all tests, since a lock at the top of a module stays with the first loop that waits for it.
SIMULATION = Simulation()
