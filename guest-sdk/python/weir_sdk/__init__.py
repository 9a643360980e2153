"""Write Weir handlers and policies in Python.

    from weir_sdk import Done, Message, Outcome, Reject, handler

    @handler
    def handle(message: Message) -> Outcome:
        return Done() if message.payload else Reject("the payload is empty")

An instance serves many calls, one at a time, and may be replaced between any two.
"""

from . import http, kv, log, metrics, sql
from ._message import Header, Message, Priority, Publish
from ._outcome import CapabilityError, Done, Outcome, Reject, Retry, Unavailable
from ._plugin import bulk_handler, handler, policy
from ._pressure import Decision, Defer, Drop, Level, Pressure, Rewrite, Run, RunDegraded
from ._settings import SettingsError

__all__ = [
    "CapabilityError",
    "Decision",
    "Defer",
    "Done",
    "Drop",
    "Header",
    "Level",
    "Message",
    "Outcome",
    "Pressure",
    "Priority",
    "Publish",
    "Reject",
    "Retry",
    "Rewrite",
    "Run",
    "RunDegraded",
    "SettingsError",
    "Unavailable",
    "bulk_handler",
    "handler",
    "http",
    "kv",
    "log",
    "metrics",
    "policy",
    "sql",
]
