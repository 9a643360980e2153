"""Tells the operator about an exception: its message first, then its stack, innermost frame first."""

import re
import textwrap
import traceback
from pathlib import PurePath

from . import _clients, http, log
from ._outcome import CapabilityError, Outcome

# The host cuts a reason at 1,024 bytes and a line of the log at 900.
_MESSAGE_CHARS = 300
_LINE_CHARS = 800
_LOG_LINES = 8
_CAUSES = 5
# The component's folders are mounted as /0, /1 and so on, and the standard library as /python.
_MOUNT = re.compile(r"^/(\d+|python)/")
_DISPATCHER = str(PurePath(__file__).with_name("_plugin.py"))


def report(error: BaseException) -> str:
    """Logs the whole, and returns as much as fits a reason."""
    whole = _describe(error, _LINE_CHARS * _LOG_LINES // 2)[: _LINE_CHARS * _LOG_LINES]
    for line in textwrap.wrap(whole, _LINE_CHARS):
        log.error(line)
    return _describe(error, _MESSAGE_CHARS)[:_LINE_CHARS]


def capability_outcome(error: BaseException) -> Outcome | None:
    """The outcome of a capability's error, also one that a standard client has wrapped."""
    if isinstance(error, CapabilityError):
        return error.outcome()
    if isinstance(error, OSError) and isinstance(error.__cause__, http.Error):
        return error.__cause__.outcome()
    # One that is raised by hand for a 2xx must not become done.
    if (response := _clients.refusal(error)) and response.status >= 300:
        return response.outcome()
    return None


def _describe(error: BaseException, message_chars: int) -> str:
    parts: list[str] = []
    current: BaseException | None = error
    for _ in range(_CAUSES):
        if current is None:
            break
        response = _clients.refusal(current)
        message = f"{type(current).__name__}: {response.summary() if response else current}".removesuffix(
            ": "
        )
        if len(message) > message_chars:
            message = message[:message_chars] + "…"
        parts.append(f"caused by {message}" if parts else message)
        for frame, line in reversed(list(traceback.walk_tb(current.__traceback__))):
            code = frame.f_code
            if code.co_filename != _DISPATCHER:
                parts.append(f"at {code.co_qualname} ({_MOUNT.sub('', code.co_filename)}:{line})")
        current = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
    return " | ".join(parts)
