// HTTP through the host, to the addresses in the pipeline's `allow.http`. Unlike `fetch`, it says why a
// request failed.

import { outward } from "./host.ts";
import { type JsonOptions, parse, stringify } from "./json.ts";
import { type Data, type Header, type HeaderInit, headerList, toBytes, toText } from "./message.ts";
import { CapabilityError, type Outcome, done, failure } from "./outcome.ts";

const EXCERPT_BYTES = 200;
const UNAVAILABLE = [301, 302, 307, 308, 401, 403, 429, 502, 503, 504];
/** All of an address but its path, since the rest often holds a token. */
const AROUND_PATH = /^[^/?#]*\/\/[^/?#]*|[?#].*/g;

export type ErrorKind = "denied" | "connect" | "timeout" | "too-large" | "other";

/** No response came. Any status is a response, and no error. */
export class HttpError extends CapabilityError {
  override name = "HttpError";
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, cause = "") {
    const texts = {
      denied: `HTTP request denied: ${cause}`,
      connect: `cannot connect to ${cause}`,
      timeout: "the HTTP request timed out",
      "too-large": "the HTTP response is past the pipeline's size limit",
      other: `the HTTP request failed: ${cause}`,
    };
    super(texts[kind]);
    this.kind = kind;
  }

  /** A missing grant or connection is no fault of the message, so it is unavailable. The rest is retry. */
  outcome(): Outcome {
    return failure(this.kind === "denied" || this.kind === "connect" ? "unavailable" : "retry", this.message);
  }
}

class Content {
  declare readonly headers: Header[];
  declare readonly body: Uint8Array;

  constructor(headers: HeaderInit | undefined, body: Data | undefined) {
    this.headers = headerList(headers);
    this.body = toBytes(body ?? "");
  }

  header(name: string): string | undefined {
    const value = this.headers.find((header) => header.name.toLowerCase() === name.toLowerCase())?.value;
    return value && new TextDecoder().decode(value);
  }

  text(): string {
    return toText(this.body);
  }

  json<T = unknown>(options?: JsonOptions): T {
    return parse(this.text(), options);
  }
}

export interface Options {
  headers?: HeaderInit;
  body?: Data;
  /** In place of `body`. Also sets `Content-Type`, unless `headers` does. */
  json?: unknown;
  /** Without one, the request may take nearly all that is left of the call's timeout. */
  timeoutMs?: number;
}

export class Request extends Content {
  declare readonly method: string;
  declare readonly url: string;
  declare readonly timeoutMs?: number;

  constructor(method: string, url: string | URL, { headers, body, json, timeoutMs }: Options = {}) {
    super(headers, json === undefined ? body : stringify(json));
    this.method = method;
    this.url = String(url);
    this.timeoutMs = timeoutMs;
    if (json !== undefined && this.header("content-type") === undefined) {
      this.headers.push({ name: "content-type", value: toBytes("application/json") });
    }
  }
}

export interface ResponseParts {
  status: number;
  headers?: HeaderInit;
  body?: Data;
  retryAfterMs?: number;
}

export class Response extends Content {
  declare readonly status: number;
  declare readonly retryAfterMs?: number;

  constructor({ status, headers, body, retryAfterMs }: ResponseParts) {
    super(headers, body);
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }

  /** The status, and a redirect's path or the start of the body, unless that may quote credentials. */
  summary(): string {
    const location = this.status >= 300 && this.status < 400 && this.header("location");
    if (location) return `HTTP ${this.status}: redirected to ${location.replace(AROUND_PATH, "") || "/"}`;
    const excerpt = new TextDecoder().decode(this.body.subarray(0, EXCERPT_BYTES)).trim();
    const isShown = excerpt && this.status !== 401 && this.status !== 403;
    return isShown ? `HTTP ${this.status}: ${excerpt}` : `HTTP ${this.status}`;
  }

  /**
   * 2xx is done. 301, 302, 307, 308, 401, 403, 429, 502, 503 and 504 are unavailable. 303, and any other 4xx
   * but 408 and 409, is reject. The rest is retry.
   */
  outcome(): Outcome {
    const { status, retryAfterMs: afterMs } = this;
    if (status >= 200 && status < 300) return done();
    const isRefusal = status === 303 || (status >= 400 && status < 500 && status !== 408 && status !== 409);
    const kind = UNAVAILABLE.includes(status) ? "unavailable" : isRefusal ? "reject" : "retry";
    return failure(kind, this.summary(), { afterMs, origin: `HTTP ${status}@` });
  }
}

export function request(method: string, url: string | URL, options?: Options): Response {
  return outward()
    .blocking()
    .send(new Request(method, url, options));
}

export function get(url: string | URL, options?: Options): Response {
  return request("GET", url, options);
}

export function post(url: string | URL, options?: Options): Response {
  return request("POST", url, options);
}

/** As `request`, but other calls run meanwhile. */
export async function requestAsync(method: string, url: string | URL, options?: Options): Promise<Response> {
  return await outward().awaited.send(new Request(method, url, options));
}

export function getAsync(url: string | URL, options?: Options): Promise<Response> {
  return requestAsync("GET", url, options);
}

export function postAsync(url: string | URL, options?: Options): Promise<Response> {
  return requestAsync("POST", url, options);
}

/** The outcome for a response of `fetch`, as `Response.outcome` gives it. Reads the body. */
export async function outcomeOf(response: globalThis.Response): Promise<Outcome> {
  const body = response.bodyUsed ? undefined : await response.arrayBuffer();
  if (response.ok) return done();
  const wait = response.headers.get("retry-after") ?? "";
  const waitMs = /^\d+$/.test(wait) ? Number(wait) * 1000 : Date.parse(wait) - Date.now();
  return new Response({
    status: response.status,
    headers: { location: response.headers.get("location") ?? "" },
    body: body && new Uint8Array(body),
    retryAfterMs: Number.isNaN(waitMs) ? undefined : Math.max(0, waitMs),
  }).outcome();
}
