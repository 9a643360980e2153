"""What handlers and policies share."""

import importlib
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import ClassVar, NoReturn

from componentize_py_types import Err
from wit_world.imports import log as wit_log
from wit_world.imports import metrics as wit_metrics
from wit_world.imports import types as wit

from .. import _clients, _host, _json
from .._message import Header, Message, Priority
from .._outcome import Failure
from .._plugin import CallFailed, Instance, Plugin
from .._settings import SettingsError

# A component has no files, and the standard library imports these only when it first needs them.
_LATE_IMPORTS = (
    *("_strptime", "_colorize", "ast", "unicodedata"),
    *(f"encodings.{name}" for name in ("ascii", "cp1252", "idna", "latin_1", "unicode_escape", "utf_8_sig")),
    *(f"encodings.utf_{bits}{order}" for bits in (16, 32) for order in ("", "_be", "_le")),
)
_LEVELS = {level.name.lower(): level for level in wit_log.Level}
_PRIORITIES = tuple(Priority)


class CommonHost(_host.Host):
    absence = "is not offered to a policy"

    def log(self, level: _host.LogLevel, text: str) -> None:
        wit_log.write(_LEVELS[level], encodable(text))

    def add(self, name: str, amount: float, labels: Mapping[str, str]) -> None:
        wit_metrics.add(name, amount, _labels(labels))

    def observe(self, name: str, value: float, labels: Mapping[str, str]) -> None:
        wit_metrics.observe(name, value, _labels(labels))


class CommonExports:
    plugin: Plugin
    host: _host.Host
    # On the class, since the bindings make an object of it for each export.
    instance: ClassVar[Instance]

    def init(self, settings: str) -> None:
        _host.current = self.host
        try:
            CommonExports.instance = self.plugin.start(_json.loads(settings))
        except SettingsError as error:
            raise Err(encodable(error)) from None


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level: _host.LogLevel = "debug"
        if record.levelno >= logging.ERROR:
            level = "error"
        elif record.levelno >= logging.WARNING:
            level = "warn"
        elif record.levelno >= logging.INFO:
            level = "info"
        _host.current.log(level, self.format(record))


def load(name: str, clients: Sequence[str]) -> Plugin:
    """Runs while the component is built, or in the `init` of a quick build."""
    import_clients(clients)
    module = importlib.import_module(name)
    import_late()
    logging.basicConfig(handlers=[_LogHandler()], format="%(name)s: %(message)s", force=True)
    return Plugin.within(module)


def import_clients(clients: Sequence[str]) -> None:
    """These are patched before the plugin is imported."""
    for client in clients:
        if client == "jwt":
            _import_pyjwt()
        importlib.import_module(client)
        _patch_clients()


def import_late() -> None:
    for late in _LATE_IMPORTS:
        importlib.import_module(late)
    _patch_clients()


def _import_pyjwt() -> None:
    """It imports `ssl` for an annotation. No other module may see the stand-in, or it would try TLS."""
    importlib.import_module("urllib.request")
    sys.modules["ssl"] = stand_in = ModuleType("ssl")
    vars(stand_in)["SSLContext"] = type("SSLContext", (), {})
    try:
        importlib.import_module("jwt")
    finally:
        del sys.modules["ssl"]


def _patch_clients() -> None:
    for owner, name, value in _clients.patches():
        setattr(owner, name, value)


def trap(failure: CallFailed) -> NoReturn:
    """The host takes the last line that was logged as an error for the trap's reason, and does not log it."""
    _host.current.log("error", reason(failure.outcome))
    os.abort()


def reason(outcome: Failure) -> str:
    """With its origin, which the host takes off again."""
    return encodable(f"{outcome.reason}\x1f{outcome._origin}" if outcome._origin else outcome.reason)


def encodable(text: object) -> str:
    """A lone surrogate, which JSON can hold, would trap the call."""
    return str(text).encode(errors="backslashreplace").decode()


def message(raw: wit.Message) -> Message:
    position = raw.position
    return Message(
        raw.id.high << 64 | raw.id.low,
        raw.topic,
        None if position is None else position.partition,
        None if position is None else position.offset,
        raw.timestamp_ms,
        raw.key,
        raw.payload,
        headers(raw.headers),
        raw.attempt,
        _PRIORITIES[raw.priority.value],
    )


def headers(raw: list[wit.Header]) -> list[Header]:
    return [(header.name, header.value) for header in raw]


def _labels(labels: Mapping[str, str]) -> list[wit_metrics.Label]:
    return [wit_metrics.Label(name, encodable(value)) for name, value in labels.items()]
