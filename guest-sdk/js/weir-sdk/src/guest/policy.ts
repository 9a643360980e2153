// The world `policy`.

import { Message, type RawMessage } from "../message.ts";
import type { Decide, Policy } from "../plugin.ts";
import { type Decision, type Level, pressureOf } from "../pressure.ts";
import { commonHost, start, trap } from "./common.ts";

interface RawPressure {
  level(): Level;
  mode(): "normal" | "degraded";
  lag(): bigint;
  oldestAgeMs(): bigint;
  breaker(): "closed" | "open";
  nowMs(): bigint;
}

interface RawDecision {
  tag: Decision["kind"];
  val?: Uint8Array | string;
}

export function exportsOf(plugin: Policy) {
  let decide: Decide;
  return {
    async init(settings: string): Promise<void> {
      decide = await start(plugin, commonHost, settings);
    },

    async decide(raw: RawPressure, batch: RawMessage[]): Promise<RawDecision[]> {
      const pressure = pressureOf({
        level: raw.level(),
        degraded: raw.mode() === "degraded",
        lag: Number(raw.lag()),
        oldestAgeMs: Number(raw.oldestAgeMs()),
        breakerOpen: raw.breaker() === "open",
        nowMs: Number(raw.nowMs()),
      });
      const messages = batch.map((message) => new Message(message));
      return (await decide(pressure, messages).catch(trap)).map(lower);
    },
  };
}

function lower(decision: Decision): RawDecision {
  if (decision.kind === "drop") return { tag: "drop", val: decision.reason };
  return { tag: decision.kind, val: "payload" in decision ? decision.payload : undefined };
}
