"""Does what each message's header `do` names, and awaits its I/O."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import timedelta

import conformance
import httpx
from conformance import INSERT, TYPED, Settings

from weir_sdk import Done, Message, Outcome, Publish, Retry, bulk_handler
from weir_sdk.aio import http, kv, sql

client = httpx.AsyncClient(timeout=20, follow_redirects=True)
counts = Counter[str]()
turn = asyncio.Lock()
queued: list[Callable[[], Awaitable[None]]] = []


@bulk_handler(settings=Settings)
async def handle(settings: Settings, batch: list[Message]) -> list[Outcome]:
    return [await act(settings, message, len(batch)) for message in batch]


async def act(settings: Settings, message: Message, batch: int) -> Outcome:
    def answer(value: object) -> Outcome:
        return Done(Publish(settings.answers, json.dumps(value), key=message.key))

    async def post(body: str) -> str:
        return (await http.post(settings.url, body=body)).text()

    transaction = sql.transaction(message)
    headers = {"idempotency-key": str(message.id)}
    match (message.header("do") or b"post").decode():
        case "post":
            return (await http.post(settings.url, headers=headers, body=message.payload)).outcome()
        case "standard-client":
            reply = await client.post(settings.url, content=message.payload, headers=headers)
            return answer([reply.status_code, reply.headers.get("X-Answer"), reply.text])
        case "client-or-throw":
            (await client.post(settings.url, content=message.payload)).raise_for_status()
            return Done()
        case "get-manually":
            return answer((await client.get(settings.url, follow_redirects=False)).status_code)
        case "post-then-retry":
            await http.post(settings.url, body=message.payload)
            return Retry("my own choice")
        case "post-then-throw":
            await http.post(settings.url, body=message.payload)
            return conformance.explode("after the request")
        case "json":
            return answer([message.json(), (await http.post(settings.url, json=message.json())).json()])
        case "sql-json":
            return answer(await transaction.execute("INSERT INTO ids VALUES ($1)", message.json()))
        case "kv":
            seen = [await kv.get("name")]
            await kv.set("name", message.text(), ttl=timedelta(hours=1))
            seen.append(await kv.get("name"))
            await kv.delete("name")
            return answer(texts([*seen, await kv.get("name")]))
        case "sql":
            return answer(await transaction.execute(message.text()))
        case "sql-then-throw":
            await transaction.execute(message.text())
            return conformance.explode("after the write")
        case "sql-types":
            await transaction.execute(INSERT, *TYPED)
            (row,) = await transaction.query("SELECT * FROM typed")
            return answer([sql.granted_dialect(), await transaction.execute(INSERT, *row.values())])
        case "entropy":
            await asyncio.sleep(0.001)
            return answer(conformance.entropy())
        case "post-both":
            return answer(await asyncio.gather(post("first"), post("second")))
        case "give-up":
            try:
                async with asyncio.timeout(int(message.text()) / 1000):
                    return answer(await post("hold"))
            except TimeoutError:
                return answer(await post("after"))
        case "meet":
            counts["met"] += 1
            return answer([await post(message.text()), counts["met"]])
        case "take-turns":
            async with turn:
                taken = counts["turns"]
                await asyncio.sleep(0.001)
                counts["turns"] = taken + 1
            return answer(taken + 1)
        case "sql-at-once":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(transaction.execute(line)) for line in message.text().splitlines()]
            return answer([task.result() for task in tasks])
        case "sql-queued":
            changed = asyncio.get_running_loop().create_future()

            async def job() -> None:
                changed.set_result(await sql.transaction(message).execute(message.text()))

            queued.append(job)
            if len(queued) == 2:
                await asyncio.gather(queued.pop()(), queued.pop()())
            return answer(await changed)
        case "sql-forget":
            asyncio.create_task(transaction.execute(message.text()))  # noqa: RUF006
            return Done()
        case "kv-at-once":
            await asyncio.gather(kv.set("a", "1"), kv.set("b", "2"))
            return answer(texts(await asyncio.gather(*map(kv.get, "abc"))))
        case _:
            return conformance.act(settings, message, batch)


def texts(values: list[bytes | None]) -> list[str | None]:
    return [None if value is None else value.decode() for value in values]
