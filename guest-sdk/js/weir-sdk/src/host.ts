// The seam between the capabilities and what serves them: Weir in a component, a fake in a test.

import type * as http from "./http.ts";
import type { Message } from "./message.ts";
import type { Labels } from "./metrics.ts";
import type * as sql from "./sql.ts";

export type LogLevel = "debug" | "info" | "warn" | "error";

export interface Host {
  log(level: LogLevel, text: string): void;
  add(name: string, amount: number, labels: Labels): void;
  observe(name: string, value: number, labels: Labels): void;
  /** Without it, a timer serves. */
  sleep?(ms: number): Promise<void>;
  /** A policy has none. */
  outward?: Outward;
}

export interface Outward {
  dialect(): sql.Dialect | undefined;
  /** Throws if the running code may make no request. */
  blocking(): Requests;
  readonly awaited: AwaitedRequests;
}

export interface Requests {
  /** Only a request that is awaited can be aborted. */
  send(request: http.Request, signal?: AbortSignal): http.Response;
  execute(statement: string, params: sql.Value[]): number;
  query(statement: string, params: sql.Value[]): sql.Row[];
  get(key: string): Uint8Array | undefined;
  set(key: string, value: Uint8Array, ttlMs?: number): void;
  delete(key: string): void;
}

export type Eventually<T> = T | Promise<T>;

/** A statement comes with its message. Any other request is the running call's. */
export type AwaitedRequests = {
  [Name in keyof Requests]: (
    ...args: [...Parameters<Requests[Name]>, ...(Name extends "execute" | "query" ? [Message] : [])]
  ) => Eventually<ReturnType<Requests[Name]>>;
};

let find: (message?: Message) => Host | undefined = () => undefined;

export function serveWith(finder: (message?: Message) => Host | undefined): void {
  find = finder;
}

export function host(message?: Message): Host {
  const current = find(message);
  if (!current) throw new Error("a capability can be used only while Weir or a FakeHost calls the plugin");
  return current;
}

export function outward(message?: Message): Outward {
  const { outward } = host(message);
  if (!outward) throw new Error("a policy is offered no http, sql or kv");
  return outward;
}
