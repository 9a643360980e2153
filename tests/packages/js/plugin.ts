// Runs the probe that a message names, and rejects the message with the probe's result.

import { handler, reject } from "weir-sdk";

import { GAPS } from "./gaps.ts";
import { PROBES } from "./probes.ts";

const EDITION = await Promise.resolve("first");

export default handler({
  async handle(message) {
    const name = message.text();
    if (name === "throw") throw new RangeError(EDITION);
    return reject(`${await { ...PROBES, ...GAPS }[name]()}.`);
  },
});
