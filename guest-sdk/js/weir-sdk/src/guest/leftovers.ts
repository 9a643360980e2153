// The timers of calls that are over.
//
// Another call may depend on one, as behind a lock or a throttle, and nothing says so. So they still fire. They are
// kept in queues by their length, so that many timeouts that nobody clears do not crowd out a throttle's timer.

import { type Request, abandon, idleCall } from "./calls.ts";
import { sleepFor } from "./wire.ts";

/** In each queue. Further ones fire early, since one that is dropped may hold a permit for ever. */
const MOST_SINGLE = 1024;
/** In each queue. Further ones are dropped, since one that fires would come back. */
const MOST_REPEATING = 256;

export interface Leftover {
  readonly ms: number;
  readonly due: number;
  /** While it is kept. */
  queue?: Queue;
  answered(): void;
  clear(): void;
}

interface Queue {
  readonly key: number;
  readonly repeats: boolean;
  /** The first is due first. */
  readonly timers: Leftover[];
}

/** Few, since each is for lengths from one power of two to the next. */
const queues: Queue[] = [];
/** The request that wakes the instance for a leftover. */
let alarm: { request: Request; due: number } | undefined;
/** When the alarm that this step answers was due. */
let rang: number | undefined;

/** It `repeats` if it is an interval, or was set after its call's end, as by a loop that sleeps. */
export function keep(timer: Leftover, repeats: boolean): void {
  const key = Math.clz32(timer.ms) + (repeats ? 64 : 0);
  let queue = queues.find((queue) => queue.key === key);
  if (!queue) queues.push((queue = { key, repeats, timers: [] }));
  const { timers } = (timer.queue = queue);
  let at = timers.length;
  while (at > 0 && timers[at - 1].due > timer.due) at--;
  timers.splice(at, 0, timer);
  if (repeats && timers.length > MOST_REPEATING) timers[0].clear();
}

/** Says whether it was kept. */
export function forget(timer: Leftover): boolean {
  const { queue } = timer;
  if (!queue) return false;
  timer.queue = undefined;
  queue.timers.splice(queue.timers.indexOf(timer), 1);
  if (queue.timers.length === 0) queues.splice(queues.indexOf(queue), 1);
  return true;
}

/** Call it before a step's new calls begin. */
export function fireLeftovers(): void {
  const alarmDue = rang;
  rang = undefined;
  if (queues.length === 0) return;
  const now = Math.max(alarmDue ?? 0, performance.now());
  const ripe: Leftover[] = [];
  for (let each = 0; each < queues.length; each++) {
    const { repeats, timers } = queues[each];
    // These never end, so they take time only when a call may be waiting for one.
    if (repeats && alarmDue === undefined) continue;
    for (let at = 0; at < timers.length && (timers[at].due <= now || timers.length - at > MOST_SINGLE); at++)
      ripe.push(timers[at]);
  }
  ripe.sort((a, b) => a.due - b.due);
  for (let at = 0; at < ripe.length; at++) if (forget(ripe[at])) ripe[at].answered();
}

/** Call it when a step has run all that it can. */
export function wakeForLeftovers(): void {
  const call = queues.length > 0 && idleCall();
  if (!call) return;
  const due = Math.min(...queues.map(({ timers }) => timers[0].due));
  if (alarm && alarm.due <= due) return;
  if (alarm) abandon(alarm.request);
  const request = call.request(sleepFor(due - performance.now()), {
    isBackground: true,
    answered() {
      alarm = undefined;
      rang = due;
    },
    ended: () => (alarm = undefined),
  });
  alarm = { request, due };
}
