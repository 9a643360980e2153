"""One real use of each package that docs/python.md lists."""

from collections.abc import Callable
from datetime import datetime

import attrs
import fastjsonschema
import jinja2
import jwt
import marshmallow
import msgpack
import xmltodict
import yaml
from dateutil import parser, relativedelta
from google.protobuf import json_format, struct_pb2

SECRET = "a secret of at least thirty-two bytes"
TEMPLATE = jinja2.Environment(autoescape=True).from_string("{% for n in names %}{{ n | upper }};{% endfor %}")
VALIDATE = fastjsonschema.compile({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}})


@attrs.frozen
class Item:
    count: int = attrs.field(converter=int, validator=attrs.validators.gt(0))


class Order(marshmallow.Schema):
    email = marshmallow.fields.Email(required=True)
    at = marshmallow.fields.DateTime()


def next_month() -> datetime:
    return parser.parse("31 Jan 2024 10:00 +0100") + relativedelta.relativedelta(months=1)


def schema_error() -> str:
    try:
        VALIDATE({"n": 0})
    except fastjsonschema.JsonSchemaValueException as error:
        return str(error.message)
    return "valid"


def protobuf_round_trip() -> object:
    encoded = json_format.ParseDict({"id": "o-1"}, struct_pb2.Struct()).SerializeToString()
    return encoded.hex(), json_format.MessageToDict(struct_pb2.Struct.FromString(encoded))


PROBES: dict[str, Callable[[], object]] = {
    "attrs": lambda: attrs.asdict(attrs.evolve(Item("2"), count="3")),
    "dateutil": next_month,
    "fastjsonschema": schema_error,
    "jinja2": lambda: TEMPLATE.render(names=["a", "<b>"]),
    "jwt": lambda: jwt.decode(jwt.encode({"sub": "ann"}, SECRET), SECRET, algorithms=["HS256"]),
    "marshmallow": lambda: Order().validate({"email": "ann", "at": "2024-02-29T10:00:00"}),
    "msgpack": lambda: (msgpack.packb({"a": 1}).hex(), msgpack.unpackb(b"\x92\x01\xa1b")),
    "protobuf": protobuf_round_trip,
    "xmltodict": lambda: xmltodict.parse('<order id="1"><item>tea</item></order>'),
    "yaml": lambda: yaml.safe_dump(yaml.safe_load("a: [1, yes]"), default_flow_style=True).strip(),
}
