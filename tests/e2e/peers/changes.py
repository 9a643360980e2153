"""`TOPIC FIRST COUNT VERSION`: changes of one table in Debezium's envelope, in Avro.

Change N is for row N % 20, and has N as its `lsn`. Every tenth is sent twice, and every seventh is a delete,
which a tombstone follows. Version 2 has one more column.
"""

import json
from decimal import Decimal

from confluent import ARGS, BY_TOPIC, REGISTRY, key_of, produce, value_of
from confluent_kafka.schema_registry.avro import AvroSerializer

TOPIC, (FIRST, COUNT, VERSION) = ARGS[0], map(int, ARGS[1:])
NAMESPACE = TOPIC.replace("-", "_")


def record(name, fields, namespace=NAMESPACE):
    return {"type": "record", "name": name, "namespace": namespace, "fields": fields, "connect.name": name}


def optional(name, kind):
    return {"name": name, "type": ["null", kind], "default": None}


price = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2, "connect.version": 1}
row_id = {"name": "id", "type": {"type": "int", "connect.default": 0}, "default": 0}
columns = [row_id, {"name": "price", "type": price, "default": "\0"}, optional("note", "string")][
    : 1 + VERSION
]
source = record(
    "Source", [{"name": "table", "type": "string"}, optional("lsn", "long")], "io.debezium.connector"
)
envelope = [
    optional("before", record("Value", columns)),
    optional("after", "Value"),
    {"name": "source", "type": source},
    {"name": "op", "type": "string"},
]
serialize_key = AvroSerializer(REGISTRY, json.dumps(record("Key", [row_id])), conf=BY_TOPIC)
serialize = AvroSerializer(REGISTRY, json.dumps(record("Envelope", envelope)), conf=BY_TOPIC)

records = []
for lsn in range(FIRST, FIRST + COUNT):
    row = {"id": lsn % 20, "price": Decimal(lsn).scaleb(-2)} | ({"note": "new"} if VERSION > 1 else {})
    change = {"before": row, "op": "d"} if lsn % 7 == 6 else {"after": row, "op": "u"}
    change["source"] = {"table": TOPIC.rsplit(".")[-1], "lsn": lsn}
    tombstone = {"topic": TOPIC, "key": serialize_key({"id": row["id"]}, key_of(TOPIC)), "value": None}
    records += [tombstone | {"value": serialize(change, value_of(TOPIC))}] * (2 if lsn % 10 == 9 else 1)
    records += [tombstone] * (change["op"] == "d")
produce(records)
