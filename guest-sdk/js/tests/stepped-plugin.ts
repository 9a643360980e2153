// The plugin of stepped.test.ts. A message's topic names what it does, and its statements tell whose they are.

import { type Message, type Outcome, done, handler, kv, sleep, sql } from "weir-sdk";

const delay = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
// At the top level, `await` is still allowed.
let [lock]: Promise<unknown>[] = await Promise.resolve([Promise.resolve()]);
let token: Promise<unknown> | undefined;

let isTaken = false;
const ticked = new Set<unknown>();
const queued: (() => void)[] = [];

/** Lets one call pass in each period. */
async function throttle(ms: number): Promise<void> {
  while (isTaken) await new Promise<void>((resolve) => queued.push(resolve));
  isTaken = true;
  setTimeout(() => {
    isTaken = false;
    queued.splice(0).forEach((wake) => wake());
  }, ms);
}

function locked(work: () => Promise<unknown>): Promise<unknown> {
  const turn = lock.then(work);
  lock = turn.catch(() => undefined);
  return turn;
}

/** Some jobs after its caller has returned. */
function soon(action: () => unknown): void {
  let chain: Promise<unknown> = Promise.resolve();
  times(20, () => (chain = chain.then()));
  chain.then(action).catch(() => undefined);
}

function times(count: number, action: () => unknown): void {
  for (let at = 0; at < count; at++) action();
}

async function* pages(write: () => Promise<unknown>): AsyncGenerator {
  await token;
  yield write();
}

const cases: Record<string, (write: () => Promise<unknown>, message: Message) => Promise<unknown>> = {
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
  async ownerless() {
    await sleep(1);
    // The engine calls this `then` in a job that no one can trace.
    const then = (settle: (value: unknown) => void) => settle(kv.getAsync("key"));
    await new Promise((resolve) => resolve({ then }));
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
  forget: async (write) => void write().catch(() => undefined),
  "forget-late": async (write) => soon(write),
  "forget-blocking": async () => soon(() => sql.execute("late")),
  async "write-in-cleanup"(write) {
    await sleep(500).finally(write);
  },
  throttle: () => throttle(60_000),
  "throttle-briefly": () => throttle(1),
  "throttle-or-give-up": () => Promise.race([throttle(60_000), delay(500).then(() => JSON.parse("{"))]),
  "expect-free": async () => isTaken && JSON.parse("{"),
  "leave-short-timers": async () => times(2000, () => setTimeout(() => undefined, 5000)),
  "leave-like-timers": async () => times(2000, () => setTimeout(() => undefined, 60_000)),
  "leave-intervals": async () => times(2000, () => setInterval((own) => ticked.add(own), 5000, {})),
  "count-intervals": (_, message) => delay(500).then(() => sql.transaction(message).execute(`${ticked.size}`)),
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
    await cases[message.topic](() => sql.transaction(message).execute(`${message.attempt}`), message);
    return done();
  },
});
