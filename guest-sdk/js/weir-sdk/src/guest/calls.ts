// The calls that an instance holds, and the requests that they have open with the host.
//
// This runs for every message, in an interpreter where `for ... of` costs as much as twenty function calls.

import { enter } from "weir:worker/calls@1.0.0";
import { write } from "weir:worker/log@1.0.0";
import type { Answer, Input, Operation, Output } from "weir:worker/stepped@1.0.0";

import { report } from "../failure.ts";
import { CapabilityError, type Outcome, failure } from "../outcome.ts";
import { CallFailed } from "../plugin.ts";
import { trap } from "./common.ts";
import { type Owner, forgetEntered, owner } from "./context.ts";
import { lowerOutcome } from "./wire.ts";

/** The bindings are sure only of numbers below 2^31. */
const REQUEST_IDS = 2 ** 31;
const NO_CALL = "this code belongs to no message's call, so it can make no request and set no timer";

/** Gets one of the two, or neither if it abandons its request. */
export interface Waiter {
  /** Whether its call may well be waiting for something else, as with a timer, which may only limit a wait. */
  readonly isBackground?: boolean;
  answered(answer: Answer): void;
  /** The call was cancelled, or has given its outcomes. */
  ended(isCancelled: boolean): void;
}

export interface Request {
  readonly id: number;
  readonly call: Call;
  readonly waiter: Waiter;
  /** Until it is sent. */
  operation?: Operation;
  /** In its call's list. */
  index: number;
}

const calls = new Map<number, Call>();
const requests = new Map<number, Request>();
let idleCalls = 0;
let lastIdle: Call | undefined;
let lastRequestId = 0;
let steps = 0;
let unsent: Request[] = [];
let output = emptyOutput();
let fatal: { call: Call; error: unknown } | undefined;

export class Call implements Owner {
  declare readonly id: number;
  declare readonly messages: number;
  declare readonly step: number;
  declare isOver: boolean;
  /** The step in which it gave its outcomes, until the host is told of a dropped statement. */
  declare private finishedIn: number;
  /** Of requests after its end. */
  declare refusals?: number;
  declare private readonly open: Request[];
  /** Of the open requests, those that are not in the background. */
  declare private awaited: number;

  constructor(id: number, messages: number) {
    this.id = id;
    this.messages = messages;
    this.step = steps;
    this.isOver = false;
    this.finishedIn = 0;
    this.open = [];
    this.awaited = 0;
    calls.set(id, this);
    idleCalls++;
  }

  get isIdle(): boolean {
    return this.awaited === 0;
  }

  enter(): void {
    // The id of a call that is over may be another's by now.
    if (!this.isOver) enter(this.id);
  }

  request(operation: Operation, waiter: Waiter): Request {
    const request = { id: newRequestId(), call: this, waiter, operation, index: this.open.length };
    requests.set(request.id, request);
    unsent.push(request);
    this.open.push(request);
    if (!waiter.isBackground && this.awaited++ === 0) idleCalls--;
    return request;
  }

  /** Says whether it was still open. */
  close(request: Request): boolean {
    if (this.open[request.index] !== request) return false;
    requests.delete(request.id);
    const last = this.open.pop() as Request;
    if (last !== request) this.open[(last.index = request.index)] = last;
    if (!request.waiter.isBackground && --this.awaited === 0) idleCalls++;
    return true;
  }

  finish(outcomes: Outcome[]): void {
    if (this.isOver) return;
    try {
      for (let at = 0; at < outcomes.length; at++) output.outcomes.push(lowerOutcome(outcomes[at]));
    } catch (error) {
      return this.trap(error);
    }
    output.ended.push(this.id);
    this.finishedIn = steps;
    this.end(false);
  }

  /**
   * For a request that is never sent, because the call is over. The host must hear of a statement, or it would
   * commit without it. It does not run one whose call ends in the same step.
   */
  drop(operation: Operation): void {
    if (this.finishedIn !== steps || (operation.tag !== "sql-execute" && operation.tag !== "sql-query")) return;
    this.finishedIn = 0;
    output.requests.push({ id: newRequestId(), call: this.id, operation });
  }

  /** Only a trap makes the host rerun a batch singly, or replace the instance. */
  trap(error: unknown): void {
    if (!this.isOver) fatal ??= { call: this, error };
  }

  /** For an exception that no promise takes, such as a timer's. */
  fail(error: unknown): void {
    const outcome = report(error);
    if (this.messages === 1) this.finish([outcome]);
    else this.trap(new CallFailed(outcome, error));
  }

  end(isCancelled: boolean): void {
    this.isOver = true;
    calls.delete(this.id);
    if (this.awaited === 0) idleCalls--;
    while (this.open.length > 0) {
      const { id, waiter, operation } = this.open.pop() as Request;
      requests.delete(id);
      if (operation) this.drop(operation);
      waiter.ended(isCancelled);
    }
  }
}

/** What the requests of a call fail with once it is over. Another call sees it through a promise that they share. */
export class CallEnded extends CapabilityError {
  override name = "AbortError";
  readonly #step = steps;

  constructor() {
    super("the call that made this request has ended");
  }

  outcome(): Outcome {
    const outcome = failure("unavailable", this.message);
    // The plugin has kept the rejected promise, and would fail every later call too.
    const call = owner();
    if (call instanceof Call && call.step > this.#step) throw new CallFailed(outcome, this);
    return outcome;
  }
}

/** False during `init`, where the engine's own `fetch` and timers serve. */
export function isStepping(): boolean {
  return steps > 0;
}

/** It may be over. */
export function runningCall(): Call {
  const call = owner();
  if (call instanceof Call) return call;
  // Such code often has nobody who awaits it.
  write("warn", NO_CALL);
  throw new Error(NO_CALL);
}

/** One that waits for no I/O of its own, and so perhaps for a promise of another call. */
export function idleCall(): Call | undefined {
  if (idleCalls === 0) return undefined;
  if (!lastIdle?.isIdle || lastIdle.isOver) lastIdle = [...calls.values()].find((call) => call.isIdle);
  return lastIdle;
}

export function abandon(request: Request): void {
  if (request.call.close(request) && !request.operation) output.abandoned.push(request.id);
}

export function beginStep({ cancelled, completions }: Input): void {
  steps++;
  forgetEntered();
  for (let at = 0; at < cancelled.length; at++) calls.get(cancelled[at])?.end(true);
  for (let at = 0; at < completions.length; at++) {
    const { request: id, answer } = completions[at];
    const request = requests.get(id);
    if (request?.call.close(request)) request.waiter.answered(answer);
  }
  // One timer may have cleared another that the host had answered already.
  if (output.abandoned.length > 0) {
    const ids = new Set(completions.map(({ request }) => request));
    output.abandoned = output.abandoned.filter((id) => !ids.has(id));
  }
}

/** Throws what a call trapped with. */
export function endStep(): Output {
  if (fatal) {
    fatal.call.enter();
    trap(fatal.error);
  }
  const { abandoned, requests: sent, ended, outcomes } = output;
  for (let at = 0; at < unsent.length; at++) {
    const request = unsent[at];
    const { id, call, operation } = request;
    if (operation && requests.has(id)) sent.push({ id, call: call.id, operation });
    request.operation = undefined;
  }
  unsent = [];
  output = emptyOutput();
  // The bindings copy these at once, and would check an array's numbers one by one.
  return { abandoned: new Uint32Array(abandoned), requests: sent, ended: new Uint32Array(ended), outcomes };
}

function newRequestId(): number {
  do lastRequestId = (lastRequestId + 1) % REQUEST_IDS;
  while (requests.has(lastRequestId));
  return lastRequestId;
}

function emptyOutput(): Pick<Output, "requests" | "outcomes"> & { abandoned: number[]; ended: number[] } {
  return { abandoned: [], requests: [], ended: [], outcomes: [] };
}
