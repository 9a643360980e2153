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

export interface Startable<T> {
  start(settings: Settings): Promise<T>;
}

let unwrap: ((argument: string) => Promise<string>) | undefined;

/** `prepare` gets the argument of `init`, while no capability is offered yet, and gives the settings. */
export function beforeStart(prepare: (argument: string) => Promise<string>): void {
  unwrap = prepare;
}

export async function start<T>(plugin: Startable<T>, host: Host, argument: string): Promise<T> {
  const json = unwrap ? await unwrap(argument) : argument;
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
