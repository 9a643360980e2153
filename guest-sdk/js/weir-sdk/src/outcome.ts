// What a handler answers for a message.

import { type Data, type Header, type HeaderInit, headerList, optionalCopy } from "./message.ts";
import { place } from "./stack.ts";

/** A record for a topic in the pipeline's `allow.publish`. */
export interface Publish {
  topic: string;
  key?: Data;
  payload?: Data;
  headers?: HeaderInit;
}

export interface Published {
  topic: string;
  key?: Uint8Array;
  payload?: Uint8Array;
  headers: Header[];
}

export type Outcome =
  | { kind: "done"; records: Published[] }
  | { kind: "retry" | "unavailable"; reason: string; afterMs?: number }
  | { kind: "reject"; reason: string };

interface Delay {
  /** Replaces the pipeline's backoff. */
  afterMs?: number;
}

/** `TYPE@FILE:LINE`. The host shows it in the log and the status, since a reason may quote the message. */
const origins = new WeakMap<Outcome, string>();

/** Finished, once the broker has these records. */
export function done(...records: Publish[]): Outcome {
  return { kind: "done", records: records.length === 0 ? [] : records.map(published) };
}

/** This message failed, and may pass later. Spends an attempt. */
export function retry(reason: string, { afterMs }: Delay = {}): Outcome {
  return failure("retry", reason, { afterMs, origin: `@${place()}` });
}

/** The downstream would fail any message. Spends no attempt, and slows the pipeline. */
export function unavailable(reason: string, { afterMs }: Delay = {}): Outcome {
  return failure("unavailable", reason, { afterMs, origin: `@${place()}` });
}

/** This message can never pass. A dead letter, unless the downstream refuses every message. */
export function reject(reason: string): Outcome {
  return failure("reject", reason, { origin: `@${place()}` });
}

/** For the SDK's own mappings, which are no choice of the plugin's code. */
export function failure(
  kind: Exclude<Outcome["kind"], "done">,
  text: string,
  { afterMs, origin }: Delay & { origin?: string } = {},
): Outcome {
  const reason = String(text);
  const outcome: Outcome = kind === "reject" ? { kind, reason } : { kind, reason, afterMs };
  if (origin) origins.set(outcome, origin);
  return outcome;
}

/** The reason with its origin, which the host takes off again. */
export function markedReason(outcome: Outcome): string {
  const [reason, origin] = ["reason" in outcome ? outcome.reason : "", origins.get(outcome)];
  return origin ? `${reason}\x1f${origin}` : reason;
}

/** A failure of `http`, `sql` or `kv`. If the handler does not catch it, it answers with `outcome()`. */
export abstract class CapabilityError extends Error {
  abstract outcome(): Outcome;
}

function published({ topic, key, payload, headers }: Publish): Published {
  return {
    topic,
    key: optionalCopy(key),
    payload: optionalCopy(payload),
    headers: headerList(headers, optionalCopy),
  };
}
