// What a handler answers for a message.

import { type Data, type Header, type HeaderInit, headerList, optionalBytes } from "./message.ts";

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

/** Finished, once the broker has these records. */
export function done(...records: Publish[]): Outcome {
  return { kind: "done", records: records.map(published) };
}

/** This message failed, and may pass later. Spends an attempt. */
export function retry(reason: string, { afterMs }: Delay = {}): Outcome {
  return { kind: "retry", reason: String(reason), afterMs };
}

/** The downstream would fail any message. Spends no attempt, and slows the pipeline. */
export function unavailable(reason: string, { afterMs }: Delay = {}): Outcome {
  return { kind: "unavailable", reason: String(reason), afterMs };
}

/** This message can never pass. A dead letter at once. */
export function reject(reason: string): Outcome {
  return { kind: "reject", reason: String(reason) };
}

/** A failure of `http`, `sql` or `kv`. If the handler does not catch it, it answers with `outcome()`. */
export abstract class CapabilityError extends Error {
  abstract outcome(): Outcome;
}

function published({ topic, key, payload, headers }: Publish): Published {
  return { topic, key: optionalBytes(key), payload: optionalBytes(payload), headers: headerList(headers) };
}
