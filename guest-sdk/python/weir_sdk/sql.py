"""The database in the pipeline's `allow.sql`.

With a grant for writing, a call's statements run in the host's transaction, which commits on `Done`
and so takes effect once for each message id.

    sql.execute("UPDATE accounts SET balance = balance + $1 WHERE id = $2", amount, account)
"""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

from . import _host
from ._message import to_bytes
from ._outcome import CapabilityError, Outcome, Reject, Retry, Unavailable

Dialect = Literal["postgres", "mysql"]
ErrorKind = Literal["denied", "unavailable", "conflict", "data", "limit", "other"]


@dataclass(frozen=True, slots=True)
class Other:
    """A value of a type that has no Python counterpart here. It can be sent back as a parameter."""

    type_name: str
    data: bytes
    """On PostgreSQL the type's binary form, on MySQL its text."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", to_bytes(self.data))


Parameter = None | bool | int | float | Decimal | str | bytes | datetime | UUID | dict[str, Any] | Other
"""A datetime without a zone is UTC, and a dict is JSON. The server converts text to any type."""
Row = dict[str, Any]
"""By column name. JSON comes as text, and a datetime in UTC."""


class Error(CapabilityError):
    def __init__(self, kind: ErrorKind, cause: str) -> None:
        super().__init__(cause)
        self.kind = kind

    def outcome(self) -> Outcome:
        """Refused data is reject. A missing grant, server, table or column, or a conflict, is unavailable."""
        match self.kind:
            case "data":
                return Reject(str(self))
            case "denied" | "unavailable" | "conflict":
                return Unavailable(str(self))
            case _:
                return Retry(str(self))


def granted_dialect() -> Dialect | None:
    """Parameters are `$1`, `$2` and so on for PostgreSQL, and `?` for MySQL. None without a grant."""
    return _host.current.dialect()


def execute(statement: str, *params: Parameter) -> int:
    """Runs one statement, and returns how many rows it changed."""
    return _host.current.execute(statement, params)


def query(statement: str, *params: Parameter) -> list[Row]:
    """Runs one statement, and returns its rows."""
    return _host.current.query(statement, params)
