// JSON whose whole numbers keep every digit, on the way in and on the way out.

export interface JsonOptions {
  /** With "string", a number with a fraction or an exponent comes as its text, so that money stays exact. */
  decimals?: "number" | "string";
}

/** Strings are matched too, so that digits inside them are passed over. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
/** 2^53 has 16 digits. Written out, they are found six times as fast as with a count. */
const LONG_NUMBER = new RegExp("\\d".repeat(16));
/** Slower, but passes over most digits in strings, such as those of an id. */
const LONG_VALUE = /(?:^|[\s:,[])-?\d{16}/;
const WHOLE = /^-?\d+$/;

/** As `JSON.parse`, but a whole number that a `number` would round comes as a `bigint`. */
export function parse<T = unknown>(text: string, { decimals }: JsonOptions = {}): T {
  const rounded = JSON.parse(text);
  if (decimals !== "string" && !(LONG_NUMBER.test(text) && LONG_VALUE.test(text))) return rounded;
  const needsText = (token: string) =>
    WHOLE.test(token) ? !Number.isSafeInteger(Number(token)) : decimals === "string" && token[0] !== '"';
  const quoted = text.replace(TOKEN, (token) => (needsText(token) ? `"${token}"` : token));
  return quoted.length === text.length ? rounded : (restore(rounded, JSON.parse(quoted)) as T);
}

/** The two have one shape. Where only `quoted` has a string, that is the text of a number. */
function restore(rounded: unknown, quoted: unknown): unknown {
  if (typeof rounded === "number" && typeof quoted === "string") {
    return WHOLE.test(quoted) ? BigInt(quoted) : quoted;
  }
  if (typeof rounded === "object" && rounded !== null) {
    const [members, texts] = [rounded, quoted] as Record<string, unknown>[];
    for (const name of Object.keys(members)) members[name] = restore(members[name], texts[name]);
  }
  return rounded;
}

type Replacer = (this: unknown, name: string, value: unknown) => unknown;
type Choice = Replacer | (string | number)[] | null;

const standardStringify = JSON.stringify as typeof stringify;

/** As `JSON.stringify`, but writes a `bigint` as a number where that would throw. */
export function stringify(value: unknown, choice?: Choice, space?: string | number): string {
  try {
    return standardStringify(value, choice, space);
  } catch (error) {
    if (!(error instanceof TypeError) || Array.isArray(choice)) throw error;
  }
  const mark = crypto.randomUUID();
  const marking: Replacer = function (name, given) {
    const chosen = choice ? choice.call(this, name, given) : given;
    return typeof chosen === "bigint" ? `${mark}${chosen}` : chosen;
  };
  return standardStringify(value, marking, space).replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
}

// What `json()` gave must be fit to write back, also by a plugin's own code and its libraries.
JSON.stringify = stringify;
