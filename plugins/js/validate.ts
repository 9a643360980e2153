// The sample `validate`, in TypeScript.
//
// Rejects a JSON order that is malformed, with the cause. With `settings.publish`, a good one goes to that
// topic under the same key, cleaned: unknown fields gone, names trimmed, the currency in capitals.

import { type Outcome, done, handler, reject } from "weir-sdk";

interface Order {
  id: string;
  customer: string;
  amount: number | bigint;
  currency: string;
  items: { sku: string; quantity: number | bigint }[];
}

// The engine writes a number from its text on request, which TypeScript does not know yet.
declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

export default handler({
  settings({ publish }) {
    if (publish !== undefined && typeof publish !== "string") throw new Error("publish: expected a string");
    return { publish };
  },

  handle(message, { publish }) {
    let order: Order;
    try {
      order = message.json();
    } catch (error) {
      return reject(`invalid order: ${(error as Error).message}`);
    }
    const refusal = check(order);
    if (refusal || publish === undefined) return refusal ?? done();
    // Money must not pass through a float.
    const { amount } = message.json<{ amount: unknown }>({ decimals: "string" });
    return done({ topic: publish, key: message.key, payload: cleaned(order, String(amount)) });
  },
});

/** Dead letters are grouped by the line that rejects them, so each cause has its own. */
function check(order: Order): Outcome | undefined {
  if (typeof order !== "object" || order === null || Array.isArray(order)) {
    return reject("invalid order: the payload is not a JSON object");
  }
  const kinds = { id: isString, customer: isString, currency: isString, items: Array.isArray };
  const refusal = checkFields(order, kinds);
  if (refusal) return refusal;
  if (!(Number.isFinite(order.amount) || isWhole(order.amount)) || order.amount <= 0) {
    return reject("invalid order: amount must be a number above 0");
  }
  if (!/^[A-Za-z]{3}$/.test(order.currency)) return reject("invalid order: currency must be 3 letters");
  for (const [index, item] of order.items.entries()) {
    const refusal = checkFields(item, { sku: isString, quantity: isWhole });
    if (refusal) return refusal;
    if (item.quantity <= 0) return reject(`invalid order: items[${index}].quantity must be above 0`);
  }
  return undefined;
}

type Check = (value: unknown) => boolean;

function checkFields(object: unknown, kinds: Record<string, Check>): Outcome | undefined {
  for (const [name, isValid] of Object.entries(kinds)) {
    const value = (object as Record<string, unknown> | null)?.[name];
    if (value === undefined) return reject(`invalid order: missing field \`${name}\``);
    if (!isValid(value)) return reject(`invalid order: invalid type of \`${name}\``);
  }
  return undefined;
}

function isString(value: unknown): boolean {
  return typeof value === "string";
}

function isWhole(value: unknown): boolean {
  return typeof value === "bigint" || Number.isSafeInteger(value);
}

function cleaned(order: Order, amount: string): string {
  return JSON.stringify({
    id: order.id.trim(),
    customer: order.customer.trim(),
    amount: JSON.rawJSON(amount),
    currency: order.currency.toUpperCase(),
    items: order.items.map(({ sku, quantity }) => ({ sku: sku.trim(), quantity })),
  });
}
