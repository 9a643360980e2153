// Does what each message's header `do` names, and awaits where the plain guest blocks.

import { bulkHandler, done, http, kv, retry, sleep, sql } from "weir-sdk";
import type { Message, Outcome } from "weir-sdk";

import { INSERT, type Settings, act as actPlainly, explode, settings, typedRow } from "./conformance.ts";

let [meetings, turns] = [0, 0];
let lock: Promise<unknown> = Promise.resolve();
const queued: (() => void)[] = [];

export default bulkHandler({
  settings,
  handle: async (batch, settings) =>
    Promise.all(batch.map((message) => act(settings, message, batch.length))),
});

async function act(settings: Settings, message: Message, batch: number): Promise<Outcome> {
  const { key, payload } = message;
  const answer = (value: unknown) => done({ topic: settings.answers, key, payload: JSON.stringify(value) });
  const post = async (body: string, signal?: AbortSignal) =>
    (await fetch(settings.url, { method: "POST", body, signal })).text();
  const transaction = sql.transaction(message);
  switch (message.header("do") ?? "post") {
    case "post": {
      const headers = { "idempotency-key": message.id };
      return (await http.postAsync(settings.url, { headers, body: payload })).outcome();
    }
    case "post-then-retry":
      await http.postAsync(settings.url, { body: payload });
      return retry("my own choice");
    case "post-then-throw":
      await http.postAsync(settings.url, { body: payload });
      return explode("after the request");
    case "sql-json":
      return answer(await transaction.execute("INSERT INTO ids VALUES ($1)", [message.json<bigint>()]));
    case "kv": {
      const seen = [await kv.getTextAsync("name")];
      await kv.setAsync("name", message.text(), { ttlMs: 3_600_000 });
      seen.push(await kv.getTextAsync("name"));
      await kv.deleteAsync("name");
      return answer([...seen, await kv.getTextAsync("name")]);
    }
    case "sql":
      return answer(await transaction.execute(message.text()));
    case "sql-then-throw":
      await transaction.execute(message.text());
      return explode("after the write");
    case "sql-types": {
      await transaction.execute(INSERT, typedRow());
      const [row] = await transaction.query("SELECT * FROM typed");
      return answer([sql.grantedDialect(), await transaction.execute(INSERT, Object.values(row))]);
    }
    case "post-both":
      return answer(await Promise.all([post("first"), post("second")]));
    case "give-up":
      await post("hold", AbortSignal.timeout(message.json())).catch((error) => {
        if (error.name !== "TimeoutError") throw error;
      });
      return answer(await post("after"));
    case "meet":
      meetings++;
      return answer([await post(message.text()), meetings]);
    case "take-turns": {
      const turn = lock.then(takeTurn);
      lock = turn.catch(() => undefined);
      return answer(await turn);
    }
    case "sql-at-once":
      return answer(
        await Promise.all(
          message
            .text()
            .split("\n")
            .map((line) => transaction.execute(line)),
        ),
      );
    case "sql-queued":
      return answer(
        await new Promise((resolve) => {
          queued.push(() => resolve(sql.transaction(message).execute(message.text())));
          if (queued.length === 2) queued.splice(0).forEach((job) => job());
        }),
      );
    case "sql-forget":
      [message.text()].forEach(async (line) => await transaction.execute(line));
      return done();
    case "kv-at-once":
      await Promise.all([kv.setAsync("a", "1"), kv.setAsync("b", "2")]);
      return answer(await Promise.all(["a", "b", "c"].map(kv.getTextAsync)));
    case "sql-blocking":
      await sleep(1);
      return answer(sql.execute(message.text()));
    default:
      return actPlainly(settings, message, batch);
  }
}

async function takeTurn(): Promise<number> {
  const seen = turns;
  await sleep(1);
  return (turns = seen + 1);
}
