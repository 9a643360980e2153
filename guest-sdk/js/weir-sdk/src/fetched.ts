// The `Response` of a `fetch` whose body is already whole. It makes `Headers` and a stream only when asked for them.

import type * as http from "./http.ts";
import { parse } from "./json.ts";

/** They concern one connection, which is the host's. */
export const HOP_HEADERS = [
  "connection",
  "host",
  "http2-settings",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "te",
  "transfer-encoding",
  "upgrade",
];
const WITHOUT_BODY = [204, 205, 304];
/** The reason phrases of a status's hundred, from its first on. */
const PHRASES: Record<number, string> = {
  2: "OK|Created|Accepted|Non-Authoritative Information|No Content|Reset Content|Partial Content|Multi-Status|Already Reported",
  3: "Multiple Choices|Moved Permanently|Found|See Other|Not Modified|Use Proxy||Temporary Redirect|Permanent Redirect",
  4:
    "Bad Request|Unauthorized|Payment Required|Forbidden|Not Found|Method Not Allowed|Not Acceptable|" +
    "Proxy Authentication Required|Request Timeout|Conflict|Gone|Length Required|Precondition Failed|" +
    "Payload Too Large|URI Too Long|Unsupported Media Type|Range Not Satisfiable|Expectation Failed|I'm a teapot|||" +
    "Misdirected Request|Unprocessable Entity|Locked|Failed Dependency||Upgrade Required||Precondition Required|" +
    "Too Many Requests||Request Header Fields Too Large",
  5:
    "Internal Server Error|Not Implemented|Bad Gateway|Service Unavailable|Gateway Timeout|HTTP Version Not Supported|" +
    "Variant Also Negotiates|Insufficient Storage|Loop Detected||Not Extended|Network Authentication Required",
};

const decoder = new TextDecoder();

export class Fetched extends Response {
  readonly #url: string;
  readonly #answer: http.Response;
  #headers?: Headers;
  /** Holds the body, once that was wanted as a stream. */
  #streamed?: Response;
  #isUsed = false;

  constructor(url: string, answer: http.Response) {
    super();
    this.#url = url;
    this.#answer = answer;
  }

  override get url(): string {
    return this.#url;
  }

  override get type(): ResponseType {
    return "basic";
  }

  override get status(): number {
    return this.#answer.status;
  }

  override get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  override get statusText(): string {
    return PHRASES[Math.floor(this.status / 100)]?.split("|")[this.status % 100] ?? "";
  }

  override get headers(): Headers {
    const kept = () => this.#answer.headers.filter(({ name }) => !HOP_HEADERS.includes(name));
    return (this.#headers ??= new Headers(
      kept().map(({ name, value }) => [name, latin1(value)] as [string, string]),
    ));
  }

  override get body(): Response["body"] {
    return WITHOUT_BODY.includes(this.status) ? null : this.#stream().body;
  }

  override get bodyUsed(): boolean {
    return this.#isUsed || this.#streamed?.bodyUsed === true;
  }

  override clone(): Response {
    this.#checkUnused();
    return new Fetched(this.#url, this.#answer);
  }

  override async bytes(): Promise<Uint8Array<ArrayBuffer>> {
    return this.#take().slice();
  }

  override async arrayBuffer(): Promise<ArrayBuffer> {
    return this.#take().slice().buffer;
  }

  override async text(): Promise<string> {
    return decoder.decode(this.#take());
  }

  override async json(): Promise<unknown> {
    return parse(decoder.decode(this.#take()));
  }

  override async blob(): Promise<Blob> {
    return new Blob([this.#take().slice()], { type: this.headers.get("content-type") ?? "" });
  }

  override async formData(): Promise<FormData> {
    this.#take();
    return this.#stream().formData();
  }

  #stream(): Response {
    return (this.#streamed ??= new Response(this.#answer.body.slice(), { headers: this.headers }));
  }

  #take(): Uint8Array {
    this.#checkUnused();
    this.#isUsed = !WITHOUT_BODY.includes(this.status);
    return this.#answer.body;
  }

  #checkUnused(): void {
    if (this.bodyUsed || this.#streamed?.body?.locked) throw new TypeError("the body has already been read");
  }
}

function latin1(bytes: Uint8Array = new Uint8Array()): string {
  const text = decoder.decode(bytes);
  const isAscii = text.length === bytes.length && !text.includes("\ufffd");
  return isAscii ? text : Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
}
