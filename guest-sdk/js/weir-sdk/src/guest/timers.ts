// Timers and `sleep`, as requests of the call that set them.
//
// A timer ends with its call. But another call may be waiting behind it, as behind a lock or a throttle, and nothing
// says so. Therefore the newest of these leftovers are kept, and fire while some call waits for nothing of its own.

import {
  type Call,
  CallEnded,
  type Request,
  type Waiter,
  abandon,
  idleCall,
  isStepping,
  runningCall,
} from "./calls.ts";
import { within } from "./context.ts";

const LEFTOVERS_KEPT = 256;
/** A timer of this length is taken for the limit of a wait, and not for the wait itself. */
const LIMIT_MS = 1000;
/** The engine's timers, which `init` may have set, count from 1. */
const FIRST_ID = 2 ** 30;

const byId = new Map<number, Timer>();
/** Oldest first. */
const leftovers = new Set<Timer>();
/** No leftover is due before it. */
let earliestDue = Infinity;
/** The request that wakes the instance for a leftover. */
let alarm: { request: Request; due: number } | undefined;
let nextId = FIRST_ID;

interface TimerOptions {
  id?: number;
  repeats?: boolean;
  /** It only aborts what ends with its call anyway. */
  isSignal?: boolean;
  /** Lets a cancelled call unwind at once. */
  reject?(error: Error): void;
}

class Timer implements Waiter {
  declare readonly call: Call;
  declare readonly ms: number;
  declare readonly callback: () => void;
  declare readonly options: TimerOptions;
  declare readonly isBackground: boolean;
  declare due: number;
  declare request?: Request;

  constructor(ms: number, callback: () => void, options: TimerOptions) {
    this.call = runningCall();
    this.ms = ms;
    this.callback = callback;
    this.options = options;
    this.isBackground = ms >= LIMIT_MS || options.repeats === true || options.isSignal === true;
    if (options.id) byId.set(options.id, this);
    this.start();
  }

  start(): void {
    this.due = performance.now() + this.ms;
    if (this.call.isOver) this.ended(false);
    else this.request = this.call.request({ tag: "sleep", val: nanoseconds(this.ms) }, this);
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
    if (this.options.isSignal) return;
    leftovers.add(this);
    earliestDue = Math.min(earliestDue, this.due);
    if (leftovers.size > LEFTOVERS_KEPT) leftovers.values().next().value?.clear();
  }

  clear(): void {
    if (this.options.id) byId.delete(this.options.id);
    if (this.request) abandon(this.request);
    else leftovers.delete(this);
  }
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve, reject) => void new Timer(ms, resolve, { reject }));
}

/** Call it when a step has run all that it can. */
export function wakeForLeftovers(): void {
  const call = leftovers.size > 0 && idleCall();
  if (!call) return;
  const due = earliestDue;
  if (alarm && alarm.due <= due) return;
  if (alarm) abandon(alarm.request);
  const waiter = { isBackground: true, answered: () => fireLeftovers(due), ended: () => (alarm = undefined) };
  alarm = { request: call.request({ tag: "sleep", val: nanoseconds(due - performance.now()) }, waiter), due };
}

function fireLeftovers(due: number): void {
  alarm = undefined;
  const now = Math.max(due, performance.now());
  const ripe = idleCall() ? [...leftovers].filter((timer) => timer.due <= now) : [];
  for (const timer of ripe.sort((a, b) => a.due - b.due)) {
    if (leftovers.delete(timer)) timer.answered();
  }
  earliestDue = Math.min(...Array.from(leftovers, (timer) => timer.due));
}

function run(callback: () => void): void {
  callback();
}

function nanoseconds(ms: number): bigint {
  return BigInt(ms > 0 ? Math.min(Math.ceil(ms * 1e6), Number.MAX_SAFE_INTEGER) : 0);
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
