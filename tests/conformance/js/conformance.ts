// Does what each message's header `do` names.

import { bulkHandler, done, http, kv, log, metrics, reject, retry, sql, unavailable } from "weir-sdk";
import type { Message, Outcome } from "weir-sdk";

const DELAY = { afterMs: 1500 };
const INSERT = "INSERT INTO typed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";

interface Settings {
  answers: string;
  url: string;
}

export default bulkHandler({
  settings({ answers, url = "" }): Settings {
    if (typeof answers !== "string") throw new Error("answers: expected a string");
    return { answers, url: String(url) };
  },
  handle: (batch, settings) => Promise.all(batch.map((message) => act(settings, message, batch.length))),
});

async function act(settings: Settings, message: Message, batch: number): Promise<Outcome> {
  const { key, payload } = message;
  const answer = (value: unknown) => done({ topic: settings.answers, key, payload: JSON.stringify(value) });
  const name = message.header("do") ?? "post";
  switch (name) {
    case "echo":
      return done({ topic: settings.answers, key, payload, headers: message.headers });
    case "describe": {
      const { id, topic, partition, offset, timestampMs, attempt, priority } = message;
      return answer({ id, topic, partition, offset, timestamp_ms: timestampMs, attempt, priority, batch });
    }
    case "retry":
      return retry(message.text(), DELAY);
    case "unavailable":
      return unavailable(message.text(), DELAY);
    case "reject":
      return reject(message.text());
    case "throw":
      return explode(message.text());
    case "speak":
      log.info(`info ${message.text()}`);
      log.warn(`warn ${message.text()}`);
      metrics.add("conformance_calls", 2, { kind: "spoken" });
      metrics.observe("conformance_size", 0.25);
      return done();
    case "post":
      return http.post(settings.url, { headers: { "idempotency-key": message.id }, body: payload }).outcome();
    case "standard-client": {
      const response = await post(settings, message);
      return answer([response.status, response.headers.get("x-answer"), await response.text()]);
    }
    case "client-or-throw": {
      const response = await post(settings, message);
      if (!response.ok) throw new Error("the shop said no");
      return done();
    }
    case "get-manually": {
      const response = await fetch(settings.url, { redirect: "manual" });
      return answer(response.status);
    }
    case "post-then-retry":
      http.post(settings.url, { body: payload });
      return retry("my own choice");
    case "post-then-throw":
      http.post(settings.url, { body: payload });
      return explode("after the request");
    case "json":
      return answer([message.json(), await (await post(settings, message)).json()]);
    case "sql-json":
      return answer(sql.execute("INSERT INTO ids VALUES ($1)", [message.json<bigint>()]));
    case "stray-throw":
      void Promise.reject(new Error(message.text()));
      await new Promise((resolve) => setTimeout(resolve, 1));
      return done();
    case "fetch-unread":
      return answer((await post(settings, message)).status);
    case "kv": {
      const seen = [kv.getText("name")];
      kv.set("name", message.text(), { ttlMs: 3_600_000 });
      seen.push(kv.getText("name"));
      kv.delete("name");
      return answer([...seen, kv.getText("name")]);
    }
    case "sql":
      return answer(sql.execute(message.text()));
    case "sql-then-throw":
      sql.execute(message.text());
      return explode("after the write");
    case "sql-types":
      return answer([sql.grantedDialect(), writeAndCopy()]);
    case "entropy":
      await new Promise((resolve) => setTimeout(resolve, 1));
      return answer([Math.random(), crypto.randomUUID(), Math.floor(Date.now() / 1000)]);
    case "recurse":
      return act(settings, message, batch);
    default:
      return reject(`no case is named ${name}`);
  }
}

function post(settings: Settings, message: Message): Promise<Response> {
  const headers = { "idempotency-key": message.id };
  return fetch(settings.url, {
    method: "POST",
    headers,
    body: message.text(),
    signal: AbortSignal.timeout(20_000),
  });
}

function explode(text: string): Outcome {
  throw new Error(text);
}

function writeAndCopy(): number {
  const [exact, name] = ["-9007199254740993.01", "0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44"];
  const [bytes, moment] = [Uint8Array.of(0, 255), new Date(1_700_000_000_123)];
  sql.execute(INSERT, [
    true,
    -(2n ** 63n),
    0.1,
    exact,
    "it's 🌊",
    bytes,
    moment,
    name,
    '{"a": 1}',
    "2024-02-29",
    null,
  ]);
  return sql.execute(INSERT, Object.values(sql.query("SELECT * FROM typed")[0]));
}
