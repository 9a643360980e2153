// Tells the operator about an exception: its message first, then its stack, innermost frame first.

import * as log from "./log.ts";

// The host cuts a reason at 1,024 bytes and a line of the log at 900.
const MESSAGE_CHARS = 300;
const LINE_CHARS = 800;
const LOG_LINES = 8;
const CAUSES = 5;

/** For each line of the bundle, an index into `files` and a line there. The build appends it. */
declare function __weirOrigins(): { files: string[]; lines: ([number, number] | 0)[] };

/** Logs the whole, and returns as much as fits a reason. */
export function report(error: unknown): string {
  const whole = describe(error, (LINE_CHARS * LOG_LINES) / 2).slice(0, LINE_CHARS * LOG_LINES);
  for (let at = 0; at < whole.length; at += LINE_CHARS) log.error(whole.slice(at, at + LINE_CHARS));
  return describe(error, MESSAGE_CHARS).slice(0, LINE_CHARS);
}

function describe(thrown: unknown, messageChars: number): string {
  const parts: string[] = [];
  let error = thrown;
  for (let depth = 0; depth < CAUSES && (depth === 0 || error !== undefined); depth++) {
    const text = isError(error) || typeof error !== "object" ? String(error) : asJson(error);
    const message = text.length > messageChars ? `${text.slice(0, messageChars)}…` : text;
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

function frames(stack: string): string[] {
  const lines = stack.split("\n");
  if (typeof __weirOrigins === "undefined")
    return lines.map((line) => line.trim()).filter((line) => line.startsWith("at "));
  const origins = __weirOrigins();
  return lines.flatMap((frame) => {
    const [, name, line] = /^(?:async\*)?(.*)@bundle\.js:(\d+):\d+$/.exec(frame) ?? [];
    const origin = origins.lines[Number(line) - 1];
    return origin ? [`at ${name || "<anonymous>"} (${origins.files[origin[0]]}:${origin[1]})`] : [];
  });
}
