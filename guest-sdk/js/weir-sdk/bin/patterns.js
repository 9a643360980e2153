// The engine has no Unicode properties, so this writes each `\p{…}` of a bundle out as ranges. No line moves.
//
// A literal is rewritten here. For `new RegExp`, the bundle gets the ranges of every property that its text
// names, and src/guest/gaps.ts puts them in.

import { parse } from "acorn";
import { simple } from "acorn-walk";
import rewritePattern from "regexpu-core";

import { placesOf } from "./explain.js";

const PROPERTY = /\\[pP]\{[\w=]+\}/g;

/**
 * @param {string} code
 * @param {import("../src/stack.ts").Origins} origins
 * @returns {string}
 */
export function expandProperties(code, origins) {
  /** @type {{ start: number, end: number, text: string }[]} */
  const edits = [];
  /** @type {Set<string>} */
  const named = new Set();
  const note = (/** @type {unknown} */ text) => {
    for (const property of String(text).match(PROPERTY) ?? []) named.add(property);
  };
  /** @param {import("acorn").CallExpression | import("acorn").NewExpression} call */
  const wrapArguments = ({ callee, arguments: given, end }) => {
    if (callee.type !== "Identifier" || callee.name !== "RegExp" || given.length === 0) return;
    const { start } = given[0];
    edits.push({ start, end: start, text: "...__weirPattern(__weirProperties, " });
    edits.push({ start: end - 1, end: end - 1, text: ")" });
  };

  simple(syntaxOf(code, origins), {
    Literal({ regex, value, start, end }) {
      if (!regex) return note(value);
      if (!/[uv]/.test(regex.flags) || !regex.pattern.match(PROPERTY)) return note(regex.pattern);
      try {
        edits.push({ start, end, text: expanded(regex.pattern, regex.flags) });
      } catch (error) {
        throw refusal(error, code, start, origins);
      }
    },
    TemplateElement: ({ value }) => note(value.raw),
    CallExpression: wrapArguments,
    NewExpression: wrapArguments,
  });

  edits.sort((a, b) => a.start - b.start || a.end - b.end);
  const pieces = edits.map(({ start, text }, index) => code.slice(edits[index - 1]?.end ?? 0, start) + text);
  const table = JSON.stringify(Object.fromEntries([...named].flatMap(rangesOf)));
  return `${pieces.join("")}${code.slice(edits.at(-1)?.end ?? 0)}function __weirProperties() { return ${table}; }`;
}

/**
 * @param {string} code
 * @param {import("../src/stack.ts").Origins} origins
 */
function syntaxOf(code, origins) {
  try {
    return parse(code, { ecmaVersion: "latest", sourceType: "module", preserveParens: true });
  } catch (error) {
    throw refusal(error, code, Reflect.get(Object(error), "pos"), origins);
  }
}

/**
 * @param {unknown} error
 * @param {string} code
 * @param {number} position
 * @param {import("../src/stack.ts").Origins} origins
 */
function refusal(error, code, position, origins) {
  const cause = String(error).replace(/ \(\d+:\d+\)$/, "");
  const line = code.slice(0, position).split("\n").length;
  return new Error([`the engine cannot run this code: ${cause}`, ...placesOf([line], origins)].join("\n  "));
}

/**
 * @param {string} pattern
 * @param {string} flags
 */
function expanded(pattern, flags) {
  let newFlags = flags;
  const source = rewritePattern(pattern, flags, {
    unicodePropertyEscapes: "transform",
    unicodeSetsFlag: "transform",
    onNewFlags: (changed) => void (newFlags = changed),
  });
  return `/${source}/${newFlags}`;
}

/**
 * Nothing for text that only looks like a property.
 * @param {string} property
 * @returns {[string, string][]}
 */
function rangesOf(property) {
  try {
    const set = rewritePattern(`[${property}]`, "u", { unicodePropertyEscapes: "transform" });
    return [[property, set.replace(/^\[(.*)\]$/s, "$1")]];
  } catch {
    return [];
  }
}
