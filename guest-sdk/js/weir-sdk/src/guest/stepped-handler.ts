// The world `stepped-handler`, for a handler that is async.

import { grantedDialect } from "weir:worker/sql@1.0.0";
import type { Input, Output } from "weir:worker/stepped@1.0.0";

import { type Host, serveWith } from "../host.ts";
import type { Message } from "../message.ts";
import type { Outcome } from "../outcome.ts";
import { type Handle, type Handler, checkedOutcome, outcomeOf } from "../plugin.ts";
import { Call, beginStep, endStep, runningCall } from "./calls.ts";
import { commonHost, start } from "./common.ts";
import { plainThen, within } from "./context.ts";
import { blocking, blockingHost } from "./handler.ts";
import { fireLeftovers, wakeForLeftovers } from "./leftovers.ts";
import { Unpacker } from "./packed.ts";
import { refused, requests } from "./requests.ts";
import { engineTimeout } from "./stepped-globals.ts";
import { isEngineReading } from "./streams.ts";
import { sleep } from "./timers.ts";

const steppedHost: Host = {
  ...commonHost,
  sleep,
  outward: {
    dialect: grantedDialect,
    // The host would take an ended call's request for one of the call that was entered last.
    blocking: () => (runningCall().isOver ? refused : blocking),
    awaited: requests,
  },
};

export function exportsOf(plugin: Handler) {
  let handle: Handle;

  function begin(call: Call, messages: Unpacker): void {
    // The short way saves an async function for each message.
    if (call.messages === 1 && handle.one) {
      plainThen.call(
        within(call, handle.one, messages.next(call)),
        (answer) => finishOne(call, answer),
        (error) => failOne(call, error),
      );
      return;
    }
    const batch: Message[] = [];
    while (batch.length < call.messages) batch.push(messages.next(call));
    plainThen.call(
      within(call, handle, batch),
      (outcomes) => call.finish(outcomes),
      (error) => call.trap(error),
    );
  }

  return {
    async init(settings: string): Promise<void> {
      handle = await start(plugin, blockingHost, settings);
      serveWith(() => steppedHost);
    },

    handle(): never {
      throw new Error("an async handler is called through `step`");
    },

    stepped: {
      isAsync: () => true,

      step(input: Input): Promise<Output> {
        beginStep(input);
        fireLeftovers();
        const { calls } = input;
        if (calls.length > 0) {
          const messages = new Unpacker(input.messages);
          for (let at = 0; at < calls.length; at++)
            begin(new Call(calls[at].id, calls[at].messages), messages);
        }
        return new Promise(endWhenStill);
      },
    },
  };
}

function finishOne(call: Call, answer: Outcome): void {
  try {
    call.finish([checkedOutcome(answer)]);
  } catch (error) {
    failOne(call, error);
  }
}

function failOne(call: Call, error: unknown): void {
  if (call.isOver) return;
  try {
    call.finish([within(call, outcomeOf, error)]);
  } catch (fatal) {
    call.trap(fatal);
  }
}

/** The engine runs a timer only when no job of a promise is left. Nothing else tells that. */
function endWhenStill(resolve: (output: Output) => void, reject: (error: unknown) => void): void {
  engineTimeout(() => {
    if (isEngineReading()) return endWhenStill(resolve, reject);
    wakeForLeftovers();
    try {
      resolve(endStep());
    } catch (thrown) {
      reject(thrown);
    }
  });
}
