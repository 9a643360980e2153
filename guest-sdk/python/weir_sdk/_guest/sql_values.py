"""Python's values to and from the WIT's."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from wit_world.imports import sql as wit

from .._json import LongFloat, dumps
from .._message import EPOCH
from ..sql import Other, Parameter

_MICROSECOND = timedelta(microseconds=1)


def lower(value: Parameter) -> wit.Value:
    match value:
        case None:
            return wit.Value_Null()
        case bool():
            return wit.Value_Boolean(value)
        case int() if -(1 << 63) <= value < 1 << 63:
            return wit.Value_Integer(value)
        case int() | Decimal() | LongFloat():
            return wit.Value_Decimal(str(value))
        case float():
            return wit.Value_Float(value)
        case str():
            # A lone surrogate raises here, and would trap in the bindings.
            return wit.Value_Text(value.encode().decode())
        case bytes():
            return wit.Value_Bytes(value)
        case datetime():
            moment = value.replace(tzinfo=UTC) if value.utcoffset() is None else value
            return wit.Value_Timestamp((moment - EPOCH) // _MICROSECOND)
        case UUID():
            return wit.Value_Uuid(str(value))
        case dict():
            return wit.Value_Json(dumps(value))
        case Other(type_name, data):
            return wit.Value_Other(wit.OtherValue(type_name, data))
    raise TypeError(f"a {type(value).__name__} cannot be a parameter; pass it as text")


def lift(value: wit.Value) -> Parameter:
    match value:
        case wit.Value_Null():
            return None
        case wit.Value_Decimal(text):
            return Decimal(text)
        case wit.Value_Timestamp(micros):
            return EPOCH + micros * _MICROSECOND
        case wit.Value_Uuid(text):
            return UUID(text)
        case wit.Value_Other(other):
            return Other(other.type_name, other.data)
        case _:
            return value.value
