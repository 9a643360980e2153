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
        order = DECODER.decode(message.text())
    except ValueError as error:
        return Reject(f"invalid order: {error}")
    if refusal := check(order):
        return refusal
    if settings.publish is None:
        return Done()
    try:
        return Done(Publish(settings.publish, cleaned(order), key=message.key))
    except UnicodeEncodeError as error:
        return Reject(f"invalid order: {error}")


def check(order: Any) -> Reject | None:
    """Dead letters are grouped by the line that rejects them, so each cause has its own."""
    if not isinstance(order, dict):
        return Reject("invalid order: the payload is not a JSON object")
    if refusal := check_fields(order, id=str, customer=str, currency=str, items=list):
        return refusal
    amount, currency = order.get("amount"), order["currency"]
    if not isinstance(amount, int | Decimal) or isinstance(amount, bool) or amount <= 0:
        return Reject("invalid order: amount must be a number above 0")
    if not (len(currency) == 3 and currency.isascii() and currency.isalpha()):
        return Reject("invalid order: currency must be 3 letters")
    for index, item in enumerate(order["items"]):
        if refusal := check_fields(item, sku=str, quantity=int):
            return refusal
        if item["quantity"] <= 0:
            return Reject(f"invalid order: items[{index}].quantity must be above 0")
    return None


def check_fields(table: Any, **kinds: type) -> Reject | None:
    for name, kind in kinds.items():
        if not isinstance(table, dict) or name not in table:
            return Reject(f"invalid order: missing field `{name}`")
        if type(table[name]) is not kind:
            return Reject(f"invalid order: invalid type of `{name}`")
    return None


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
