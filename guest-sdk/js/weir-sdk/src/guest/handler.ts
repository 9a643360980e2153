// The world `handler`.

import { send } from "weir:worker/http@1.0.0";
import * as kv from "weir:worker/kv@1.0.0";
import * as sql from "weir:worker/sql@1.0.0";

import type { Outward } from "../host.ts";
import { HttpError, Response } from "../http.ts";
import { KvError } from "../kv.ts";
import { Message, type RawMessage, optionalBytes } from "../message.ts";
import { type Outcome, type Published, markedReason } from "../outcome.ts";
import type { Handle, Handler } from "../plugin.ts";
import { SqlError } from "../sql.ts";
import { commonHost, start, trap } from "./common.ts";
import * as values from "./sql-values.ts";

const MAX_U32 = 2 ** 32 - 1;

interface RawOutcome {
  tag: Outcome["kind"];
  val: Published[] | { reason: string; afterMs?: number } | string;
}

const outward: Outward = {
  send({ method, url, headers, body, timeoutMs }) {
    const request = { method, url, headers, body, timeoutMs: millis(timeoutMs, MAX_U32) };
    return new Response(call(HttpError, () => send(request)));
  },
  dialect: sql.grantedDialect,
  execute: (statement, params) =>
    Number(call(SqlError, () => sql.execute(statement, params.map(values.lower)))),
  query(statement, params) {
    const { columns, rows } = call(SqlError, () => sql.query(statement, params.map(values.lower)));
    return rows.map((row) => Object.fromEntries(row.map((value, at) => [columns[at], values.lift(value)])));
  },
  get: (key) => optionalBytes(call(KvError, () => kv.get(key))),
  set(key, value, ttlMs) {
    const ttl = millis(ttlMs, Number.MAX_SAFE_INTEGER);
    call(KvError, () => kv.set(key, value, ttl === undefined ? undefined : BigInt(ttl)));
  },
  delete: (key) => call(KvError, () => kv.delete(key)),
};

export function exportsOf(plugin: Handler) {
  let handle: Handle;
  return {
    async init(settings: string): Promise<void> {
      handle = await start(plugin, { ...commonHost, outward }, settings);
    },

    async handle(batch: RawMessage[]): Promise<RawOutcome[]> {
      return (await handle(batch.map((message) => new Message(message))).catch(trap)).map(lower);
    },
  };
}

function call<Kind, T>(Failure: new (kind: Kind, cause: string) => Error, imported: () => T): T {
  try {
    return imported();
  } catch (error) {
    const { payload } = error as { payload?: { tag: Kind; val?: string } };
    throw payload ? new Failure(payload.tag, payload.val ?? "") : error;
  }
}

function lower(outcome: Outcome): RawOutcome {
  switch (outcome.kind) {
    case "done":
      return { tag: "done", val: outcome.records };
    case "reject":
      return { tag: "reject", val: markedReason(outcome) };
    default:
      return {
        tag: outcome.kind,
        val: { reason: markedReason(outcome), afterMs: millis(outcome.afterMs, MAX_U32) },
      };
  }
}

/** The bindings would wrap a number that is out of range. */
function millis(ms: number | undefined, most: number): number | undefined {
  return ms === undefined || Number.isNaN(ms) ? undefined : Math.min(Math.max(0, Math.ceil(ms)), most);
}
