// What makes functions a plugin, and the calls to them, the same in a component and in a test.

import { report } from "./failure.ts";
import type { Eventually } from "./host.ts";
import { HttpError } from "./http.ts";
import type { Message } from "./message.ts";
import { CapabilityError, type Outcome } from "./outcome.ts";
import type { Decision, Pressure } from "./pressure.ts";

/** The pipeline's `settings`. */
export type Settings = Record<string, unknown>;

interface WithSettings<S> {
  /** Runs once on each instance, and throws to refuse the settings. Without it they are passed as they are. */
  settings?(settings: Settings): Eventually<S>;
}

export interface Handle {
  (batch: Message[]): Promise<Outcome[]>;
  /** The plugin's own function, if it takes one message. Its answer needs `checkedOutcome` or `outcomeOf`. */
  one?(message: Message): Eventually<Outcome>;
}

export type Decide = (pressure: Pressure, batch: Message[]) => Promise<Decision[]>;

export interface Handler {
  /** A handler whose `handle` is declared `async` is stepped: many of its calls share an instance. */
  readonly world: "handler" | "stepped-handler";
  readonly isBulk?: boolean;
  start(settings: Settings): Promise<Handle>;
}

export interface Policy {
  readonly world: "policy";
  start(settings: Settings): Promise<Decide>;
}

/** No one message is to blame. The host reruns a batch singly, and runs what a policy did not decide. */
export class CallFailed extends Error {
  override name = "CallFailed";
  readonly outcome: Outcome;

  constructor(outcome: Outcome, cause: unknown) {
    super("reason" in outcome ? outcome.reason : "", { cause });
    this.outcome = outcome;
  }
}

const OUTCOMES = ["done", "retry", "unavailable", "reject"];
const DECISIONS = ["run", "run-degraded", "rewrite", "defer", "drop"];

/** Handles one message at a time. Make it the default export. */
export function handler<S = Settings>(
  plugin: WithSettings<S> & { handle(message: Message, settings: S): Eventually<Outcome> },
): Handler {
  const start = starter(plugin, "handle", (settings): Handle => {
    const one = (message: Message) => plugin.handle(message, settings);
    const each = async (batch: Message[]) => {
      const outcomes = [];
      for (let at = 0; at < batch.length; at++) {
        try {
          outcomes.push(checkedOutcome(await one(batch[at])));
        } catch (error) {
          outcomes.push(outcomeOf(error));
        }
      }
      return outcomes;
    };
    return Object.assign(each, { one });
  });
  return { world: worldOf(plugin.handle), start };
}

/** Gives one outcome for each message, in order. Make it the default export. */
export function bulkHandler<S = Settings>(
  plugin: WithSettings<S> & { handle(batch: Message[], settings: S): Eventually<Outcome[]> },
): Handler {
  const start = starter(plugin, "handle", (settings) => async (batch: Message[]) => {
    const count = batch.length;
    const given = [...batch];
    try {
      const outcomes = Array.from(await plugin.handle(given, settings));
      // Outcomes are matched by place, so they would go to the wrong messages.
      if (count > 1 && batch.some((message, at) => message !== given[at])) {
        throw new Error("the plugin changed the order of its batch; leave the array as it is given");
      }
      if (outcomes.length !== count) {
        throw new Error(`the plugin gave ${outcomes.length} outcomes for ${count} messages`);
      }
      return outcomes.map(checkedOutcome);
    } catch (error) {
      const outcome = outcomeOf(error);
      // Any other outcome for all would cost the innocent an attempt, or make them dead letters.
      if (count > 1 && outcome.kind !== "unavailable") throw new CallFailed(outcome, error);
      return new Array<Outcome>(count).fill(outcome);
    }
  });
  return { world: worldOf(plugin.handle), isBulk: true, start };
}

/** Decides what to shed under pressure. Make it the default export. */
export function policy<S = Settings>(
  plugin: WithSettings<S> & { decide(pressure: Pressure, message: Message, settings: S): Decision },
): Policy {
  const start = starter(plugin, "decide", (settings) => async (pressure: Pressure, batch: Message[]) => {
    try {
      return batch.map((message) =>
        checked(plugin.decide(pressure, message, settings), DECISIONS, "a decision"),
      );
    } catch (error) {
      throw new CallFailed(report(error), error);
    }
  });
  return { world: "policy", start };
}

/** The host has to know before the first call, so what the function returns cannot decide. */
function worldOf(handle: object): Handler["world"] {
  return Reflect.get(handle, Symbol.toStringTag) === "AsyncFunction" ? "stepped-handler" : "handler";
}

function starter<S, Started>(
  plugin: WithSettings<S>,
  method: string,
  start: (settings: S) => Started,
): (settings: Settings) => Promise<Started> {
  if (typeof Reflect.get(plugin, method) !== "function") {
    throw new TypeError(`a plugin is an object with a function \`${method}\``);
  }
  return async (given) => start(plugin.settings ? await plugin.settings(given) : (given as S));
}

export function checkedOutcome(answer: Outcome): Outcome {
  return checked(answer, OUTCOMES, "an outcome");
}

export function outcomeOf(error: unknown): Outcome {
  // The engine's own `fetch` tells no cause. There it is the host that knows it and corrects the outcome.
  if (error instanceof TypeError && error.cause instanceof HttpError) return error.cause.outcome();
  return error instanceof CapabilityError ? error.outcome() : report(error);
}

function checked<T extends { kind: string }>(answer: T, kinds: string[], name: string): T {
  if (!kinds.includes(answer?.kind))
    throw new TypeError(`the plugin returned ${typeof answer}, which is not ${name}`);
  return answer;
}
