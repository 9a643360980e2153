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

  export function send(
    request: Content & { method: string; url: string; timeoutMs?: number },
  ): Content & { status: number; retryAfterMs?: number };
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

  export function grantedDialect(): import("../sql.ts").Dialect | undefined;
  export function execute(statement: string, params: Value[]): bigint;
  export function query(statement: string, params: Value[]): { columns: string[]; rows: Value[][] };
}
