// `fetch` on the host's `http`, and what the engine's own `fetch` lacks.

import { Fetched, HOP_HEADERS } from "./fetched.ts";
import { outward } from "./host.ts";
import * as http from "./http.ts";
import { parse } from "./json.ts";
import { type Header, toBytes } from "./message.ts";

const REDIRECTS = [301, 302, 303, 307, 308];
const PLAIN_NAME = /^[\w-]+$/;
const PLAIN_VALUE = /^(?! )[ -~]*[!-~]$/;

/** Adds the redirect modes, and a `json()` that rounds no id. */
export function completed(plain: typeof fetch): typeof fetch {
  return async (input, init) => {
    const request = input instanceof Request ? input : undefined;
    const mode = init?.redirect ?? request?.redirect ?? "follow";
    let options = init;
    if (mode !== "follow") {
      // The host follows redirects, so it has to be told.
      const headers = new Headers(init?.headers ?? request?.headers);
      headers.set("weir-redirect", "manual");
      options = { ...init, headers };
    }
    const response = await plain(input, options);
    if (mode === "error" && REDIRECTS.includes(response.status)) {
      throw new TypeError(`HTTP ${response.status}, and the request allows no redirect`);
    }
    if (response instanceof Fetched) return response;
    return Object.defineProperty(response, "json", {
      value: async () => parse(await response.text()),
      configurable: true,
      writable: true,
    });
  };
}

/** Makes no `Request` and no stream unless it is given one, since those cost the engine more than all the rest. */
export async function fetchThroughHost(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const request = input instanceof Request ? input : undefined;
  const url = new URL(request?.url ?? String(input)).href;
  const method = String(init?.method ?? request?.method ?? "GET").toUpperCase();
  const signal = (init?.signal === undefined ? request?.signal : init.signal) ?? undefined;
  const headers = headersOf(init?.headers ?? request?.headers);
  const given = init?.body ?? undefined;
  if (given !== undefined && (method === "GET" || method === "HEAD")) {
    throw new TypeError(`a ${method} request cannot have a body`);
  }

  let body: string | Uint8Array | undefined;
  let type: string | null = null;
  if (typeof given === "string") {
    body = given;
    type = "text/plain;charset=UTF-8";
  } else if (given instanceof Uint8Array) {
    body = given;
  } else if (given !== undefined) {
    const holder = new Response(given);
    type = holder.headers.get("content-type");
    body = new Uint8Array(await holder.arrayBuffer());
  } else if (request) {
    body = new Uint8Array(await request.arrayBuffer());
  }
  if (type && !headers.some(({ name }) => name === "content-type"))
    headers.push(header("content-type", type));

  if (signal?.aborted) throw signal.reason;
  try {
    return new Fetched(
      url,
      await outward().awaited.send(new http.Request(method, url, { headers, body }), signal),
    );
  } catch (cause) {
    // `fetch` fails in one way, whatever the cause.
    if (!(cause instanceof http.HttpError)) throw cause;
    throw new TypeError("NetworkError when attempting to fetch resource", { cause });
  }
}

/** Leaves out those that the host sets, as the standard does. */
function headersOf(given: HeadersInit = {}): Header[] {
  const headers: Header[] = [];
  const add = (value: string, name: string) => {
    if (name !== "content-length" && !HOP_HEADERS.includes(name)) headers.push(header(name, value));
  };
  if (given instanceof Headers) given.forEach(add);
  else if (isPlain(given)) for (const name in given) add(given[name], name.toLowerCase());
  else new Headers(given).forEach(add);
  return headers;
}

/** Whether `Headers` would have nothing to refuse or tidy. */
function isPlain(given: HeadersInit): given is Record<string, string> {
  if (Object.getPrototypeOf(given) !== Object.prototype) return false;
  for (const name in given) {
    const value: unknown = Reflect.get(given, name);
    if (typeof value !== "string" || !PLAIN_NAME.test(name) || !PLAIN_VALUE.test(value)) return false;
  }
  return true;
}

/** Each character of a value is one byte. */
function header(name: string, text: string): Header {
  const value = toBytes(text);
  return {
    name,
    value: value.length === text.length ? value : Uint8Array.from(text, (char) => char.charCodeAt(0)),
  };
}
