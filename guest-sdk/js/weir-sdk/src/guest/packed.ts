// Reads messages in the form of wit/packed.wit.

import { type Header, Message, type Priority } from "../message.ts";

const PRIORITIES: Priority[] = ["critical", "important", "normal", "background"];
/** From the id to the offset. */
const FIXED_BYTES = 42;
const NONE = 0xffffffff;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class Unpacker {
  readonly #bytes: Uint8Array;
  readonly #view: DataView;
  #at = 0;

  constructor({ buffer, byteOffset, byteLength }: Uint8Array) {
    this.#bytes = new Uint8Array(buffer, byteOffset, byteLength);
    this.#view = new DataView(buffer, byteOffset, byteLength);
  }

  all(): Message[] {
    const messages = [];
    while (this.#at < this.#bytes.length) messages.push(this.next());
    return messages;
  }

  next(call?: unknown): Message {
    const view = this.#view;
    const at = this.#at;
    this.#at += FIXED_BYTES;
    const raw = {
      id: { high: view.getBigUint64(at, true), low: view.getBigUint64(at + 8, true) },
      timestampMs: view.getBigInt64(at + 16, true),
      attempt: view.getUint32(at + 24, true),
      priority: PRIORITIES[view.getUint8(at + 28)],
      position: view.getUint8(at + 29)
        ? { partition: view.getInt32(at + 30, true), offset: view.getBigInt64(at + 34, true) }
        : undefined,
      topic: decoder.decode(this.#field()),
      key: this.#field(),
      payload: this.#field(),
      headers: this.#headers(),
    };
    return new Message(raw, call);
  }

  #headers(): Header[] {
    const headers = [];
    const count = this.#view.getUint32(this.#at, true);
    this.#at += 4;
    for (let left = count; left > 0; left--) {
      headers.push({ name: decoder.decode(this.#field()), value: this.#field() });
    }
    return headers;
  }

  /** A copy, so that a call which waits long does not keep the other messages of its step. */
  #field(): Uint8Array | undefined {
    const start = this.#at + 4;
    const length = this.#view.getUint32(start - 4, true);
    this.#at = length === NONE ? start : start + length;
    return length === NONE ? undefined : this.#bytes.slice(start, start + length);
  }
}
