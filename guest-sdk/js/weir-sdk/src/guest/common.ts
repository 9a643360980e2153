// What the worlds `handler` and `policy` share.

import { write } from "weir:worker/log@1.0.0";
import * as metrics from "weir:worker/metrics@1.0.0";

import { type Host, serveWith } from "../host.ts";
import { parse } from "../json.ts";
import type { Labels } from "../metrics.ts";
import { markedReason } from "../outcome.ts";
import { CallFailed, type Settings } from "../plugin.ts";

export const commonHost: Host = {
  log: write,
  add: (name, amount, labels) => metrics.add(name, amount, labelList(labels)),
  observe: (name, value, labels) => metrics.observe(name, value, labelList(labels)),
};

export async function start<T>(
  plugin: { start(settings: Settings): Promise<T> },
  host: Host,
  json: string,
): Promise<T> {
  serveWith(() => host);
  try {
    return await plugin.start(parse(json));
  } catch (error) {
    // The bindings take a thrown string for the refusal, and trap on an Error.
    throw error instanceof Error ? error.message : String(error);
  }
}

/** The host takes the last error lines for the trap's reason, and does not log them. */
export function trap(error: unknown): never {
  if (!(error instanceof CallFailed)) throw error;
  write("error", markedReason(error.outcome));
  throw "";
}

function labelList(labels: Labels): { name: string; value: string }[] {
  return Object.entries(labels).map(([name, value]) => ({ name, value: String(value) }));
}
