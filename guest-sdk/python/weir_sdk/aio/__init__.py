"""`http`, `sql` and `kv` for an async handler: the same functions, to await.

from weir_sdk.aio import http

stock, price = await asyncio.gather(http.get(stock_url), http.get(price_url))
"""

from . import http, kv, sql

__all__ = ["http", "kv", "sql"]
