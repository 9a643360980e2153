// Timers and `sleep`, as requests of the call that set them.

import { type Call, CallEnded, type Request, type Waiter, abandon, isStepping, runningCall } from "./calls.ts";
import { within } from "./context.ts";
import { type Leftover, forget, keep } from "./leftovers.ts";
import { sleepFor } from "./wire.ts";

/** The engine's timers, which `init` may have set, count from 1. */
const FIRST_ID = 2 ** 30;

const byId = new Map<number, Timer>();
let nextId = FIRST_ID;

interface TimerOptions {
  id?: number;
  repeats?: boolean;
  /** It only aborts what ends with its call anyway. */
  isSignal?: boolean;
  /** Lets a cancelled call unwind at once. */
  reject?(error: Error): void;
}

class Timer implements Waiter, Leftover {
  declare readonly call: Call;
  declare readonly ms: number;
  declare readonly callback: () => void;
  declare readonly options: TimerOptions;
  declare readonly isBackground: boolean;
  declare due: number;
  declare request?: Request;

  constructor(ms: number, callback: () => void, options: TimerOptions) {
    this.call = runningCall();
    this.ms = ms > 0 ? ms : 0;
    this.callback = callback;
    this.options = options;
    this.isBackground = true;
    if (options.id) byId.set(options.id, this);
    this.start();
  }

  start(): void {
    this.due = performance.now() + this.ms;
    if (!this.call.isOver) this.request = this.call.request(sleepFor(this.ms), this);
    else if (!this.options.isSignal) keep(this, true);
  }

  answered(): void {
    this.request = undefined;
    if (this.options.repeats) this.start();
    else if (this.options.id) byId.delete(this.options.id);
    // A `sleep` only settles its promise.
    if (this.options.reject) return this.callback();
    try {
      within(this.call, run, this.callback);
    } catch (error) {
      this.call.fail(error);
    }
  }

  ended(isCancelled: boolean): void {
    this.request = undefined;
    if (isCancelled && this.options.reject) return this.options.reject(new CallEnded());
    if (!this.options.isSignal) keep(this, this.options.repeats === true);
  }

  clear(): void {
    if (this.options.id) byId.delete(this.options.id);
    if (this.request) abandon(this.request);
    else forget(this);
  }
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve, reject) => void new Timer(ms, resolve, { reject }));
}

function run(callback: () => void): void {
  callback();
}

export function replaceTimers(): void {
  const { setTimeout, setInterval, clearTimeout } = globalThis;
  const plainTimeout = AbortSignal.timeout.bind(AbortSignal);

  const setter =
    (plain: typeof setTimeout | typeof setInterval, repeats: boolean) =>
    (callback: (...args: unknown[]) => void, ms = 0, ...args: unknown[]) => {
      if (!isStepping() || typeof callback !== "function")
        return Reflect.apply(plain, null, [callback, ms, ...args]);
      const id = nextId++;
      new Timer(ms | 0, args.length === 0 ? callback : () => callback(...args), { id, repeats });
      return id;
    };
  const clear = (id?: number) => (Number(id) >= FIRST_ID ? byId.get(Number(id))?.clear() : clearTimeout(id));

  Object.assign(globalThis, {
    setTimeout: setter(setTimeout, false),
    setInterval: setter(setInterval, true),
    clearTimeout: clear,
    clearInterval: clear,
  });
  AbortSignal.timeout = (ms) => {
    if (!isStepping()) return plainTimeout(ms);
    const controller = new AbortController();
    const abort = () => controller.abort(new DOMException("TimeoutError", "TimeoutError"));
    new Timer(Number(ms), abort, { isSignal: true });
    return controller.signal;
  };
}
