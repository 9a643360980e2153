// Values that outlive a call, private to the pipeline. Needs `allow.kv`.
// A write takes effect at once, so it stays even if the message is then retried.

import { outward } from "./host.ts";
import { type Data, toBytes, toText } from "./message.ts";
import { CapabilityError, type Outcome, failure } from "./outcome.ts";

export type ErrorKind = "denied" | "unavailable" | "limit";

export class KvError extends CapabilityError {
  override name = "KvError";
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, cause: string) {
    super(cause);
    this.kind = kind;
  }

  /** A missing grant or store is no fault of the message, so it is unavailable. A limit is retry. */
  outcome(): Outcome {
    return failure(this.kind === "limit" ? "retry" : "unavailable", this.message);
  }
}

export function get(key: string): Uint8Array | undefined {
  return outward().blocking().get(key);
}

/** The value as UTF-8. */
export function getText(key: string): string | undefined {
  const value = get(key);
  return value && toText(value);
}

/** Replaces the value and its expiry. Without `ttlMs` it stays until deleted. */
export function set(key: string, value: Data, { ttlMs }: { ttlMs?: number } = {}): void {
  outward().blocking().set(key, toBytes(value), ttlMs);
}

function remove(key: string): void {
  outward().blocking().delete(key);
}

export { remove as delete };

/** As `get`, but other calls run meanwhile. */
export async function getAsync(key: string): Promise<Uint8Array | undefined> {
  return await outward().awaited.get(key);
}

export async function getTextAsync(key: string): Promise<string | undefined> {
  const value = await outward().awaited.get(key);
  return value && toText(value);
}

export async function setAsync(key: string, value: Data, { ttlMs }: { ttlMs?: number } = {}): Promise<void> {
  await outward().awaited.set(key, toBytes(value), ttlMs);
}

export async function deleteAsync(key: string): Promise<void> {
  await outward().awaited.delete(key);
}
