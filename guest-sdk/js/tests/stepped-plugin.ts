// The plugin of stepped.test.ts. A message's topic names what it does, and its statements tell whose they are.

import { type Outcome, done, handler, kv, sleep, sql } from "weir-sdk";

const delay = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
// At the top level, `await` is still allowed.
let [lock]: Promise<unknown>[] = await Promise.resolve([Promise.resolve()]);
let token: Promise<unknown> | undefined;

function locked(work: () => Promise<unknown>): Promise<unknown> {
  const turn = lock.then(work);
  lock = turn.catch(() => undefined);
  return turn;
}

async function* pages(write: () => Promise<unknown>): AsyncGenerator {
  await token;
  yield write();
}

const cases: Record<string, (write: () => Promise<unknown>) => Promise<unknown>> = {
  async share(write) {
    const shared = (token ??= kv.getAsync("token"));
    const lazy = { then: (resolve: (value: unknown) => void) => resolve(write()) };
    const failed = shared.then(() => Promise.reject(new Error()));
    const afterFailure = async () => {
      try {
        await failed;
      } catch {
        await write();
      }
      try {
        await failed;
      } finally {
        await write();
      }
    };
    await Promise.all([
      shared.then(write),
      shared.finally(write),
      shared.then(() => lazy),
      (async () => (await shared, lazy))(),
      shared.then(async () => await lazy),
      shared.then(() => Promise.all([lazy])),
      shared.then(() => new Promise((resolve) => queueMicrotask(() => resolve(write())))),
      shared.then(() => new Promise((resolve) => setTimeout(() => resolve(write())))),
      afterFailure().catch(write),
    ]);
    for await (const page of pages(write)) await write().then(() => page);
    await new ReadableStream({ pull: (controller) => write().then(() => controller.close()) })
      .getReader()
      .read();
    await locked(write);
  },
  async ownerless(write) {
    await sleep(1);
    // The engine calls this `then` in a job that no one can trace.
    await new Promise((resolve) => resolve({ then: (settle: (value: unknown) => void) => settle(write()) }));
  },
  token: async () => (token ??= kv.getAsync("token")),
  "sleep-locked": (write) => locked(() => sleep(500).then(write)),
  "delay-locked": (write) => locked(() => delay(5).then(write)),
  "write-locked": (write) => Promise.race([locked(write), delay(5000)]),
  async leave(write) {
    setTimeout(() => write().catch(() => undefined));
    void write().catch(() => undefined);
    await Promise.race([kv.getAsync("left"), sleep(1)]);
  },
  async abort() {
    clearTimeout(setTimeout(() => undefined, 1));
    const timer = setTimeout(() => undefined, 1);
    await fetch("http://127.0.0.1:9", { signal: AbortSignal.timeout(2) }).catch(() => clearTimeout(timer));
    await sleep(3);
  },
  "throw-in-timer": () => new Promise(() => setTimeout(() => JSON.parse("{"))),
  "bad-key": () => kv.getAsync(7 as never),
  async block() {
    await (token ??= kv.getAsync("token"));
    kv.get("blocking");
  },
};

export default handler({
  async handle(message): Promise<Outcome> {
    await cases[message.topic](() => sql.executeAsync(`${message.attempt}`));
    return done();
  },
});
