"""The seam between the capabilities and what serves them: Weir in a component, a fake in a test."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, NoReturn

if TYPE_CHECKING:
    from ._message import Message
    from .http import Request, Response
    from .sql import Dialect, Parameter, Row

LogLevel = Literal["debug", "info", "warn", "error"]


class Host:
    """Offers nothing. Each kind of host overrides what it has."""

    absence = "can be used only while Weir calls the plugin, or in a test `with FakeHost():`"

    def log(self, level: LogLevel, text: str) -> None:
        print(f"{level}: {text}")

    def add(self, name: str, amount: float, labels: Mapping[str, str]) -> None:
        self._lacks("metrics")

    def observe(self, name: str, value: float, labels: Mapping[str, str]) -> None:
        self._lacks("metrics")

    def send(self, request: "Request") -> "Response":
        self._lacks("http")

    def dialect(self) -> "Dialect | None":
        self._lacks("sql")

    def execute(self, statement: str, params: "Sequence[Parameter]") -> int:
        self._lacks("sql")

    def query(self, statement: str, params: "Sequence[Parameter]") -> "list[Row]":
        self._lacks("sql")

    def get(self, key: str) -> bytes | None:
        self._lacks("kv")

    def set(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        self._lacks("kv")

    def delete(self, key: str) -> None:
        self._lacks("kv")

    async def send_async(self, request: "Request") -> "Response":
        self._lacks("http")

    async def execute_async(self, message: "Message", statement: str, params: "Sequence[Parameter]") -> int:
        self._lacks("sql")

    async def query_async(
        self, message: "Message", statement: str, params: "Sequence[Parameter]"
    ) -> "list[Row]":
        self._lacks("sql")

    async def get_async(self, key: str) -> bytes | None:
        self._lacks("kv")

    async def set_async(self, key: str, value: bytes, ttl: timedelta | None) -> None:
        self._lacks("kv")

    async def delete_async(self, key: str) -> None:
        self._lacks("kv")

    def _lacks(self, capability: str) -> NoReturn:
        raise RuntimeError(f"{capability} {self.absence}")


current = Host()
