// Accepts a well-formed order, and rejects any other with the cause.

import { done, handler, log, metrics, reject } from "weir-sdk";

export default handler({
  // The pipeline's `settings` in weir.toml. Throw to refuse them.
  settings({ max_amount = 10_000 }) {
    if (typeof max_amount !== "number") throw new Error("max_amount: expected a number");
    return { maxAmount: max_amount };
  },

  async handle(message, settings) {
    let order: { id?: unknown; amount?: unknown } | null;
    try {
      order = message.json();
    } catch (error) {
      return reject(`the payload is not JSON: ${error}`);
    }
    if (typeof order?.id !== "string" || typeof order.amount !== "number" || order.amount <= 0) {
      return reject("an order needs an id and an amount above 0");
    }
    if (order.amount > settings.maxAmount) return reject(`the amount is above ${settings.maxAmount}`);

    // The work goes here: await `fetch`, `sql.transaction` or `kv.getAsync`, which reach what weir.toml allows.
    // The log is no place for what a message holds.
    log.info(`accepted message ${message.id}`);
    metrics.add("orders");
    return done();
  },
});
