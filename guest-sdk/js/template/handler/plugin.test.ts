import assert from "node:assert/strict";
import { test } from "node:test";

import { done, reject } from "weir-sdk";
import { FakeHost, message } from "weir-sdk/testing";

import plugin from "./plugin.ts";

test("a good order is done and counted", async () => {
  const host = new FakeHost();
  assert.deepEqual(await host.handle(plugin, message({ id: "o-1", amount: 19.9 })), done());
  assert.deepEqual(host.added, [["orders", 1, {}]]);
});

test("what is no order is rejected", async () => {
  for (const payload of ["not JSON", { id: "o-1" }, { id: "o-1", amount: 0 }]) {
    assert.equal((await new FakeHost().handle(plugin, message(payload))).kind, "reject");
  }
});

test("the settings limit the amount", async () => {
  const outcome = await new FakeHost().handle(plugin, message({ id: "o-1", amount: 11 }), { max_amount: 10 });
  assert.deepEqual(outcome, reject("the amount is above 10"));
});
