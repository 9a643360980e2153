import assert from "node:assert/strict";
import { test } from "node:test";

import { type Data, done, handler, http, kv, log, metrics, reject, sleep, sql, unavailable } from "weir-sdk";
import { FakeHost, message } from "weir-sdk/testing";

import { lower } from "../weir-sdk/src/guest/sql-values.ts";

const URL = "http://127.0.0.1:9/orders";

test("the fake host records every capability, and serves only within a call", async () => {
  const host = new FakeHost({ http: () => ({ status: 200, body: '{"ok": 1}' }), sql: () => [{ n: 1 }] });
  await host.serve(() => {
    assert.deepEqual(http.post(URL, { json: { id: 1 } }).json(), { ok: 1 });
    assert.deepEqual([sql.query("SELECT $1", [1]), sql.execute("DELETE")], [[{ n: 1 }], 1]);
    kv.set("a", "1");
    kv.set("b", `${kv.getText("a")}2`);
    kv.delete("a");
    log.warn("careful");
    metrics.observe("size", 2, { name: "x" });
  });
  const [request] = host.requests;
  assert.deepEqual([request.json(), request.header("Content-Type")], [{ id: 1 }, "application/json"]);
  assert.deepEqual(host.statements[0], ["SELECT $1", [1]]);
  assert.deepEqual([...host.kv], [["b", new TextEncoder().encode("12")]]);
  assert.deepEqual([host.logs, host.observed], [[["warn", "careful"]], [["size", 2, { name: "x" }]]]);
  assert.throws(() => kv.get("a"), /only while/);
});

test("fetch goes through the host, and its response has an outcome", async () => {
  const plugin = handler({
    handle: async (message) => http.outcomeOf(await fetch(URL, { method: "POST", body: message.text() })),
  });
  const host = new FakeHost({ http: () => ({ status: 429, headers: { "retry-after": "7" }, body: "slow" }) });
  assert.deepEqual(
    await host.handle(plugin, message("body")),
    unavailable("HTTP 429: slow", { afterMs: 7000 }),
  );
  assert.deepEqual([host.requests[0].method, host.requests[0].text()], ["POST", "body"]);
  assert.equal((await new FakeHost().handle(plugin, message())).kind, "unavailable");
});

test("a redirect is never done, and fetch's redirect modes reach the host", async () => {
  const location = "https://sso.example/login?token=1";
  const host = new FakeHost({ http: (sent) => ({ status: Number(sent.text()), headers: { location } }) });
  const post = (body: string, redirect?: RequestRedirect) => fetch(URL, { method: "POST", body, redirect });
  await host.serve(async () => {
    assert.deepEqual(await http.outcomeOf(await post("302")), unavailable("HTTP 302: redirected to /login"));
    const seeOther = await post("303", "manual");
    assert.deepEqual(await http.outcomeOf(seeOther), reject("HTTP 303: redirected to /login"));
    await assert.rejects(post("308", "error"), /allows no redirect/);
  });
  const modes = host.requests.map((request) => request.header("weir-redirect"));
  assert.deepEqual(modes, [undefined, "manual", "manual"]);
});

test("whole numbers keep every digit, from a payload or a response and back", async () => {
  const text =
    '{"id":9007199254740993,"__proto__":[-18446744073709551616,9007199254740991,0.5],"s":"\\"9007199254740993"}';
  const host = new FakeHost({ http: () => ({ status: 200, body: text }) });
  const order = message(text).json<{ id: bigint }>();
  assert.equal(order.id, 9007199254740993n);
  await host.serve(async () => {
    for (const value of [order, http.post(URL, { json: order }).json(), await (await fetch(URL)).json()]) {
      assert.equal(JSON.stringify(value), text);
    }
  });
  assert.equal(host.requests[0].text(), text);
  const asText = (_: string, value: unknown) => (typeof value === "bigint" ? `${value}` : value);
  assert.equal(JSON.stringify([order.id], asText), '["9007199254740993"]');
  assert.deepEqual(message("[99999999999999.99, 2]").json({ decimals: "string" }), ["99999999999999.99", 2]);
  assert.throws(() => message("{9007199254740993: 1}").json(), SyntaxError);
});

test("an object is no payload, rather than an empty one", () => {
  assert.throws(() => done({ topic: "orders", payload: { id: 1 } as unknown as Data }), /expected a string/);
});

test("a whole number that may have been rounded is no SQL parameter", () => {
  for (const text of ["9007199254740993", "-9007199254740992"]) {
    assert.throws(() => lower(Number(text)), /pass a bigint or a string/);
    assert.deepEqual(lower(message(text).json<bigint>()), { tag: "integer", val: BigInt(text) });
  }
  assert.deepEqual(lower(Number.MAX_SAFE_INTEGER), { tag: "integer", val: 9007199254740991n });
  assert.deepEqual(lower(9007199254740993n), { tag: "integer", val: 9007199254740993n });
  assert.deepEqual(lower(0.5), { tag: "float", val: 0.5 });
});

test("headers may be an object, a list, pairs, a Map or Headers", () => {
  const pairs: [string, string][] = [["name", "1"]];
  const forms = [{ name: "1" }, [{ name: "name", value: "1" }], pairs, new Map(pairs), new Headers(pairs)];
  for (const headers of forms) {
    assert.deepEqual(new http.Request("GET", URL, { headers }).headers, [
      { name: "name", value: Uint8Array.of(49) },
    ]);
  }
});

test("the fakes answer the promise forms, for calls that run at once", async () => {
  const slept: number[] = [];
  let [arrived, release] = [0, () => {}];
  const bothArrived = new Promise<void>((resolve) => (release = resolve));
  const host = new FakeHost({
    async http(request) {
      if (++arrived === 2) release();
      await bothArrived;
      return { status: 200, body: request.body };
    },
    sql: async (_, [name]) => [{ name }],
    sleep: (ms) => void slept.push(ms),
  });
  const plugin = handler({
    async handle(message) {
      await kv.setAsync(message.text(), (await http.postAsync(URL, { body: message.payload })).body);
      await sleep(60_000);
      const [{ name }] = await sql.transaction(message).query("SELECT $1", [`${await kv.getTextAsync(message.text())}`]);
      await kv.deleteAsync(message.text());
      return reject(`${name} ${await sql.transaction(message).execute("DELETE")}`);
    },
  });
  const outcomes = await Promise.all(["a", "b"].map((text) => host.handle(plugin, message(text))));
  assert.deepEqual([outcomes, slept, host.kv.size], [[reject("a 1"), reject("b 1")], [60_000, 60_000], 0]);
  await assert.rejects(
    host.serve(() => sql.execute("DELETE")),
    /an async fake cannot answer/,
  );
});

test("a fetch that the fake never answers can time out", async () => {
  const host = new FakeHost({ http: () => new Promise(() => {}) });
  await assert.rejects(
    host.serve(() => fetch(URL, { signal: AbortSignal.timeout(1) })),
    { name: "TimeoutError" },
  );
});
