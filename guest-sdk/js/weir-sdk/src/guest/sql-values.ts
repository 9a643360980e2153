// JavaScript's values to and from the WIT's.

import type { Value as RawValue } from "weir:worker/sql@1.0.0";

import { toBytes } from "../message.ts";
import type { Value } from "../sql.ts";

export function lower(value: Value): RawValue {
  switch (typeof value) {
    case "boolean":
      return { tag: "boolean", val: value };
    case "number":
      if (Number.isInteger(value) && !Number.isSafeInteger(value)) {
        throw new RangeError("a whole number of 2^53 or more may have been rounded; pass a bigint or a string");
      }
      return Number.isSafeInteger(value)
        ? { tag: "integer", val: BigInt(value) }
        : { tag: "float", val: value };
    case "bigint":
      return BigInt.asIntN(64, value) === value
        ? { tag: "integer", val: value }
        : { tag: "decimal", val: `${value}` };
    case "string":
      return { tag: "text", val: value };
    case "object":
      if (value === null) return { tag: "null" };
      if (value instanceof Uint8Array) return { tag: "bytes", val: value };
      if (value instanceof Date) return { tag: "timestamp", val: BigInt(value.getTime()) * 1000n };
      if (value.data instanceof Uint8Array) return { tag: "other", val: value };
  }
  // Undefined is more often a misspelt field than a wish for NULL.
  throw new TypeError(`a parameter cannot be ${typeof value}; pass null for NULL, and JSON as a string`);
}

export function lift(value: RawValue): Value {
  switch (value.tag) {
    case "null":
      return null;
    case "integer":
      return Number.isSafeInteger(Number(value.val)) ? Number(value.val) : value.val;
    case "timestamp":
      return new Date(Math.floor(Number(value.val) / 1000));
    case "bytes":
      return toBytes(value.val);
    case "other":
      return { typeName: value.val.typeName, data: toBytes(value.val.data) };
    default:
      return value.val;
  }
}
