// HTTP, SQL and `kv` as requests of the running call, which a later step answers.

import type { Response as RawResponse } from "weir:worker/http@1.0.0";
import type { Operation, Statement } from "weir:worker/stepped@1.0.0";

import type { AwaitedRequests, Requests } from "../host.ts";
import { HttpError, Response } from "../http.ts";
import { KvError } from "../kv.ts";
import { Message, optionalBytes } from "../message.ts";
import { SqlError, type Value } from "../sql.ts";
import { type Call, CallEnded, abandon, runningCall } from "./calls.ts";
import { owner } from "./context.ts";
import { lower } from "./sql-values.ts";
import { liftRows, lowerRequest, lowerTtl } from "./wire.ts";

/** After that a call that is over gets no answer, or a loop that retries at once would hold up the instance. */
const REFUSALS = 100;

// The bindings read these values only when the step ends. By then another call may have used the same buffer, and a
// value of a wrong type would trap.
export const requests: AwaitedRequests = {
  send(request, signal) {
    const val = lowerRequest(request);
    val.method = text(val.method);
    for (let at = 0; at < val.headers.length; at++) {
      const { name, value } = val.headers[at];
      val.headers[at] = { name: text(name), value: value && copy(value) };
    }
    val.body = copy(val.body);
    return ask({ tag: "http-send", val }, HttpError, (parts: RawResponse) => new Response(parts), undefined, signal);
  },
  execute: (text, params, message) => ask({ tag: "sql-execute", val: statement(text, params) }, SqlError, Number, message),
  query: (text, params, message) => ask({ tag: "sql-query", val: statement(text, params) }, SqlError, liftRows, message),
  get: (key) => ask({ tag: "kv-get", val: text(key) }, KvError, optionalBytes),
  set(key, value, ttlMs) {
    const val = { key: text(key), value: copy(value), ttlMs: lowerTtl(ttlMs) };
    return ask({ tag: "kv-set", val }, KvError, () => undefined);
  },
  delete: (key) => ask({ tag: "kv-delete", val: text(key) }, KvError, () => undefined),
};

/** The blocking functions, for a call that is over. */
export const refused: Requests = {
  send: refuse,
  execute: refuseStatement,
  query: refuseStatement,
  get: refuse,
  set: refuse,
  delete: refuse,
};

function refuse(): never {
  throw new CallEnded();
}

function refuseStatement(source: string): never {
  runningCall().drop({ tag: "sql-execute", val: statement(source, []) });
  refuse();
}

function ask<Raw, T>(
  operation: Operation,
  Failure: new (kind: never, cause: string) => Error,
  lift: (raw: Raw) => T,
  message?: Message,
  signal?: AbortSignal,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const call = message ? (Message.callOf(message) as Call) : runningCall();
    if (call.isOver) {
      call.drop(operation);
      const runner = (owner() ?? call) as Call;
      if (!runner.isOver || (runner.refusals = (runner.refusals ?? 0) + 1) <= REFUSALS) reject(new CallEnded());
      return;
    }
    const abort = () => {
      abandon(request);
      reject(signal?.reason);
    };
    const request = call.request(operation, {
      answered({ val: result }) {
        signal?.removeEventListener("abort", abort);
        if (result?.tag === "err") reject(new Failure(result.val.tag as never, result.val.val ?? ""));
        else resolve(lift(result?.val as Raw));
      },
      ended() {
        signal?.removeEventListener("abort", abort);
        reject(new CallEnded());
      },
    });
    signal?.addEventListener("abort", abort, { once: true });
  });
}

function statement(source: string, params: Value[]): Statement {
  const values = params.map((param) => {
    const value = lower(param);
    if (value.tag === "bytes") return { ...value, val: copy(value.val) };
    if (value.tag !== "other") return value;
    return { ...value, val: { typeName: text(value.val.typeName), data: copy(value.val.data) } };
  });
  return { text: text(source), params: values };
}

function copy(bytes: Uint8Array): Uint8Array {
  return new Uint8Array(bytes);
}

function text(value: unknown): string {
  if (typeof value !== "string") throw new TypeError(`expected a string, got ${typeof value}`);
  return value;
}
