"""Does what each message's header `do` names."""

import json
import logging
import random
import time
import urllib.error
import urllib.request
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import requests

from weir_sdk import (
    Done,
    Message,
    Outcome,
    Publish,
    Reject,
    Retry,
    Unavailable,
    bulk_handler,
    http,
    kv,
    log,
    metrics,
    sql,
)

DELAY = timedelta(milliseconds=1500)
INSERT = "INSERT INTO typed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
MOMENT = datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)
NAME = uuid.UUID("0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44")
EXACT = Decimal("-9007199254740993.01")
TYPED = (True, -(2**63), 0.1, EXACT, "it's 🌊", b"\0\xff", MOMENT, NAME, {"a": 1}, "2024-02-29", None)


@dataclass
class Settings:
    answers: str
    url: str = ""


@bulk_handler(settings=Settings)
def handle(settings: Settings, batch: list[Message]) -> list[Outcome]:
    return [act(settings, message, len(batch)) for message in batch]


def act(settings: Settings, message: Message, batch: int) -> Outcome:
    def answer(value: object) -> Outcome:
        return Done(Publish(settings.answers, json.dumps(value), key=message.key))

    headers = {"idempotency-key": str(message.id)}
    match (message.header("do") or b"post").decode():
        case "echo":
            return Done(Publish(settings.answers, message.payload, key=message.key, headers=message.headers))
        case "rewrite-json":
            return answer(message.json())
        case "describe":
            fields = ["topic", "partition", "offset", "timestamp_ms", "attempt", "priority"]
            return answer({"id": str(message.id), "batch": batch} | {f: getattr(message, f) for f in fields})
        case "retry":
            return Retry(message.text(), after=DELAY)
        case "unavailable":
            return Unavailable(message.text(), after=DELAY)
        case "reject":
            return Reject(message.text())
        case "throw":
            return explode(message.text())
        case "speak":
            log.info(f"info {message.text()}")
            logging.getLogger("conformance").warning("warn %s", message.text())
            metrics.add("conformance_calls", 2, kind="spoken")
            metrics.observe("conformance_size", 0.25)
            return Done()
        case "post":
            return http.post(settings.url, headers=headers, body=message.payload).outcome()
        case "standard-client":
            request = urllib.request.Request(settings.url, message.payload, headers)
            try:
                response = urllib.request.urlopen(request, timeout=20)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return answer([response.status, response.headers["x-answer"], response.read().decode()])
        case "requests":
            reply = requests.post(settings.url, message.payload, headers=headers, timeout=20)
            return answer([reply.status_code, reply.headers["X-Answer"], reply.text])
        case "client-or-throw":
            urllib.request.urlopen(urllib.request.Request(settings.url, message.payload), timeout=20).close()
            return Done()
        case "requests-or-throw":
            requests.post(settings.url, message.payload, timeout=20).raise_for_status()
            return Done()
        case "get-manually":
            return answer(requests.get(settings.url, allow_redirects=False, timeout=20).status_code)
        case "post-then-retry":
            http.post(settings.url, body=message.payload)
            return Retry("my own choice")
        case "post-then-throw":
            http.post(settings.url, body=message.payload)
            return explode("after the request")
        case "json":
            return answer([message.json(), http.post(settings.url, json=message.json()).json()])
        case "sql-json":
            return answer(sql.execute("INSERT INTO ids VALUES ($1)", message.json()))
        case "kv":
            seen = [kv.get("name")]
            kv.set("name", message.text(), ttl=timedelta(hours=1))
            seen.append(kv.get("name"))
            kv.delete("name")
            return answer([None if value is None else value.decode() for value in [*seen, kv.get("name")]])
        case "sql":
            return answer(sql.execute(message.text()))
        case "sql-then-throw":
            sql.execute(message.text())
            return explode("after the write")
        case "sql-types":
            return answer([sql.granted_dialect(), write_and_copy()])
        case "entropy":
            time.sleep(0.001)
            return answer(entropy())
        case "recurse":
            return act(settings, message, batch)
        case other:
            return Reject(f"no case is named {other}")


def explode(text: str) -> Outcome:
    raise RuntimeError(text)


def entropy() -> list[object]:
    now = datetime.strptime(datetime.now(UTC).isoformat()[:19] + "Z", "%Y-%m-%dT%H:%M:%S%z")
    return [random.random(), str(uuid.uuid4()), int(now.timestamp())]


def write_and_copy() -> int:
    sql.execute(INSERT, *TYPED)
    return sql.execute(INSERT, *sql.query("SELECT * FROM typed")[0].values())
