/**
 * Runs a plugin natively, against fake capabilities.
 *
 * ```ts
 * const host = new FakeHost({ http: () => ({ status: 503 }) });
 * const outcome = await host.handle(plugin, message({ id: "o-1" }), { url: "https://shop.example/orders" });
 * assert.deepEqual(outcome, unavailable("HTTP 503"));
 * ```
 */

import { AsyncLocalStorage } from "node:async_hooks";

import { completed, fetchThroughHost } from "./fetch.ts";
import { type Eventually, type Host, type LogLevel, type Outward, type Requests, serveWith } from "./host.ts";
import * as http from "./http.ts";
import { type Data, type HeaderInit, Message, type Priority, headerList, optionalBytes } from "./message.ts";
import type { Labels } from "./metrics.ts";
import type { Outcome } from "./outcome.ts";
import type { Handler, Policy, Settings } from "./plugin.ts";
import { type Decision, type Figures, type Pressure, pressureOf } from "./pressure.ts";
import * as sql from "./sql.ts";

export { CallFailed } from "./plugin.ts";

export interface MessageOptions {
  id?: string;
  topic?: string;
  partition?: number;
  offset?: number;
  timestampMs?: number;
  key?: Data;
  headers?: HeaderInit;
  attempt?: number;
  priority?: Priority;
}

/** A payload that is not bytes, text or undefined is written as JSON. */
export function message(payload?: unknown, options: MessageOptions = {}): Message {
  const id = BigInt(`0x${(options.id ?? crypto.randomUUID()).replaceAll("-", "")}`);
  const isData = typeof payload === "string" || payload instanceof Uint8Array;
  return new Message({
    id: { high: id >> 64n, low: BigInt.asUintN(64, id) },
    topic: options.topic ?? "test",
    position: { partition: options.partition ?? 0, offset: BigInt(options.offset ?? 0) },
    timestampMs: BigInt(options.timestampMs ?? 0),
    key: optionalBytes(options.key),
    payload: optionalBytes(isData ? payload : JSON.stringify(payload)),
    headers: headerList(options.headers),
    attempt: options.attempt ?? 1,
    priority: options.priority ?? "normal",
  });
}

/** No pressure at all, but for these figures. */
export function pressure(figures: Partial<Figures> = {}): Pressure {
  const calm = { degraded: false, lag: 0, oldestAgeMs: 0, breakerOpen: false, nowMs: 0 };
  return pressureOf({ level: "green", ...calm, ...figures });
}

/**
 * Each may throw its capability's error. Without one, that capability is denied.
 * Each may be async, unless the plugin uses a function that blocks.
 */
export interface Fakes {
  /** Answers each request, those of `fetch` too. */
  http?(request: http.Request): Eventually<http.ResponseParts>;
  /** Answers each statement with rows, or with the number of changed rows. */
  sql?(statement: string, params: sql.Value[]): Eventually<sql.Row[] | number>;
  dialect?: sql.Dialect;
  /** In place of the wait in `sleep`, which otherwise takes its time. */
  sleep?(ms: number): Eventually<void>;
}

/** Holds no host once its call has ended. */
const served = new AsyncLocalStorage<{ host?: Host }>();
const callOf = new WeakMap<Message, { host?: Host } | undefined>();
const fakeFetch = completed(fetchThroughHost);
let [serving, fetchBefore] = [0, globalThis.fetch];

/** Records what a plugin does. Calls may run at once, and then share the plugin's variables, as in Weir. */
export class FakeHost {
  readonly logs: [LogLevel, string][] = [];
  readonly added: [string, number, Labels][] = [];
  readonly observed: [string, number, Labels][] = [];
  readonly requests: http.Request[] = [];
  readonly statements: [string, sql.Value[]][] = [];
  /** Values never expire. */
  readonly kv = new Map<string, Uint8Array>();
  readonly #fakes: Fakes;

  constructor(fakes: Fakes = {}) {
    this.#fakes = fakes;
  }

  /** As in Weir, an exception becomes an outcome. Refused settings are thrown. */
  async handle(plugin: Handler, message: Message, settings: Settings = {}): Promise<Outcome> {
    return (await this.handleBatch(plugin, [message], settings))[0];
  }

  /** Throws `CallFailed` where Weir would rerun the batch singly. */
  handleBatch(plugin: Handler, batch: Message[], settings: Settings = {}): Promise<Outcome[]> {
    return this.serve(async () => {
      batch.forEach((message) => callOf.set(message, served.getStore()));
      return (await plugin.start(settings))(batch);
    });
  }

  /** Throws `CallFailed` if the policy throws. */
  decide(plugin: Policy, pressure: Pressure, message: Message, settings: Settings = {}): Promise<Decision> {
    const decide = async () => (await (await plugin.start(settings))(pressure, [message]))[0];
    return this.#serve(undefined, decide);
  }

  /** Serves code that is called directly. */
  serve<T>(action: () => T | Promise<T>): Promise<T> {
    return this.#serve(this.#outward(), action);
  }

  async #serve<T>(outward: Outward | undefined, action: () => T | Promise<T>): Promise<T> {
    const { sleep } = this.#fakes;
    const host: Host = {
      log: (...line) => this.logs.push(line),
      add: (...sample) => this.added.push(sample),
      observe: (...sample) => this.observed.push(sample),
      sleep: sleep && (async (ms) => sleep(ms)),
      outward,
    };
    const call: { host?: Host } = { host };
    serveWith((message) => ((message && callOf.get(message)) ?? served.getStore())?.host);
    if (serving++ === 0) [fetchBefore, globalThis.fetch] = [globalThis.fetch, fakeFetch];
    try {
      return await served.run(call, action);
    } finally {
      call.host = undefined;
      if (--serving === 0) globalThis.fetch = fetchBefore;
    }
  }

  #outward(): Outward {
    const fakes = this.#fakes;
    const send = (request: http.Request) => {
      this.requests.push(request);
      if (!fakes.http) throw new http.HttpError("denied", "FakeHost was given no `http`");
      return fakes.http(request);
    };
    const run = (statement: string, params: sql.Value[]) => {
      this.statements.push([statement, params]);
      if (!fakes.sql) throw new sql.SqlError("denied", "FakeHost was given no `sql`");
      return fakes.sql(statement, params);
    };
    let last: Promise<unknown> = Promise.resolve();
    const runInTurn = (statement: string, params: sql.Value[]) => {
      const answer = last.then(() => run(statement, params));
      last = answer.catch(() => undefined);
      return answer;
    };
    const blocking: Requests = {
      send: (request) => new http.Response(atOnce(send(request))),
      execute: (statement, params) => changed(atOnce(run(statement, params))),
      query: (statement, params) => rows(atOnce(run(statement, params))),
      get: (key) => this.kv.get(key),
      set: (key, value) => void this.kv.set(key, value),
      delete: (key) => void this.kv.delete(key),
    };
    return {
      dialect: () => fakes.sql && (fakes.dialect ?? "postgres"),
      blocking: () => blocking,
      awaited: {
        ...blocking,
        send: async (request, signal) => new http.Response(await unlessAborted(send(request), signal)),
        execute: (statement, params) => runInTurn(statement, params).then(changed),
        query: (statement, params) => runInTurn(statement, params).then(rows),
      },
    };
  }
}

function changed(answer: sql.Row[] | number): number {
  return typeof answer === "number" ? answer : answer.length;
}

function rows(answer: sql.Row[] | number): sql.Row[] {
  return typeof answer === "number" ? [] : answer;
}

function atOnce<T>(answer: Eventually<T>): T {
  if (answer instanceof Promise) throw new TypeError("an async fake cannot answer a function that blocks");
  return answer;
}

function unlessAborted<T>(answer: Eventually<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    // The timer of `AbortSignal.timeout` does not keep Node running, and a fake that never answers does not either.
    const awake = signal && setInterval(() => undefined, 1000);
    const abort = () => {
      clearInterval(awake);
      reject(signal?.reason);
    };
    signal?.addEventListener("abort", abort, { once: true });
    void Promise.resolve(answer)
      .then(resolve, reject)
      .finally(() => clearInterval(awake));
  });
}
