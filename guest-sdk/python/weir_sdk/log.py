"""The host's log. It drops lines past the pipeline's rate, and cuts long ones."""

from . import _host


def debug(text: object) -> None:
    _host.current.log("debug", str(text))


def info(text: object) -> None:
    _host.current.log("info", str(text))


def warn(text: object) -> None:
    _host.current.log("warn", str(text))


def error(text: object) -> None:
    _host.current.log("error", str(text))
