import assert from "node:assert/strict";
import { test } from "node:test";

import { type Level, type Priority, drop, run } from "weir-sdk";
import { FakeHost, message, pressure } from "weir-sdk/testing";

import plugin from "./plugin.ts";

function decision(level: Level, priority: Priority, lateMs: number) {
  return new FakeHost().decide(plugin, pressure({ level, nowMs: lateMs }), message("", { priority }));
}

test("a late background message is dropped under pressure", async () => {
  assert.deepEqual(await decision("yellow", "background", 61_000), drop("too late to matter"));
});

test("everything else runs", async () => {
  assert.deepEqual(await decision("green", "background", 61_000), run());
  assert.deepEqual(await decision("red", "normal", 61_000), run());
  assert.deepEqual(await decision("red", "background", 1_000), run());
});
