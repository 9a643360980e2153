"""Write Weir handlers and policies in Python.

    from weir_sdk import Done, Message, Outcome, Reject, handler

    @handler
    def handle(message: Message) -> Outcome:
        return Done() if message.payload else Reject("the payload is empty")

A handler that waits should be `async def`, and await the functions of `weir_sdk.aio`. Then one instance runs
many calls at once. Any instance may be replaced between two calls.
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
