// What a plugin reads, and the bytes that it writes.

import { type JsonOptions, parse } from "./json.ts";

/** Text is sent as UTF-8. */
export type Data = Uint8Array | string;
export type Priority = "critical" | "important" | "normal" | "background";

export interface Header {
  name: string;
  value?: Uint8Array;
}

/** An object, a message's `headers`, or pairs such as a `Map` or `Headers` has. */
export type HeaderInit =
  | Record<string, Data>
  | Iterable<{ name: string; value?: Data } | readonly [name: string, value: Data | undefined]>;

/** A message as the WIT has it. */
export interface RawMessage {
  id: { high: bigint; low: bigint };
  topic: string;
  position?: { partition: number; offset: bigint };
  timestampMs: bigint;
  key?: Uint8Array;
  payload?: Uint8Array;
  headers: Header[];
  attempt: number;
  priority: Priority;
}

const encoder = new TextEncoder();
const strictDecoder = new TextDecoder("utf-8", { fatal: true });

// Fields that are only declared are set once and not twice, which counts in an interpreter.
export class Message {
  readonly #id: RawMessage["id"];
  readonly #call: unknown;
  declare readonly topic: string;
  declare readonly partition?: number;
  declare readonly offset?: number;
  declare readonly timestampMs: number;
  declare readonly key?: Uint8Array;
  declare readonly payload?: Uint8Array;
  declare readonly headers: Header[];
  /** Counts from 1. */
  declare readonly attempt: number;
  declare readonly priority: Priority;

  /** The async call that it was given to. */
  static callOf(message: Message): unknown {
    return message.#call;
  }

  constructor(raw: RawMessage, call?: unknown) {
    this.#id = raw.id;
    this.#call = call;
    this.topic = raw.topic;
    this.partition = raw.position?.partition;
    this.offset = raw.position && Number(raw.position.offset);
    this.timestampMs = Number(raw.timestampMs);
    this.key = optionalBytes(raw.key);
    this.payload = optionalBytes(raw.payload);
    this.headers = raw.headers.length === 0 ? [] : headerList(raw.headers);
    this.attempt = raw.attempt;
    this.priority = raw.priority;
  }

  /** A UUID, the same on every redelivery and replay. */
  get id(): string {
    const hex = ((this.#id.high << 64n) | this.#id.low).toString(16).padStart(32, "0");
    return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-${hex.slice(12, 16)}-${hex.slice(16, 20)}-${hex.slice(20)}`;
  }

  /** The payload as UTF-8, empty if there is none. Throws for other bytes. */
  text(): string {
    return this.payload ? toText(this.payload) : "";
  }

  /** The payload as JSON. A whole number beyond 2^53 is a `bigint`. Nothing checks that it is a `T`. */
  json<T = unknown>(options?: JsonOptions): T {
    return parse(this.text(), options);
  }

  /** The last header with this name, as UTF-8. `headers` has the bytes. */
  header(name: string): string | undefined {
    const value = this.headers.findLast((header) => header.name === name)?.value;
    return value && toText(value);
  }
}

export function toText(bytes: Uint8Array): string {
  return strictDecoder.decode(bytes);
}

export function toBytes(data: Data): Uint8Array {
  if (typeof data === "string") return encoder.encode(data);
  if (data instanceof Uint8Array) return data;
  // The bindings live in another realm, whose arrays fail `instanceof` here and in the plugin's libraries.
  const view: unknown = data;
  if (ArrayBuffer.isView(view)) return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  throw new TypeError(`expected a string or a Uint8Array, got ${typeof data}`);
}

export function optionalBytes(data: Data | null | undefined): Uint8Array | undefined {
  if (data instanceof Uint8Array) return data;
  return data === undefined || data === null ? undefined : toBytes(data);
}

/** For bytes that are read later, when the plugin may have used its buffer again. */
export function copiedBytes(data: Data): Uint8Array {
  return typeof data === "string" ? encoder.encode(data) : new Uint8Array(toBytes(data));
}

export function optionalCopy(data: Data | null | undefined): Uint8Array | undefined {
  return data === undefined || data === null ? undefined : copiedBytes(data);
}

export function headerList(headers: HeaderInit = [], bytesOf = optionalBytes): Header[] {
  const entries = Array.isArray(headers)
    ? headers
    : Symbol.iterator in headers
      ? [...headers]
      : Object.entries(headers);
  const list: Header[] = [];
  for (let at = 0; at < entries.length; at++) {
    const entry = entries[at];
    const isPair = !("name" in entry);
    list[at] = {
      name: isPair ? entry[0] : entry.name,
      value: bytesOf(isPair ? entry[1] : entry.value),
    };
  }
  return list;
}
