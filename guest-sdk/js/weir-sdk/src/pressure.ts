// What a policy is told, and what it answers.

import { type Data, type Message, copiedBytes, optionalCopy } from "./message.ts";

export type Level = "green" | "yellow" | "orange" | "red";

export interface Figures {
  readonly level: Level;
  /** Whether the pipeline's mode is `degraded`. */
  readonly degraded: boolean;
  /** Unfinished messages. */
  readonly lag: number;
  readonly oldestAgeMs: number;
  readonly breakerOpen: boolean;
  readonly nowMs: number;
}

/** How hard the pipeline is pressed on this host. */
export interface Pressure extends Figures {
  /** How long ago the message was produced, by its own timestamp. Zero if that lies ahead. */
  latenessMs(message: Message): number;
}

export function pressureOf(figures: Figures): Pressure {
  return { ...figures, latenessMs: (message) => Math.max(0, figures.nowMs - message.timestampMs) };
}

export type Decision =
  | { kind: "run" | "run-degraded" }
  | { kind: "rewrite"; payload: Uint8Array }
  | { kind: "defer"; payload?: Uint8Array }
  | { kind: "drop"; reason: string };

export function run(): Decision {
  return { kind: "run" };
}

/** Run on the degraded handler. */
export function runDegraded(): Decision {
  return { kind: "run-degraded" };
}

/** Run with this payload. */
export function rewrite(payload: Data): Decision {
  return { kind: "rewrite", payload: copiedBytes(payload) };
}

/** Put aside until the pressure is gone, with another payload if one is given. */
export function defer(payload?: Data): Decision {
  return { kind: "defer", payload: optionalCopy(payload) };
}

/** Finish without running, with this reason in the journal. */
export function drop(reason: string): Decision {
  return { kind: "drop", reason: String(reason) };
}
