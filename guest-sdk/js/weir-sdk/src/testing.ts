/**
 * Runs a plugin natively, against fake capabilities.
 *
 * ```ts
 * const host = new FakeHost({ http: () => ({ status: 503 }) });
 * const outcome = await host.handle(plugin, message({ id: "o-1" }), { url: "https://shop.example/orders" });
 * assert.deepEqual(outcome, unavailable("HTTP 503"));
 * ```
 */

import { completed } from "./fetch.ts";
import { type Host, type LogLevel, type Outward, serveWith } from "./host.ts";
import * as http from "./http.ts";
import {
  type Data,
  type HeaderInit,
  Message,
  type Priority,
  headerList,
  optionalBytes,
  toText,
} from "./message.ts";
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

/** Each may throw its capability's error. Without one, that capability is denied. */
export interface Fakes {
  /** Answers each request, those of `fetch` too. */
  http?(request: http.Request): http.ResponseParts;
  /** Answers each statement with rows, or with the number of changed rows. */
  sql?(statement: string, params: sql.Value[]): sql.Row[] | number;
  dialect?: sql.Dialect;
}

/** Records what a plugin does. One serves at a time, so await each call before the next. */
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
    return this.serve(async () => (await plugin.start(settings))(batch));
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
    const host: Host = {
      log: (...line) => this.logs.push(line),
      add: (...sample) => this.added.push(sample),
      observe: (...sample) => this.observed.push(sample),
      outward,
    };
    const [hostBefore, fetchBefore] = [serveWith(host), globalThis.fetch];
    globalThis.fetch = completed(fetchThroughHost);
    try {
      return await action();
    } finally {
      serveWith(hostBefore);
      globalThis.fetch = fetchBefore;
    }
  }

  #outward(): Outward {
    const fakes = this.#fakes;
    const run = (statement: string, params: sql.Value[]) => {
      this.statements.push([statement, params]);
      if (!fakes.sql) throw new sql.SqlError("denied", "FakeHost was given no `sql`");
      return fakes.sql(statement, params);
    };
    return {
      send: (request) => {
        this.requests.push(request);
        if (!fakes.http) throw new http.HttpError("denied", "FakeHost was given no `http`");
        return new http.Response(fakes.http(request));
      },
      dialect: () => fakes.sql && (fakes.dialect ?? "postgres"),
      execute(statement, params) {
        const answer = run(statement, params);
        return typeof answer === "number" ? answer : answer.length;
      },
      query(statement, params) {
        const answer = run(statement, params);
        return typeof answer === "number" ? [] : answer;
      },
      get: (key) => this.kv.get(key),
      set: (key, value) => this.kv.set(key, value),
      delete: (key) => this.kv.delete(key),
    };
  }
}

async function fetchThroughHost(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const sent = {
    headers: Object.fromEntries(request.headers),
    body: new Uint8Array(await request.arrayBuffer()),
  };
  try {
    const { status, headers, body } = http.request(request.method, request.url, sent);
    const pairs = headers.map(({ name, value }): [string, string] => [name, value ? toText(value) : ""]);
    return new Response(body.length ? body.slice() : null, { status, headers: pairs });
  } catch (cause) {
    // `fetch` fails in one way, whatever the cause.
    throw cause instanceof http.HttpError ? new TypeError("NetworkError", { cause }) : cause;
  }
}
