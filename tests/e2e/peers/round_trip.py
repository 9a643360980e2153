"""`write FORMAT SOURCE ANSWERS` produces values of every type, and `check …` compares the answers."""

import json
import sys
import tempfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib import import_module, resources
from pathlib import Path
from uuid import UUID

from confluent import ARGS, BY_TOPIC, REGISTRY, key_of, produce, read, value_of
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from grpc_tools import protoc

ACTION, FORMAT, SOURCE, ANSWERS = ARGS
KEY_SCHEMA = json.dumps({"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]})
FIRST_KEY = 2**53 + 1


def referring(name, referred, schema, kind):
    subject = f"{SOURCE}.{name}"
    REGISTRY.register_schema(subject, Schema(json.dumps(referred), kind))
    return Schema(json.dumps(schema), kind, [SchemaReference(name, subject, 1)])


def avro():
    def logical(base, name, **more):
        return {"type": base, "logicalType": name, **more}

    def fixed(name, size, **more):
        return {"type": "fixed", "name": name, "size": size, **more}

    money = {"type": "record", "name": "shop.Money", "fields": [{"name": "cents", "type": "long"}]}
    wide = Decimal("12345678901234567890123456.123456789012")
    # Each field's type, and two values.
    fields = {
        "a_null": ("null", None, None),
        "a_boolean": ("boolean", True, False),
        "an_int": ("int", 2**31 - 1, -(2**31)),
        "a_long": ("long", 2**63 - 1, -(2**63)),
        "a_float": ("float", 0.10000000149011612, 3.4028234663852886e38),
        "a_double": ("double", 0.1 + 0.2, 5e-324),
        "large_double": ("double", 1.7976931348623157e308, float("-inf")),
        "some_bytes": ("bytes", bytes(range(256)), b""),
        "a_string": ("string", 'it\'s "🌊"\n\0', ""),
        "an_enum": ({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "PAID", "NEW"),
        "an_array": ({"type": "array", "items": "long"}, [2**53 + 1, -1], []),
        "a_map": ({"type": "map", "values": ["null", "shop.Money"]}, {"é": {"cents": 2**62}, "": None}, {}),
        "a_union": (["null", "int", "long", "double", "string"], 2**53 + 1, "7"),
        "a_fixed": (fixed("Three", 3), b"\0\xff\x80", b"abc"),
        "a_decimal": (logical("bytes", "decimal", precision=38, scale=12), wide, Decimal("-1E-12")),
        "fixed_decimal": (
            fixed("Amount", 8, logicalType="decimal", precision=18, scale=2),
            Decimal("9999999999999999.99"),
            Decimal("-0.10"),
        ),
        # Some of the logical types are given as their bytes or numbers.
        "big_decimal": (logical("bytes", "big-decimal"), b"\x04\x04\xce\x06", b"\x02\xff\x05"),
        "a_uuid": (logical("string", "uuid"), UUID(int=2**127 + 5), UUID(int=0)),
        "fixed_uuid": (fixed("Id", 16, logicalType="uuid"), bytes(range(16)), b"\xff" * 16),
        "a_duration": (fixed("Span", 12, logicalType="duration"), b"\1\0\0\0" * 3, b"\xff\xff\0\0" * 3),
        "a_date": (logical("int", "date"), date(9999, 12, 31), date(1, 1, 1)),
        "time_millis": (logical("int", "time-millis"), time(23, 59, 59, 999000), time(0)),
        "time_micros": (logical("long", "time-micros"), time(23, 59, 59, 999999), time(0, 0, 0, 1)),
        "at_millis": (
            logical("long", "timestamp-millis"),
            datetime(9999, 12, 31, 23, 59, 59, 999000, UTC),
            datetime(1969, 12, 31, 23, 59, 59, 1000, UTC),
        ),
        "at_micros": (
            logical("long", "timestamp-micros"),
            datetime(2026, 5, 1, 12, 0, 0, 123456, UTC),
            datetime(1900, 1, 1, tzinfo=UTC),
        ),
        "at_nanos": (logical("long", "timestamp-nanos"), 2**63 - 1, -1),
        "local_millis": (
            logical("long", "local-timestamp-millis"),
            datetime(2026, 5, 1, 12, 0, 0, 123000),
            datetime(1970, 1, 1),
        ),
        "local_micros": (
            logical("long", "local-timestamp-micros"),
            datetime(2026, 5, 1, 12, 0, 0, 123456),
            datetime(1970, 1, 1),
        ),
        "local_nanos": (logical("long", "local-timestamp-nanos"), 1_777_636_800_123_456_789, -(2**63)),
    }
    values = [{name: field[index] for name, field in fields.items()} for index in (1, 2)]
    values = [values[0] | {"parent": values[1] | {"parent": None}}, values[1] | {"parent": None}]
    types = [{"name": name, "type": field[0]} for name, field in fields.items()]
    types.append({"name": "parent", "type": ["null", "Everything"]})
    everything = {"type": "record", "name": "Everything", "namespace": "shop", "fields": types}
    serialize = AvroSerializer(REGISTRY, referring("shop.Money", money, everything, "AVRO"), conf=BY_TOPIC)
    return [(value, serialize, AvroDeserializer(REGISTRY, conf=BY_TOPIC), []) for value in values]


def protobuf():
    here, built = Path(__file__).parent, tempfile.mkdtemp(dir=".")
    includes = [f"-I{here}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    assert (
        protoc.main(["protoc", *includes, f"--python_out={built}", "common.proto", "everything.proto"]) == 0
    )
    sys.path.append(built)
    shop, money = import_module("everything_pb2"), import_module("common_pb2").Money

    full = shop.Everything(
        a_double=0.1 + 0.2,
        a_float=0.1,
        an_int32=-(2**31),
        an_int64=-(2**63),
        a_uint32=2**32 - 1,
        a_uint64=2**64 - 1,
        a_sint32=-1,
        a_sint64=2**53 + 1,
        a_fixed32=2**32 - 1,
        a_fixed64=2**64 - 1,
        an_sfixed32=-(2**31),
        an_sfixed64=2**63 - 1,
        a_bool=True,
        a_string='"🌊"',
        some_bytes=bytes(range(256)),
        state="PAID",
        maybe=0,
        longs=[2**53 + 1, -1],
        prices={"é": money(currency_code="EUR", units=-(2**62)), "": money()},
        names={2**63 - 1: "last"},
        flags={True: b"\xff", False: b""},
        cash=money(units=1),
        at={"seconds": 253402300799, "nanos": 999999999},
        took={"seconds": -1, "nanos": -1},
        anything={"null_value": 0},
        mask={"paths": ["a_double", "cash.currency_code"]},
        nothing={},
        wrapped_long={"value": 2**53 + 1},
        wrapped_ulong={"value": 0},
        wrapped_double={"value": float("inf")},
        wrapped_string={"value": ""},
        wrapped_bytes={"value": b"\0"},
        wrapped_bool={"value": False},
    )
    full.extra.update({"list": [1.5, "a", None, {"deep": True}]})
    full.items.extend([0.1, False])
    full.boxed.Pack(money(units=2**53 + 1))
    nested = shop.Outer.Inner(total=money(units=7))
    values = [
        (full, []),
        (shop.Everything(voucher=0), []),
        (nested, [("weir-protobuf-message", "shop.Outer.Inner")]),
    ]
    return [
        (
            value,
            ProtobufSerializer(type(value), REGISTRY, BY_TOPIC),
            ProtobufDeserializer(type(value), BY_TOPIC, REGISTRY),
            headers,
        )
        for value, headers in values
    ]


def json_schema():
    money = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}
    order = {"title": "Order", "type": "object", "properties": {"total": {"$ref": "money.json"}}}
    schema = referring("money.json", money, order, "JSON")
    value = {"total": {"cents": 2**63 - 1}, "share": 0.1 + 0.2}
    deserialize = JSONDeserializer(schema, schema_registry_client=REGISTRY, conf=BY_TOPIC)
    return [(value, JSONSerializer(schema, REGISTRY, conf=BY_TOPIC), deserialize, [])]


cases = {"avro": avro, "protobuf": protobuf, "json": json_schema}[FORMAT]()
if ACTION == "write":
    serialize_key, records = AvroSerializer(REGISTRY, KEY_SCHEMA, conf=BY_TOPIC), []
    for number, (value, serialize, _, headers) in enumerate(cases, FIRST_KEY):
        for topic in (ANSWERS, SOURCE):
            # This registers the schemas of both topics.
            key, payload = serialize_key({"id": number}, key_of(topic)), serialize(value, value_of(topic))
        task = ("do", "echo" if headers else "rewrite-json")
        records.append({"topic": SOURCE, "key": key, "value": payload, "headers": [task, *headers]})
    produce(records)
    print(len(records))
else:
    for message in read(ANSWERS, len(cases)):
        key = AvroDeserializer(REGISTRY, conf=BY_TOPIC)(message.key(), key_of(ANSWERS))
        value, serialize, deserialize, _ = cases[key["id"] - FIRST_KEY]
        sent = deserialize(serialize(value, value_of(SOURCE)), value_of(SOURCE))
        found = deserialize(message.value(), value_of(ANSWERS))
        assert found == sent, f"sent {sent}, and got {found}"
        assert not any(name.startswith("weir-") for name, _ in message.headers() or [])
