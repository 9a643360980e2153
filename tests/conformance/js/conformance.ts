// Does what each message's header `do` names.

import { bulkHandler, done, http, kv, log, metrics, reject, retry, sql, unavailable } from "weir-sdk";
import type { Message, Outcome } from "weir-sdk";

const DELAY = { afterMs: 1500 };
export const INSERT = "INSERT INTO typed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";

export interface Settings {
  answers: string;
  url: string;
}

export default bulkHandler({
  settings,
  // Not declared `async`, so each call has an instance to itself.
  handle: (batch, settings) => Promise.all(batch.map((message) => act(settings, message, batch.length))),
});

export function settings({ answers, url = "" }: Record<string, unknown>): Settings {
  if (typeof answers !== "string") throw new Error("answers: expected a string");
  return { answers, url: String(url) };
}

export async function act(settings: Settings, message: Message, batch: number): Promise<Outcome> {
  const { key, payload } = message;
  const answer = (value: unknown) => done({ topic: settings.answers, key, payload: JSON.stringify(value) });
  const name = message.header("do") ?? "post";
  switch (name) {
    case "echo":
      return done({ topic: settings.answers, key, payload, headers: message.headers });
    case "rewrite-json":
      return answer(message.json());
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
    case "fetch-forms":
      return answer(await fetchForms(settings.url));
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

/** The server answers with what it got. */
async function fetchForms(url: string): Promise<unknown[]> {
  const send = (body: BodyInit, headers?: HeadersInit) => fetch(url, { method: "post", body, headers });
  const form = new FormData();
  form.append("name", "value");
  const headers = { "X-Sent": " é ", host: "elsewhere" };
  const request = () => new Request(url, { method: "PUT", body: "of a request", headers });
  const stream = new ReadableStream({
    async pull(controller) {
      await new Promise((resolve) => setTimeout(resolve, 1));
      controller.enqueue(Uint8Array.of(115));
      controller.close();
    },
  });
  const attempts = [
    () => fetch(new URL(`${url}/a b?c=d#e`)),
    () => send("text", [["x-sent", "1"]]),
    () => send(Uint8Array.of(97, 98, 99).subarray(1), new Headers({ "content-type": "a/b" })),
    () => send(Uint8Array.of(97).buffer),
    () => send(new URLSearchParams({ a: "b c" })),
    () => send(new Blob(["b".repeat(2000)], { type: "c/d" })),
    () => send(stream),
    () => fetch(request()),
    () => fetch(request(), { method: "PATCH", headers: { "X-Sent": "2" } }),
    () => fetch(`${url}/empty`),
    () => fetch(url, { body: "none allowed" }),
    () => fetch(url, { signal: AbortSignal.abort(new RangeError()) }),
    () => send("", { "a b": "c" }),
    () => fetch("no address"),
  ];
  const seen: unknown[] = [];
  for (const attempt of attempts) seen.push(await attempt().then(describe, (error) => error.name));
  seen.push((await (await send(form)).text()).includes("multipart/form-data; boundary="));
  seen.push((await new Response(new Blob(["b".repeat(20_000)])).text()).length);
  seen.push(
    await new Response((await send("streamed")).body).text(),
    await (await (await send("blob")).blob()).text(),
  );
  return seen;
}

async function describe(response: Response): Promise<unknown> {
  const { url, type, ok, status, statusText, headers } = response;
  const head = [response instanceof Response, url, type, ok, status, statusText, headers instanceof Headers];
  const text = await response.text();
  const again = await response.text().catch((error) => error.name);
  return [...head, [...headers].filter(([name]) => name !== "date"), text, response.bodyUsed, again];
}

export function explode(text: string): Outcome {
  throw new Error(text);
}

export function typedRow(): sql.Value[] {
  const [exact, name] = ["-9007199254740993.01", "0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44"];
  const [bytes, moment] = [Uint8Array.of(0, 255), new Date(1_700_000_000_123)];
  return [true, -(2n ** 63n), 0.1, exact, "it's 🌊", bytes, moment, name, '{"a": 1}', "2024-02-29", null];
}

function writeAndCopy(): number {
  sql.execute(INSERT, typedRow());
  return sql.execute(INSERT, Object.values(sql.query("SELECT * FROM typed")[0]));
}
