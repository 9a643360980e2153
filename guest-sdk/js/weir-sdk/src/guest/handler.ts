// The world `packed-handler`.

import { send } from "weir:worker/http@1.0.0";
import * as kv from "weir:worker/kv@1.0.0";
import * as sql from "weir:worker/sql@1.0.0";
import type { Outcome as RawOutcome } from "weir:worker/stepped@1.0.0";

import type { Host, Requests } from "../host.ts";
import { HttpError, Response } from "../http.ts";
import { KvError } from "../kv.ts";
import { Message, type RawMessage, optionalBytes } from "../message.ts";
import type { Handle, Handler } from "../plugin.ts";
import { SqlError } from "../sql.ts";
import { commonHost, start, trap } from "./common.ts";
import { Unpacker } from "./packed.ts";
import { lower } from "./sql-values.ts";
import { liftRows, lowerOutcome, lowerRequest, lowerTtl } from "./wire.ts";

export const blocking: Requests = {
  send: (request) => new Response(call(HttpError, () => send(lowerRequest(request)))),
  execute: (statement, params) => Number(call(SqlError, () => sql.execute(statement, params.map(lower)))),
  query: (statement, params) => liftRows(call(SqlError, () => sql.query(statement, params.map(lower)))),
  get: (key) => optionalBytes(call(KvError, () => kv.get(key))),
  set: (key, value, ttlMs) => call(KvError, () => kv.set(key, value, lowerTtl(ttlMs))),
  delete: (key) => call(KvError, () => kv.delete(key)),
};

/** A call has the instance to itself, so the promise forms may block too. */
export const blockingHost: Host = {
  ...commonHost,
  outward: { dialect: sql.grantedDialect, blocking: () => blocking, awaited: blocking },
};

export function exportsOf(plugin: Handler) {
  let handle: Handle;
  const answer = async (batch: Message[]): Promise<RawOutcome[]> =>
    (await handle(batch).catch(trap)).map(lowerOutcome);
  return {
    async init(settings: string): Promise<void> {
      handle = await start(plugin, blockingHost, settings);
    },

    handle: (batch: RawMessage[]) => answer(batch.map((message) => new Message(message))),
    packed: { handle: (batch: Uint8Array) => answer(new Unpacker(batch).all()) },
  };
}

function call<Kind, T>(Failure: new (kind: Kind, cause: string) => Error, imported: () => T): T {
  try {
    return imported();
  } catch (error) {
    const { payload } = error as { payload?: { tag: Kind; val?: string } };
    throw payload ? new Failure(payload.tag, payload.val ?? "") : error;
  }
}
