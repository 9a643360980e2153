// What the engine lacks must work or throw. Left alone, it ignores locales and gives an answer all the same.

const ESCAPE_OR_BRACKET = /\\[pP]\{[^}]*\}|\\.|[[\]]/gs;
/** The languages whose letters change case in a way of their own. */
const SPECIAL_CASING = /^(az|el|lt|tr)\b/i;
const NO_CIPHERS = "use a package such as @noble/ciphers or @noble/hashes";

function define(owner: object, name: string, value: unknown): void {
  Object.defineProperty(owner, name, { value, writable: true, configurable: true });
}

function refuse(owner: object, name: string, advice: string): void {
  define(owner, name, () => {
    throw new TypeError(`${name} is not available in a plugin: ${advice}`);
  });
}

for (const { prototype } of [Number, BigInt]) {
  refuse(prototype, "toLocaleString", "the engine has no locales; use toFixed or toString");
}
for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
  refuse(Date.prototype, name, "the engine has no locales; use toISOString, or a package such as date-fns");
}
refuse(String.prototype, "localeCompare", "the engine has no locales; compare with < and >");
refuse(String.prototype, "normalize", "the engine has no tables for it; use a package such as unorm");

for (const [name, plain] of [
  ["toLocaleLowerCase", String.prototype.toLowerCase],
  ["toLocaleUpperCase", String.prototype.toUpperCase],
] as const) {
  define(String.prototype, name, function (this: string, locales?: string | string[]) {
    if (!SPECIAL_CASING.test(String(locales))) return plain.call(this);
    throw new TypeError(`${name}("${locales}") is not available in a plugin: the engine has no locales`);
  });
}

function unsupported(what: string): DOMException {
  return new DOMException(`${what} is not available in a plugin: ${NO_CIPHERS}`, "NotSupportedError");
}

const subtle = SubtleCrypto.prototype;
const { importKey } = subtle;
const MISSING = "encrypt decrypt generateKey exportKey deriveBits deriveKey wrapKey unwrapKey";
for (const name of MISSING.split(" ")) {
  if (!(name in subtle)) define(subtle, name, () => Promise.reject(unsupported(`crypto.subtle.${name}`)));
}
define(subtle, "importKey", async function (this: SubtleCrypto, ...given: Parameters<typeof importKey>) {
  try {
    return await importKey.apply(this, given);
  } catch (error) {
    if (!(error instanceof DOMException) || error.name !== "NotSupportedError") throw error;
    const [format, , algorithm] = given;
    throw unsupported(`a ${format} key for ${typeof algorithm === "string" ? algorithm : algorithm.name}`);
  }
});

/** bin/patterns.js passes the arguments of each `new RegExp` through here. */
function pattern(properties: () => Record<string, string>, ...given: unknown[]): unknown[] {
  const [first, flags] = given;
  if (typeof flags !== "string" || !/[uv]/.test(flags)) return given;
  const source = first instanceof RegExp ? first.source : first;
  if (typeof source !== "string" || !/\\p\{/i.test(source)) return given;
  let isInClass = false;
  const expanded = source.replace(ESCAPE_OR_BRACKET, (token) => {
    if (token.length === 1) isInClass = token === "[";
    if (token.length <= 2) return token;
    const ranges = flags.includes("u") ? properties()[token] : undefined;
    if (ranges !== undefined) return isInClass ? ranges : `[${ranges}]`;
    throw new SyntaxError(
      `${token} is not available in a plugin: new RegExp needs the flag u, and a Unicode property that is ` +
        "written out in the plugin's source",
    );
  });
  return [expanded, flags];
}

define(globalThis, "__weirPattern", pattern);

export {};
