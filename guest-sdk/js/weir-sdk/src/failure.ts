// Tells the operator about an exception: its message first, then its stack, innermost frame first.

import { type Outcome, failure } from "./outcome.ts";
import { frames, place } from "./stack.ts";

// The host cuts a reason at 1,024 bytes, and that of a trap at 900.
const MESSAGE_CHARS = 300;
const REASON_CHARS = 800;
const CAUSES = 5;

/** A `retry`. Logs nothing, since an exception may quote the message. */
export function report(error: unknown): Outcome {
  // An error's `name` may be set from anything, and its class's name may not.
  const origin = isError(error) ? `${error.constructor?.name || "Error"}@${place(error)}` : "Error@";
  return failure("retry", describe(error).slice(0, REASON_CHARS), { origin });
}

function describe(thrown: unknown): string {
  const parts: string[] = [];
  let error = thrown;
  for (let depth = 0; depth < CAUSES && (depth === 0 || error !== undefined); depth++) {
    const text = isError(error) || typeof error !== "object" ? String(error) : asJson(error);
    const message = text.length > MESSAGE_CHARS ? `${text.slice(0, MESSAGE_CHARS)}…` : text;
    parts.push(depth === 0 ? message : `caused by ${message}`);
    if (!isError(error)) break;
    parts.push(...frames(error.stack ?? ""));
    error = error.cause;
  }
  return parts.join(" | ");
}

/** The bindings throw from another realm, whose errors fail `instanceof`. */
function isError(value: unknown): value is Error {
  return value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
}

function asJson(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    return "an object that is no Error";
  }
}
