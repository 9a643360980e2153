"""Runs the probe that a message names, and rejects the message with the probe's result."""

from probes import PROBES

from weir_sdk import Message, Outcome, Reject, handler

EDITION = "first"


@handler
def handle(message: Message) -> Outcome:
    name = message.text()
    if name == "throw":
        raise ValueError(EDITION)
    return Reject(f"{PROBES[name]()}.")
