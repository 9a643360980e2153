"""`weir_sdk.sql`, to await. A call's statements run one at a time, in the order in which they are awaited."""

from .. import _host
from ..sql import Dialect, Error, ErrorKind, Other, Parameter, Row, granted_dialect

__all__ = [
    "Dialect",
    "Error",
    "ErrorKind",
    "Other",
    "Parameter",
    "Row",
    "execute",
    "granted_dialect",
    "query",
]


async def execute(statement: str, *params: Parameter) -> int:
    """Runs one statement, and returns how many rows it changed."""
    return await _host.current.execute_async(statement, params)


async def query(statement: str, *params: Parameter) -> list[Row]:
    """Runs one statement, and returns its rows."""
    return await _host.current.query_async(statement, params)
