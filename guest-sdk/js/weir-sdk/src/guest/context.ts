// Knows whose code is running, in an instance that holds many calls.
//
// Code belongs to the call that awaited, or that called `then`, and never to the one that settled the promise.
// Every job starts and ends with no owner. So code that the engine runs in another way has none, never a wrong one.

export interface Owner {
  /** Its code starts or goes on, after another's. */
  enter(): void;
}

type Callback<Args extends unknown[], Result> = (...args: Args) => Result;

let current: Owner | undefined;
let entered: Owner | undefined;

export function owner(): Owner | undefined {
  return current;
}

export function within<Given, Result>(next: Owner, action: (given: Given) => Result, given: Given): Result {
  const before = current;
  current = next;
  if (entered !== next) enter(next);
  try {
    return action(given);
  } finally {
    current = before;
    if (before && entered !== before) enter(before);
  }
}

function enter(next: Owner): void {
  entered = next;
  next.enter();
}

/** The host does not remember across steps who was entered. */
export function forgetEntered(): void {
  entered = undefined;
}

/** Makes a callback run as the present owner's, whenever it is called. Leaves anything else as it is. */
export function bound<Args extends unknown[], Result>(
  callback: Callback<Args, Result>,
): Callback<Args, Result> {
  const mine = current;
  if (!mine || typeof callback !== "function") return callback;
  const run = (args: Args) => carried(Reflect.apply(callback, undefined, args));
  return (...args) => within(mine, run, args);
}

/** One run of an async function. bin/awaits.js writes the calls to it. */
class Frame {
  declare readonly owner: Owner | undefined;
  /** Until it first waits, it runs inside its caller, who goes on afterwards. */
  declare hasWaited: boolean;

  constructor() {
    this.owner = current;
    this.hasWaited = false;
  }

  suspend<T>(awaited: T): T {
    const value = carried(awaited);
    if (this.hasWaited) current = undefined;
    this.hasWaited = true;
    return value;
  }

  resume<T>(value?: T): T | undefined {
    current = this.owner;
    if (current && entered !== current) enter(current);
    return value;
  }

  end(): void {
    if (this.hasWaited) current = undefined;
  }
}

export const { then: plainThen } = Promise.prototype;

function then(this: Promise<unknown>, fulfilled: () => unknown, rejected: () => unknown): Promise<unknown> {
  return plainThen.call(this, bound(fulfilled), bound(rejected));
}

/** A query builder starts its work in a `then` of its own, which the engine calls in a later job. */
function carried<T>(value: T): T {
  if (!current || !value || (typeof value !== "object" && typeof value !== "function")) return value;
  const { then: own } = value as { then?: unknown };
  if (own === then || typeof own !== "function") return value;
  return { then: bound((...settlers: unknown[]) => void own.apply(value, settlers)) } as T;
}

/** Call it before any other code runs. */
export function carryOwners(): void {
  const { resolve } = Promise;
  const { queueMicrotask } = globalThis;
  Object.assign(Promise.prototype, { then });
  Object.assign(Promise, {
    // `Promise.all` and its kin pass each of their items through here.
    resolve(this: unknown, value: unknown) {
      const isKept = value instanceof Promise && value.constructor === this;
      return Reflect.apply(resolve, this, [isKept ? value : carried(value)]);
    },
  });
  Object.assign(globalThis, {
    __WeirFrame: Frame,
    __weirCarried: carried,
    queueMicrotask: (callback: () => void) => queueMicrotask(bound(callback)),
  });
}
