"""`weir_sdk.sql`, to await."""

from .. import _host
from .._message import Message
from ..sql import Dialect, Error, ErrorKind, Other, Parameter, Row, granted_dialect

__all__ = [
    "Dialect",
    "Error",
    "ErrorKind",
    "Other",
    "Parameter",
    "Row",
    "Transaction",
    "granted_dialect",
    "transaction",
]


class Transaction:
    """That of one message's call, also in a coroutine that another call takes from a queue and runs.

    Its statements run one at a time, in the order in which they are awaited.
    """

    __slots__ = ("_message",)

    def __init__(self, message: Message) -> None:
        if not isinstance(message, Message):
            raise TypeError(f"expected the handler's message, got {type(message).__name__}")
        self._message = message

    async def execute(self, statement: str, *params: Parameter) -> int:
        """Runs one statement, and returns how many rows it changed."""
        return await _host.current.execute_async(self._message, statement, params)

    async def query(self, statement: str, *params: Parameter) -> list[Row]:
        """Runs one statement, and returns its rows."""
        return await _host.current.query_async(self._message, statement, params)


def transaction(message: Message) -> Transaction:
    """Where an async handler runs a message's statements."""
    return Transaction(message)
