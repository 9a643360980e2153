"""The sample `validate`, in Python.

Rejects a JSON order that is malformed, with the cause. With `settings.publish`, a good one goes to that
topic under the same key, cleaned: unknown fields gone, names trimmed, the currency in capitals.
"""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from weir_sdk import Done, Message, Outcome, Publish, Reject, handler

# Money must not pass through a float.
DECODER = json.JSONDecoder(parse_float=Decimal)
ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass
class Settings:
    publish: str | None = None


@handler(settings=Settings)
def validate(settings: Settings, message: Message) -> Outcome:
    try:
        order = parse(message.text())
        if settings.publish is None:
            return Done()
        return Done(Publish(settings.publish, cleaned(order), key=message.key))
    except ValueError as error:
        return Reject(f"invalid order: {error}")


def parse(text: str) -> Any:
    if not text.lstrip().startswith("{"):
        raise ValueError("the payload is not a JSON object")
    order = DECODER.decode(text)
    field(order, "id", str)
    field(order, "customer", str)
    amount = order.get("amount")
    if type(amount) not in (int, Decimal) or amount <= 0:
        raise ValueError("amount must be a number above 0")
    currency = field(order, "currency", str)
    if not (len(currency) == 3 and currency.isascii() and currency.isalpha()):
        raise ValueError("currency must be 3 letters")
    for index, item in enumerate(field(order, "items", list)):
        field(item, "sku", str)
        if field(item, "quantity", int) <= 0:
            raise ValueError(f"items[{index}].quantity must be above 0")
    return order


def field(table: Any, name: str, kind: type) -> Any:
    if not isinstance(table, dict) or name not in table:
        raise ValueError(f"missing field `{name}`")
    if type(table[name]) is not kind:
        raise ValueError(f"invalid type of `{name}`")
    return table[name]


def cleaned(order: Any) -> str:
    items = [{"sku": item["sku"].strip(), "quantity": item["quantity"]} for item in order["items"]]
    # `json` cannot write a Decimal as a number, so the object is put together here.
    members = {
        "id": ENCODER.encode(order["id"].strip()),
        "customer": ENCODER.encode(order["customer"].strip()),
        "amount": str(order["amount"]),
        "currency": ENCODER.encode(order["currency"].upper()),
        "items": ENCODER.encode(items),
    }
    return "{" + ",".join(f'"{name}":{value}' for name, value in members.items()) + "}"
