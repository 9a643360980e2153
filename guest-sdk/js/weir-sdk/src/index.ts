/**
 * Write Weir handlers and policies in TypeScript or JavaScript.
 *
 * ```ts
 * import { done, handler, reject } from "weir-sdk";
 *
 * export default handler({
 *   handle: (message) => (message.payload?.length ? done() : reject("the payload is empty")),
 * });
 * ```
 *
 * An instance serves many calls, and may be replaced between any two. If `handle` is `async`, it serves them at once.
 */

export * as http from "./http.ts";
export * as kv from "./kv.ts";
export * as log from "./log.ts";
export * as metrics from "./metrics.ts";
export * as sql from "./sql.ts";
export type { JsonOptions } from "./json.ts";
export type { Data, Header, HeaderInit, Message, Priority } from "./message.ts";
export { CapabilityError, done, reject, retry, unavailable } from "./outcome.ts";
export type { Outcome, Publish } from "./outcome.ts";
export { bulkHandler, handler, policy } from "./plugin.ts";
export type { Handler, Policy, Settings } from "./plugin.ts";
export { defer, drop, rewrite, run, runDegraded } from "./pressure.ts";
export type { Decision, Level, Pressure } from "./pressure.ts";
export { sleep } from "./sleep.ts";
