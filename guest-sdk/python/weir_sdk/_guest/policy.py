"""The world `policy`."""

from datetime import timedelta

from wit_world.imports import pressure as wit
from wit_world.imports import types

from .._message import optional_bytes, to_bytes
from .._plugin import CallFailed
from .._pressure import Decision, Defer, Drop, Level, Pressure, Rewrite, Run, RunDegraded
from .common import CommonExports, CommonHost, encodable, load, message, trap

__all__ = ["Exports", "load"]


class Exports(CommonExports):
    host = CommonHost()

    def decide(self, raw: wit.Pressure, batch: list[types.Message]) -> list[wit.Decision]:
        pressure = Pressure(
            level=Level(raw.level().value),
            degraded=raw.mode() == wit.Mode.DEGRADED,
            lag=raw.lag(),
            oldest_age=timedelta(milliseconds=raw.oldest_age_ms()),
            breaker_open=raw.breaker() == wit.BreakerState.OPEN,
            now_ms=raw.now_ms(),
        )
        try:
            return list(map(_decision, self.instance.decide(pressure, list(map(message, batch)))))
        except CallFailed as failure:
            trap(failure)


def _decision(decision: Decision) -> wit.Decision:
    match decision:
        case Run():
            return wit.Decision_Run()
        case RunDegraded():
            return wit.Decision_RunDegraded()
        case Rewrite(payload):
            return wit.Decision_Rewrite(to_bytes(payload))
        case Defer(payload):
            return wit.Decision_Defer(optional_bytes(payload))
        case Drop(reason):
            return wit.Decision_Drop(encodable(reason))
