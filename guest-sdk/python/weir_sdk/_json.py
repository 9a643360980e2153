"""JSON whose numbers keep every digit, on the way in and on the way out."""

import json
from decimal import Decimal
from typing import Any, Self

# A float holds any number of up to 15 digits, and text of this length has no more.
_SURE_CHARS = 16


class LongFloat(float):
    """A number too long for a float. It counts as the nearest float, and is written as it came."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = str(text)
        return number

    def __repr__(self) -> str:
        return self._text


def loads(text: bytes | str, **options: Any) -> Any:
    # Without options the standard library reuses one decoder, and so does this.
    if options:
        if "cls" not in options:
            options.setdefault("parse_float", _float)
        return json.loads(text, **options)
    return _DECODER.decode(
        text if isinstance(text, str) else text.decode(json.detect_encoding(text), "surrogatepass")
    )


def dumps(value: Any) -> str:
    """As `json.dumps`, which refuses a `Decimal` and rounds a `LongFloat`."""
    match value:
        case Decimal() | LongFloat():
            if not Decimal(str(value)).is_finite():
                raise ValueError("JSON has no NaN or infinity")
            return str(value)
        case dict():
            return "{" + ", ".join(f"{_name(name)}: {dumps(item)}" for name, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(dumps, value)) + "]"
        case _:
            return _ENCODER.encode(value)


def _name(name: Any) -> str:
    if not isinstance(name, str | int | float | None):
        raise TypeError(f"a {type(name).__name__} cannot be a key in JSON")
    return _ENCODER.encode(name if isinstance(name, str) else _ENCODER.encode(name))


def _float(text: str) -> float:
    number = float(text)
    return number if len(text) <= _SURE_CHARS or repr(number) == text else LongFloat(text)


_DECODER = json.JSONDecoder(parse_float=_float)
_ENCODER = json.JSONEncoder(allow_nan=False)
