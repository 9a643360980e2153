// The imports of wit/, as jco presents them. A failed `result` is thrown, with its case in `payload`.

declare module "weir:worker/log@1.0.0" {
  export function write(level: import("../host.ts").LogLevel, text: string): void;
}

declare module "weir:worker/metrics@1.0.0" {
  export function add(name: string, amount: number, labels: { name: string; value: string }[]): void;
  export function observe(name: string, value: number, labels: { name: string; value: string }[]): void;
}

declare module "weir:worker/http@1.0.0" {
  type Content = { headers: import("../message.ts").Header[]; body: Uint8Array };

  export type Request = Content & { method: string; url: string; timeoutMs?: number };
  export type Response = Content & { status: number; retryAfterMs?: number };

  export function send(request: Request): Response;
}

declare module "weir:worker/kv@1.0.0" {
  export function get(key: string): Uint8Array | undefined;
  export function set(key: string, value: Uint8Array, ttlMs?: bigint): void;
  function remove(key: string): void;
  export { remove as delete };
}

declare module "weir:worker/sql@1.0.0" {
  export type Value =
    | { tag: "null" }
    | { tag: "boolean"; val: boolean }
    | { tag: "integer" | "timestamp"; val: bigint }
    | { tag: "float"; val: number }
    | { tag: "decimal" | "text" | "uuid" | "json"; val: string }
    | { tag: "bytes"; val: Uint8Array }
    | { tag: "other"; val: import("../sql.ts").Other };
  export type Rows = { columns: string[]; rows: Value[][] };

  export function grantedDialect(): import("../sql.ts").Dialect | undefined;
  export function execute(statement: string, params: Value[]): bigint;
  export function query(statement: string, params: Value[]): Rows;
}

declare module "weir:worker/calls@1.0.0" {
  export function enter(call: number): void;
}

// Only types, since the plugin exports this interface.
declare module "weir:worker/stepped@1.0.0" {
  export type Statement = { text: string; params: import("weir:worker/sql@1.0.0").Value[] };

  export type Operation =
    | { tag: "sleep"; val: bigint }
    | { tag: "http-send"; val: import("weir:worker/http@1.0.0").Request }
    | { tag: "sql-execute" | "sql-query"; val: Statement }
    | { tag: "kv-get" | "kv-delete"; val: string }
    | { tag: "kv-set"; val: { key: string; value: Uint8Array; ttlMs?: bigint } };

  /** A `sleep` has no result. */
  export type Answer = {
    val?: { tag: "ok"; val: unknown } | { tag: "err"; val: { tag: string; val?: string } };
  };

  export interface Outcome {
    tag: import("../outcome.ts").Outcome["kind"];
    val: import("../outcome.ts").Published[] | { reason: string; afterMs?: number } | string;
  }

  export interface Input {
    cancelled: Uint32Array;
    completions: { request: number; answer: Answer }[];
    calls: { id: number; messages: number }[];
    messages: Uint8Array;
  }

  export interface Output {
    abandoned: Uint32Array;
    requests: { id: number; call: number; operation: Operation }[];
    ended: Uint32Array;
    outcomes: Outcome[];
  }
}
