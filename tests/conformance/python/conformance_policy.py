"""Decides what each message's header `do` names."""

import json
from dataclasses import dataclass
from datetime import timedelta

from weir_sdk import Decision, Defer, Drop, Message, Pressure, Rewrite, Run, RunDegraded, policy

MILLISECOND = timedelta(milliseconds=1)


@dataclass
class Settings:
    reason: str


@policy(settings=Settings)
def decide(settings: Settings, pressure: Pressure, message: Message) -> Decision:
    match message.header("do"):
        case b"degrade":
            return RunDegraded()
        case b"rewrite":
            figures = {
                "level": pressure.level.name.lower(),
                "degraded": pressure.degraded,
                "lag": pressure.lag,
                "oldest_age_ms": pressure.oldest_age // MILLISECOND,
                "breaker_open": pressure.breaker_open,
                "lateness_ms": pressure.lateness(message) // MILLISECOND,
            }
            return Rewrite(json.dumps(figures))
        case b"defer":
            return Defer(message.payload)
        case b"drop":
            return Drop(settings.reason)
        case b"throw":
            raise RuntimeError(message.text())
        case _:
            return Run()
