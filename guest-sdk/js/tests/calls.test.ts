import assert from "node:assert/strict";
import { test } from "node:test";

import { bulkHandler, defer, done, handler, policy, reject, rewrite, sql, unavailable } from "weir-sdk";
import type { Outcome } from "weir-sdk";
import { FakeHost, message, pressure } from "weir-sdk/testing";

const reasonOf = (outcome: Outcome) => ("reason" in outcome ? outcome.reason : "");

test("an exception fails only its own message", async () => {
  const plugin = handler({ handle: async (message) => reject(message.json<{ why: string }>().why) });
  const batch = [message({ why: "a" }), message("{"), message({ why: "b" })];
  const [first, second, third] = await new FakeHost().handleBatch(plugin, batch);
  assert.deepEqual([first, second.kind, third], [reject("a"), "retry", reject("b")]);
  assert.match(reasonOf(second), /^SyntaxError: .* \| at /);
});

test("a reason keeps the stack, and nothing is logged", async () => {
  const host = new FakeHost();
  const plugin = handler({
    handle() {
      throw new Error(`${"long ".repeat(400)}end`, { cause: { code: 7 } });
    },
  });
  const reason = reasonOf(await host.handle(plugin, message()));
  assert.ok(reason.length <= 800);
  assert.match(reason, /calls\.test\.ts:\d+/);
  assert.deepEqual(host.logs, []);
});

test("what is no outcome is never done", async () => {
  for (const answer of [undefined, done, "done"]) {
    const plugin = handler({ handle: () => answer as unknown as Outcome });
    assert.equal((await new FakeHost().handle(plugin, message())).kind, "retry");
  }
});

test("a failed bulk call is rerun singly, unless the downstream is at fault", async () => {
  const host = new FakeHost();
  const plugin = bulkHandler({
    handle(batch) {
      throw new sql.SqlError(batch[0].text() as sql.ErrorKind, "the cause");
    },
  });
  const down = unavailable("the cause");
  assert.deepEqual(await host.handleBatch(plugin, [message("unavailable"), message()]), [down, down]);
  assert.deepEqual(await host.handle(plugin, message("data")), reject("the cause"));
  await assert.rejects(host.handleBatch(plugin, [message("data"), message()]), /CallFailed: the cause/);
  const short = bulkHandler({ handle: () => [done()] });
  await assert.rejects(host.handleBatch(short, [message(), message()]), /1 outcomes for 2 messages/);
});

test("a policy has no outward capability", async () => {
  const plugin = policy({ decide: () => ({ kind: "drop", reason: `${sql.execute("DELETE")}` }) });
  await assert.rejects(new FakeHost({ sql: () => 1 }).decide(plugin, pressure(), message()), /offered no/);
});

test("an id keeps its leading zeros", () => {
  const id = "00000001-0002-0003-0004-000000000005";
  assert.equal(message("", { id }).id, id);
});

test("a bulk call that reorders its batch fails, and passes singly", async () => {
  const host = new FakeHost();
  const plugin = bulkHandler({ handle: (batch) => batch.reverse().map((message) => reject(message.text())) });
  await assert.rejects(host.handleBatch(plugin, [message("a"), message("b")]), /changed the order/);
  assert.deepEqual(await host.handle(plugin, message("a")), reject("a"));
});

test("an outcome or a decision keeps its bytes when the buffer is used again", () => {
  const answers = (bytes: Uint8Array) => [
    done({ topic: "out", key: bytes, payload: bytes, headers: { name: bytes } }),
    rewrite(bytes),
    defer(bytes),
  ];
  const buffer = Uint8Array.of(1);
  const made = answers(buffer);
  buffer[0] = 2;
  assert.deepEqual(made, answers(Uint8Array.of(1)));
});
