// The seam between the capabilities and what serves them: Weir in a component, a fake in a test.

import type * as http from "./http.ts";
import type { Labels } from "./metrics.ts";
import type * as sql from "./sql.ts";

export type LogLevel = "debug" | "info" | "warn" | "error";

export interface Host {
  log(level: LogLevel, text: string): void;
  add(name: string, amount: number, labels: Labels): void;
  observe(name: string, value: number, labels: Labels): void;
  /** A policy has none. */
  outward?: Outward;
}

export interface Outward {
  send(request: http.Request): http.Response;
  dialect(): sql.Dialect | undefined;
  execute(statement: string, params: sql.Value[]): number;
  query(statement: string, params: sql.Value[]): sql.Row[];
  get(key: string): Uint8Array | undefined;
  set(key: string, value: Uint8Array, ttlMs?: number): void;
  delete(key: string): void;
}

let current: Host | undefined;

/** Returns the host that served before. */
export function serveWith(next: Host | undefined): Host | undefined {
  const before = current;
  current = next;
  return before;
}

export function host(): Host {
  if (!current) throw new Error("a capability can be used only while Weir or a FakeHost calls the plugin");
  return current;
}

export function outward(): Outward {
  const { outward } = host();
  if (!outward) throw new Error("a policy is offered no http, sql or kv");
  return outward;
}
