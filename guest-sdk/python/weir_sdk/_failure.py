"""Tells the operator about an exception: its message first, then its stack, innermost frame first."""

import re
import traceback
from pathlib import PurePath

from . import _clients
from ._outcome import CapabilityError, Outcome, Reject, Retry, Unavailable, is_sdk, place

# The host cuts a reason at 1,024 bytes, and that of a trap at 900.
_MESSAGE_CHARS = 300
_REASON_CHARS = 800
_CAUSES = 5
# The component's folders are mounted as /0, /1 and so on, and the standard library as /python.
_MOUNT = re.compile(r"^/(\d+|python)/")
_DISPATCHER = str(PurePath(__file__).with_name("_plugin.py"))


def report(error: BaseException) -> Retry:
    """Logs nothing, since an exception may quote the message."""
    outcome = Retry(_describe(error)[:_REASON_CHARS])
    outcome._origin = origin(error)
    return outcome


def origin(error: BaseException) -> str:
    return f"{type(error).__name__}@{_place(error)}"


def outcome_of(error: BaseException) -> Outcome:
    return _capability_outcome(error) or report(error)


def outcome_of_tasks(error: BaseException) -> Outcome:
    """A `TaskGroup` raises its tasks' exceptions as a group. The one that costs the message least counts."""
    if not isinstance(error, BaseExceptionGroup):
        return outcome_of(error)
    outcomes = map(outcome_of_tasks, error.exceptions)
    return min(
        outcomes, key=lambda outcome: (not isinstance(outcome, Unavailable), isinstance(outcome, Reject))
    )


def _capability_outcome(error: BaseException) -> Outcome | None:
    """The outcome of a capability's error, also one that a standard client has wrapped."""
    if isinstance(error, CapabilityError):
        return error.outcome()
    if cause := _clients.wrapped(error):
        return cause.outcome()
    # One that is raised by hand for a 2xx must not become done.
    if (response := _clients.refusal(error)) and response.status >= 300:
        return response.outcome()
    return None


def _place(error: BaseException) -> str:
    """The innermost line of the plugin's own code, which is all that lies in the folder of its outermost."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_sdk(frame)]
    if not frames:
        return ""
    folder = frames[0][0].f_code.co_filename.rpartition("/")[0] + "/"
    own = [(frame, line) for frame, line in frames if frame.f_code.co_filename.startswith(folder)]
    return place(*(own or frames)[-1])


def _describe(error: BaseException) -> str:
    parts: list[str] = []
    current: BaseException | None = error
    for _ in range(_CAUSES):
        if current is None:
            break
        response = _clients.refusal(current)
        message = f"{type(current).__name__}: {response.summary() if response else current}".removesuffix(
            ": "
        )
        if len(message) > _MESSAGE_CHARS:
            message = message[:_MESSAGE_CHARS] + "…"
        parts.append(f"caused by {message}" if parts else message)
        for frame, line in reversed(list(traceback.walk_tb(current.__traceback__))):
            code = frame.f_code
            if code.co_filename != _DISPATCHER:
                parts.append(f"at {code.co_qualname} ({_MOUNT.sub('', code.co_filename)}:{line})")
        current = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
    return " | ".join(parts)
