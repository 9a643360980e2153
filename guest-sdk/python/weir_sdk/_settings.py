"""Reads settings into a dataclass. A refusal names the key, and never the value, which may be a secret."""

import dataclasses
import typing
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union

Reader = Callable[[Any, str], Any]
"""Takes a JSON value and its key."""


class SettingsError(ValueError):
    """The plugin refuses its settings."""


_PLAIN: dict[Any, tuple[str, tuple[type, ...]]] = {
    str: ("a string", (str,)),
    bool: ("true or false", (bool,)),
    int: ("a whole number", (int,)),
    float: ("a number", (int, float)),
    list: ("a list", (list,)),
    dict: ("a table", (dict,)),
}


def parser(settings: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
    """A dataclass is filled and checked by its annotations. Anything else is called with the table."""
    if not (isinstance(settings, type) and dataclasses.is_dataclass(settings)):
        return settings
    read = _reader(settings)
    return lambda table: read(table, "")


def _reader(kind: Any) -> Reader:
    """Made while the plugin is built, so that a type which cannot be read fails the build."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value, _: value
    if kind in _PLAIN:
        return lambda value, key: _plain(kind, value, key)
    if kind is Decimal:
        return _decimal
    if origin is list:
        item = _reader(inner[0])
        return lambda value, key: [item(v, f"{key}[{at}]") for at, v in enumerate(_plain(list, value, key))]
    if origin is dict and inner[0] is str:
        item = _reader(inner[1])
        return lambda value, key: {k: item(v, f"{key}.{k}") for k, v in _plain(dict, value, key).items()}
    if origin in (Union, UnionType) and len(inner) == 2 and NoneType in inner:
        present = _reader(inner[inner[0] is NoneType])
        return lambda value, key: None if value is None else present(value, key)
    if origin is Literal:
        return _choice({choice: choice for choice in inner})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _choice({member.value: member for member in kind})
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _table(kind)
    raise TypeError(f"a setting cannot be a {kind!r}; give `settings=` a function that reads the table")


def _plain(kind: type, value: Any, key: str) -> Any:
    wanted, accepted = _PLAIN[kind]
    if type(value) not in accepted:
        raise SettingsError(f"{key}: expected {wanted}")
    return kind(value)


def _decimal(value: Any, key: str) -> Decimal:
    try:
        if (number := Decimal(str(value))).is_finite():
            return number
    except ArithmeticError:
        pass
    raise SettingsError(f"{key}: expected a number")


def _choice(choices: dict[Any, Any]) -> Reader:
    def read(value: Any, key: str) -> Any:
        for written, meant in choices.items():
            if value == written:
                return meant
        raise SettingsError(f"{key}: expected one of {', '.join(map(repr, choices))}")

    return read


def _table(kind: type) -> Reader:
    hints = typing.get_type_hints(kind)
    fields = [(field, _reader(hints[field.name])) for field in dataclasses.fields(kind) if field.init]

    # Unknown keys are left alone, since a pipeline's plugins share one table.
    def read(value: Any, key: str) -> Any:
        table, values = _plain(dict, value, key), {}
        for field, read_field in fields:
            path = f"{key}.{field.name}" if key else field.name
            if field.name in table:
                values[field.name] = read_field(table[field.name], path)
            elif field.default is field.default_factory is dataclasses.MISSING:
                raise SettingsError(f"missing field `{path}`")
        return kind(**values)

    return read
