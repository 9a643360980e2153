// Steps the code that goes into a component, with the test as its host. So it sees whose each request is.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import vm from "node:vm";

import * as esbuild from "esbuild";
import type { Input, Output } from "weir:worker/stepped@1.0.0";

import { UNSUPPORTED, carryCalls } from "../weir-sdk/bin/awaits.js";

type Request = Output["requests"][number];

const ENTRY = `
  import "../weir-sdk/src/guest/stepped-globals.ts";
  import plugin from "./stepped-plugin.ts";
  import { exportsOf } from "../weir-sdk/src/guest/stepped-handler.ts";
  globalThis.guest = exportsOf(plugin);`;
const IMPORTS = "enter, write, add, observe, send, get, set, execute, query, grantedDialect";

const { outputFiles } = await esbuild.build({
  stdin: { contents: ENTRY, resolveDir: fileURLToPath(new URL(".", import.meta.url)) },
  bundle: true,
  write: false,
  format: "esm",
  supported: UNSUPPORTED,
  plugins: [
    {
      name: "imports",
      setup(build) {
        const contents = `export const { ${IMPORTS} } = imports; export { get as delete };`;
        build.onResolve({ filter: /^weir:/ }, () => ({ path: "imports", namespace: "weir" }));
        build.onLoad({ filter: /./, namespace: "weir" }, () => ({ contents }));
      },
    },
  ],
});
const script = new vm.Script(`(async () => { ${carryCalls(outputFiles[0].text)} })()`);

class Instance {
  readonly outcomes = new Map<number, string>();
  /** The calls that the blocking imports were taken for. */
  readonly blocked: number[] = [];
  /** Sent, and not yet answered or abandoned. */
  open: Request[] = [];
  #entered = -1;
  #step?: (input: Input) => Promise<Output>;

  static async start(): Promise<Instance> {
    const instance = new Instance();
    const imports = {
      enter: (call: number) => (instance.#entered = call),
      get: () => void instance.blocked.push(instance.#entered),
      write: () => undefined,
    };
    const realm = vm.createContext({
      ...{
        imports,
        setTimeout,
        setInterval,
        clearTimeout,
        queueMicrotask,
        performance,
        fetch,
        AbortController,
      },
      ...{ TextEncoder, TextDecoder, URL, Headers, Request, Response, FormData, DOMException },
      ...{ ReadableStream, WritableStream, TransformStream },
      // The SDK changes these two.
      ...{ Blob: class extends Blob {}, AbortSignal: class extends AbortSignal {} },
    });
    await script.runInContext(realm);
    await realm.guest.init("{}");
    instance.#step = realm.guest.stepped.step;
    return instance;
  }

  /** A call's id is its message's attempt. */
  begin(calls: Record<number, string>): Promise<Output> {
    const entries = Object.entries(calls).map(([id, topic]) => ({ id: Number(id), topic, messages: 1 }));
    return this.step({
      calls: entries,
      messages: Buffer.concat(entries.map(({ id, topic }) => pack(id, topic))),
    });
  }

  answer(requests: Request[]): Promise<Output> {
    const answer = { val: { tag: "ok" as const, val: undefined } };
    this.open = this.open.filter((request) => !requests.includes(request));
    return this.step({ completions: requests.map(({ id }) => ({ request: id, answer })) });
  }

  /** Answers all but long sleeps, newest first, until none is left. Gives the statements. */
  async run(): Promise<{ call: number; text: string }[]> {
    const statements = [];
    for (;;) {
      const requests = this.open.filter(({ operation }) => operation.tag !== "sleep" || operation.val < 1e9);
      if (requests.length === 0) return statements;
      for (const { call, operation } of requests) {
        if (operation.tag === "sql-execute") statements.push({ call, text: operation.val.text });
      }
      await this.answer(requests.reverse());
    }
  }

  /** The sleeps of more than a second. */
  longSleeps(): Request[] {
    return this.open.filter(({ operation }) => operation.tag === "sleep" && operation.val > 1e9);
  }

  async step(input: Partial<Input>): Promise<Output> {
    assert(this.#step);
    this.#entered = -1;
    const empty = { cancelled: new Uint32Array(), completions: [], calls: [], messages: new Uint8Array() };
    const output = structuredClone(await this.#step({ ...empty, ...input }));
    const over = [...(input.cancelled ?? []), ...output.ended];
    assert(output.abandoned.every((id) => this.open.some((request) => request.id === id)));
    this.open = this.open.filter(({ id, call }) => !output.abandoned.includes(id) && !over.includes(call));
    this.open.push(...output.requests.filter(({ call }) => !output.ended.includes(call)));
    for (const [at, { tag, val }] of output.outcomes.entries()) {
      this.outcomes.set(
        output.ended[at],
        typeof val === "object" && "reason" in val ? `${tag}: ${val.reason}` : tag,
      );
    }
    return output;
  }
}

function pack(attempt: number, topic: string): Buffer {
  const bytes = Buffer.alloc(58 + topic.length);
  bytes.writeUInt32LE(attempt, 24);
  bytes.writeUInt32LE(topic.length, 42);
  bytes.write(topic, 46);
  return bytes;
}

test("each statement is its own call's, however calls share promises", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "share", 2: "share", 3: "share" });
  assert.deepEqual(
    instance.open.map(({ call, operation }) => [call, operation.tag]),
    [[1, "kv-get"]],
  );
  const statements = await instance.run();
  assert.deepEqual([...instance.outcomes.values()], ["done", "done", "done"]);
  assert.deepEqual(
    statements.filter(({ call, text }) => `${call}` !== text),
    [],
  );
  assert.equal(statements.length, 3 * 15);
});

test("code of no known call is refused, also while other calls run", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "ownerless", 2: "ownerless" });
  assert.deepEqual(await instance.run(), []);
  for (const call of [1, 2])
    assert.match(`${instance.outcomes.get(call)}`, /^retry: .*belongs to no message/);
});

test("a blocking import comes after its call was entered", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "block", 2: "block", 3: "block" });
  await instance.run();
  assert.deepEqual(instance.blocked, [1, 2, 3]);
});

test("a cancelled call lets go of its lock, and makes no more requests", async () => {
  for (const holder of ["sleep-locked", "delay-locked"]) {
    const instance = await Instance.start();
    await instance.begin({ 1: holder, 2: "write-locked" });
    await instance.step({ cancelled: Uint32Array.of(1) });
    assert.deepEqual(await instance.run(), [{ call: 2, text: "2" }]);
    assert.deepEqual([...instance.outcomes], [[2, "done"]]);
  }
});

test("waiting for a cancelled call's request costs no attempt, and keeping its failure costs the instance", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "token", 2: "token" });
  await instance.step({ cancelled: Uint32Array.of(1) });
  assert.deepEqual([...instance.outcomes], [[2, "unavailable: the call that made this request has ended"]]);
  await assert.rejects(instance.begin({ 3: "token" }));
});

test("what a call leaves behind never reaches the host, even when its id is used again", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "leave" });
  await instance.answer(instance.open.slice(-2).filter(({ operation }) => operation.tag === "sleep"));
  assert.deepEqual([[...instance.outcomes], instance.open], [[[1, "done"]], []]);
  await instance.begin({ 1: "write-locked" });
  assert.equal((await instance.run()).length, 1);
});

test("an aborted fetch is abandoned, and a cleared timer is not sent", async () => {
  const instance = await Instance.start();
  const { requests } = await instance.begin({ 1: "abort" });
  const [timer, signal, request] = requests;
  assert.deepEqual(
    requests.map(({ operation }) => operation.tag),
    ["sleep", "sleep", "http-send"],
  );
  assert.deepEqual((await instance.answer([signal])).abandoned, Uint32Array.of(request.id, timer.id));
  await instance.run();
  assert.deepEqual([...instance.outcomes], [[1, "done"]]);
});

test("an exception in a timer, or a value of the wrong type, fails only its own call", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "throw-in-timer", 2: "bad-key", 3: "token" });
  await instance.run();
  assert.match(`${instance.outcomes.get(1)}`, /^retry: SyntaxError/);
  assert.match(`${instance.outcomes.get(2)}`, /^retry: TypeError: expected a string/);
  assert.equal(instance.outcomes.get(3), "done");
});

for (const topic of ["forget", "forget-late", "forget-blocking"]) {
  test(`the host hears of a statement that its call did not wait for: ${topic}`, async () => {
    const { requests, ended } = await (await Instance.start()).begin({ 1: topic });
    assert.deepEqual(
      [requests.map(({ call, operation }) => [call, operation.tag]), [...ended]],
      [[[1, "sql-execute"]], [1]],
    );
  });
}

test("a cancelled call's last statement is not taken for that of the next call with its id", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "write-in-cleanup" });
  const next = { calls: [{ id: 1, messages: 1 }], messages: pack(1, "expect-free") };
  assert.deepEqual((await instance.step({ cancelled: Uint32Array.of(1), ...next })).requests, []);
});

for (const between of ["expect-free", "leave-short-timers", "leave-like-timers"]) {
  test(`a throttle opens again for a call with a timeout of its own, after ${between}`, async () => {
    const instance = await Instance.start();
    await instance.begin({ 1: "throttle" });
    await instance.begin({ 2: between });
    await instance.begin({ 3: "throttle-or-give-up" });
    // Only timers that crowd it out may open it early.
    assert.equal(instance.outcomes.has(3), between === "leave-like-timers");
    while (instance.longSleeps().length > 0) await instance.answer(instance.longSleeps());
    assert.equal(instance.outcomes.get(3), "done");
  });
}

test("a timer that became due between calls fires before the next", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "throttle-briefly" });
  await new Promise((resolve) => setTimeout(resolve, 5));
  await instance.begin({ 2: "expect-free" });
  assert.equal(instance.outcomes.get(2), "done");
});

test("intervals that calls never clear do not pile up", async () => {
  const instance = await Instance.start();
  await instance.begin({ 1: "leave-intervals" });
  await instance.begin({ 2: "count-intervals" });
  for (let alarms = 0; alarms < 300; alarms++) await instance.answer(instance.longSleeps());
  assert.deepEqual(await instance.run(), [{ call: 2, text: "256" }]);
});
