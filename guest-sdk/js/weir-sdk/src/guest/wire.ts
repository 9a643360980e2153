// The SDK's requests, rows and outcomes to and from the WIT's.

import type { Request as RawRequest } from "weir:worker/http@1.0.0";
import type { Rows } from "weir:worker/sql@1.0.0";
import type { Operation, Outcome as RawOutcome } from "weir:worker/stepped@1.0.0";

import type { Request } from "../http.ts";
import { type Outcome, markedReason } from "../outcome.ts";
import type { Row } from "../sql.ts";
import { lift } from "./sql-values.ts";

const MAX_U32 = 2 ** 32 - 1;

export function lowerRequest({ method, url, headers, body, timeoutMs }: Request): RawRequest {
  return { method, url, headers, body, timeoutMs: millis(timeoutMs, MAX_U32) };
}

export function liftRows({ columns, rows }: Rows): Row[] {
  return rows.map((row) => Object.fromEntries(row.map((value, at) => [columns[at], lift(value)])));
}

export function lowerTtl(ttlMs: number | undefined): bigint | undefined {
  const ttl = millis(ttlMs, Number.MAX_SAFE_INTEGER);
  return ttl === undefined ? undefined : BigInt(ttl);
}

export function sleepFor(ms: number): Operation {
  return { tag: "sleep", val: BigInt(ms > 0 ? Math.min(Math.ceil(ms * 1e6), Number.MAX_SAFE_INTEGER) : 0) };
}

export function lowerOutcome(outcome: Outcome): RawOutcome {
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
