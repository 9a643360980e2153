// The sample `validate`, in TypeScript.
//
// Rejects a JSON order that is malformed, with the cause. With `settings.publish`, a good one goes to that
// topic under the same key, cleaned: unknown fields gone, names trimmed, the currency in capitals.

import { done, handler, reject } from "weir-sdk";

interface Order {
  id: string;
  customer: string;
  amount: number;
  currency: string;
  items: { sku: string; quantity: number }[];
}

// The engine keeps the text of a number on request, which TypeScript does not know yet.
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
    try {
      const text = message.text();
      check(text);
      return publish === undefined
        ? done()
        : done({ topic: publish, key: message.key, payload: cleaned(text) });
    } catch (error) {
      return reject(`invalid order: ${(error as Error).message}`);
    }
  },
});

function check(text: string): void {
  if (!text.trimStart().startsWith("{")) throw new Error("the payload is not a JSON object");
  const order: Order = JSON.parse(text);
  expect(order, "id", isString);
  expect(order, "customer", isString);
  if (!Number.isFinite(order.amount) || order.amount <= 0) throw new Error("amount must be a number above 0");
  expect(order, "currency", isString);
  if (!/^[A-Za-z]{3}$/.test(order.currency)) throw new Error("currency must be 3 letters");
  expect(order, "items", Array.isArray);
  order.items.forEach((item, index) => {
    expect(item, "sku", isString);
    expect(item, "quantity", Number.isSafeInteger);
    if (item.quantity <= 0) throw new Error(`items[${index}].quantity must be above 0`);
  });
}

function expect<T>(object: T, name: keyof T & string, isValid: (value: unknown) => boolean): void {
  const value = object?.[name];
  if (value === undefined) throw new Error(`missing field \`${name}\``);
  if (!isValid(value)) throw new Error(`invalid type of \`${name}\``);
}

function isString(value: unknown): boolean {
  return typeof value === "string";
}

function cleaned(text: string): string {
  // Money must not pass through a float.
  const order: Order = JSON.parse(text, (name, value, context?: { source?: string }) =>
    name === "amount" && context?.source ? JSON.rawJSON(context.source) : value,
  );
  return JSON.stringify({
    id: order.id.trim(),
    customer: order.customer.trim(),
    amount: order.amount,
    currency: order.currency.toUpperCase(),
    items: order.items.map(({ sku, quantity }) => ({ sku: sku.trim(), quantity })),
  });
}
