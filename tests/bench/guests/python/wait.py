"""Sleeps `settings.ms` for each message, as a call to a slow downstream would."""

import asyncio
from dataclasses import dataclass

from weir_sdk import Done, Message, Outcome, handler


@dataclass
class Settings:
    ms: int


@handler(settings=Settings)
async def wait(settings: Settings, _: Message) -> Outcome:
    await asyncio.sleep(settings.ms / 1000)
    return Done()
