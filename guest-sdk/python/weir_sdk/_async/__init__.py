"""Runs many calls of an async handler on one `asyncio` loop. A plain handler's component has none of this."""
