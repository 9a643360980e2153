from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest

from weir_sdk import Done, SettingsError, handler
from weir_sdk.testing import FakeHost, message


class Colour(Enum):
    RED = "red"


@dataclass
class Limits:
    rate: float
    burst: int = 1


@dataclass
class Settings:
    url: str
    fee: Decimal = Decimal(0)
    mode: Literal["fast", "safe"] = "safe"
    colour: Colour | None = None
    limits: dict[str, Limits] = field(default_factory=dict)
    flags: list[bool] = field(default_factory=list)

    def __post_init__(self):
        if not self.url:
            raise ValueError("url must not be empty")


def read(table, settings=Settings):
    seen = []

    @handler(settings=settings)
    def handle(settings, message):
        seen.append(settings)
        return Done()

    FakeHost().handle(handle, message(), settings=table)
    return seen[0]


def test_a_dataclass_is_filled_by_its_annotations_and_unknown_keys_are_left():
    table = {"url": "u", "fee": 0.1, "colour": "red", "limits": {"eu": {"rate": 2}}, "of_the_policy": 1}
    assert read(table) == Settings("u", Decimal("0.1"), "safe", Colour.RED, {"eu": Limits(2.0)})


@pytest.mark.parametrize(
    ("table", "refusal"),
    [
        ({}, "missing field `url`"),
        ({"url": 5}, "url: expected a string"),
        ({"url": ""}, "url must not be empty"),
        ({"url": "u", "fee": "secret"}, "fee: expected a number"),
        ({"url": "u", "fee": "NaN"}, "fee: expected a number"),
        ({"url": "u", "mode": "secret"}, "mode: expected one of 'fast', 'safe'"),
        ({"url": "u", "flags": [True, 1]}, "flags[1]: expected true or false"),
        ({"url": "u", "limits": {"eu": {}}}, "missing field `limits.eu.rate`"),
        (
            {"url": "u", "limits": {"eu": {"rate": 1, "burst": True}}},
            "limits.eu.burst: expected a whole number",
        ),
    ],
)
def test_a_refusal_names_the_key_and_not_the_value(table, refusal):
    with pytest.raises(SettingsError) as caught:
        read(table)
    assert str(caught.value) == refusal


def test_a_function_may_read_the_table_and_its_own_mistake_shows_its_place():
    assert read({"a": 1}, settings=lambda table: table["a"]) == 1
    with pytest.raises(SettingsError, match=r"KeyError: 'a' \| at .*test_settings.py:"):
        read({}, settings=lambda table: table["a"])


def test_a_type_that_cannot_be_read_fails_where_it_is_declared():
    @dataclass
    class Dated:
        day: date

    with pytest.raises(TypeError, match="a setting cannot be"):
        handler(settings=Dated)(lambda settings, message: Done())
