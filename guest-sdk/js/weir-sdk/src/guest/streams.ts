// Fits the engine's streams to steps. It calls their callbacks from jobs of its own, which have no owner. And it
// reads a `Blob` or `FormData` in tasks of its own, which stop when a step ends.

import { bound } from "./context.ts";

const CALLBACKS = ["start", "pull", "cancel", "write", "close", "abort", "transform", "flush"];

let reads = 0;

/** Whether the step has to go on. Such a read never waits for the host. */
export function isEngineReading(): boolean {
  return reads > 0;
}

/** For a body that the engine holds whole. */
export async function readWhole(response: Response): Promise<Uint8Array<ArrayBuffer>> {
  reads++;
  try {
    return new Uint8Array(await response.arrayBuffer());
  } finally {
    reads--;
  }
}

export function replaceStreams(): void {
  const { ReadableStream, WritableStream, TransformStream, Request, Response } = globalThis;

  const streamOf = (whole: Response) =>
    new ReadableStream({
      async start(controller) {
        const bytes = await readWhole(whole);
        if (bytes.length > 0) controller.enqueue(bytes);
        controller.close();
      },
    });

  /** `make` gets a body that needs no task of the engine. */
  const withBody = <Made extends { headers: Headers }>(
    body: unknown,
    make: (body?: ReadableStream) => Made,
  ) => {
    if (!(body instanceof Blob || body instanceof FormData)) return make();
    const whole = new Response(body);
    const [made, type] = [make(streamOf(whole)), whole.headers.get("content-type")];
    if (type && !made.headers.has("content-type")) made.headers.set("content-type", type);
    return made;
  };

  const owned = <Stream extends new (...args: never[]) => object>(stream: Stream) =>
    new Proxy(stream, {
      construct: (target, [source, ...rest], made) =>
        Reflect.construct(target, [withOwner(source), ...rest], made),
    });

  Object.assign(Blob.prototype, {
    stream(this: Blob) {
      return streamOf(new Response(this));
    },
  });
  Object.assign(globalThis, {
    ReadableStream: owned(ReadableStream),
    WritableStream: owned(WritableStream),
    TransformStream: owned(TransformStream),
    Request: new Proxy(Request, {
      construct: (target, [input, init], made) =>
        withBody(init?.body, (body) =>
          Reflect.construct(target, [input, body ? { ...init, body } : init], made),
        ),
    }),
    Response: new Proxy(Response, {
      construct: (target, [given, init], made) =>
        withBody(given, (body) => Reflect.construct(target, [body ?? given, init], made)),
    }),
  });
}

/** A stream's callbacks belong to the call that made it. */
function withOwner(source?: Record<string, unknown>): unknown {
  if (typeof source !== "object" || source === null) return source;
  const wrapped = Object.create(source);
  for (const name of CALLBACKS) {
    const callback = source[name];
    if (typeof callback === "function")
      Object.defineProperty(wrapped, name, { value: bound(callback.bind(source)) });
  }
  return wrapped;
}
