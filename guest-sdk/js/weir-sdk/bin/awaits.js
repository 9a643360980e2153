// Makes each `await` of a bundle restore the call that it belongs to, through `Frame` in src/guest/context.ts.
//
// The engine has no async context. Turning `await` into `then` would carry the call too, but takes more promises,
// loses the callers in a stack, and forbids `await` at the top level. No line moves here, so stacks stay true.

import { parse } from "acorn";
import { ancestor } from "acorn-walk";

const FRAME = "__weirFrame";
const BEGIN = `const ${FRAME} = new __WeirFrame(); try {`;
const END = `} finally { ${FRAME}.end(); }`;

/** They wait without an `await` of their own, so the bundler has to rewrite them first. */
export const UNSUPPORTED = { "async-generator": false, "for-await": false };

/**
 * @param {string} code
 * @returns {string}
 */
export function carryCalls(code) {
  /** @type {{ at: number, text: string, rank: number }[]} */
  const insertions = [];
  /**
   * Inner nodes are visited first. So at one place, later openings go before earlier ones, and closings after.
   * @param {number} start
   * @param {string} opening
   * @param {number} end
   * @param {string} closing
   */
  const surround = (start, opening, end, closing) => {
    const order = insertions.length + 1;
    insertions.push({ at: start, text: opening, rank: -order }, { at: end, text: closing, rank: order });
  };
  /** @param {import("acorn").BlockStatement} block */
  const resumeIn = ({ start }) => surround(start + 1, `${FRAME}.resume();`, start + 1, "");

  ancestor(parse(code, { ecmaVersion: "latest", sourceType: "module", preserveParens: true }), {
    AwaitExpression({ start, argument, end }, _, ancestors) {
      if (!isInAsyncFunction(ancestors)) return;
      surround(argument.start, ` ${FRAME}.suspend(`, end, ")");
      surround(start, ` ${FRAME}.resume(`, end, ")");
    },
    // A rejection resumes the function in one of these.
    TryStatement({ handler, finalizer }, _, ancestors) {
      if (!isInAsyncFunction(ancestors)) return;
      if (handler) resumeIn(handler.body);
      if (finalizer) resumeIn(finalizer);
    },
    ReturnStatement({ argument }, _, ancestors) {
      if (!argument || !isInAsyncFunction(ancestors)) return;
      surround(argument.start, " __weirCarried((", argument.end, "))");
    },
    Function({ async, body }) {
      if (!async) return;
      if (body.type === "BlockStatement") surround(body.start, `{ ${BEGIN}`, body.end, `${END} }`);
      else surround(body.start, `{ ${BEGIN} return __weirCarried(`, body.end, `); ${END} }`);
    },
  });

  insertions.sort((a, b) => a.at - b.at || a.rank - b.rank);
  const pieces = insertions.map(
    ({ at, text }, index) => code.slice(insertions[index - 1]?.at ?? 0, at) + text,
  );
  return pieces.join("") + code.slice(insertions.at(-1)?.at ?? 0);
}

/** @param {import("acorn").Node[]} ancestors */
function isInAsyncFunction(ancestors) {
  const inner = ancestors.findLast((node) => node.type.includes("Function"));
  return inner !== undefined && "async" in inner && inner.async === true;
}
