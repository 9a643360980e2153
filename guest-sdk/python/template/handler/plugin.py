"""Accepts a well-formed order, and rejects any other with the cause."""

from dataclasses import dataclass
from decimal import Decimal

from weir_sdk import Done, Message, Outcome, Reject, handler, log, metrics


@dataclass
class Settings:
    """The pipeline's `settings` in weir.toml."""

    max_amount: Decimal = Decimal(10_000)


@handler(settings=Settings)
def handle(settings: Settings, message: Message) -> Outcome:
    try:
        order = message.json(parse_float=Decimal, parse_int=Decimal)
    except ValueError as error:
        return Reject(f"the payload is not JSON: {error}")
    match order:
        case {"id": str(), "amount": Decimal() as amount} if amount > 0:
            if amount > settings.max_amount:
                return Reject(f"the amount is above {settings.max_amount}")
            # The work goes here: `http`, `sql` and `kv` reach what weir.toml allows.
            # To use them, make this function `async def`, and await those of `weir_sdk.aio`.
            # The log is no place for what a message holds.
            log.info(f"accepted message {message.id}")
            metrics.add("orders")
            return Done()
        case _:
            return Reject("an order needs an id and an amount above 0")
