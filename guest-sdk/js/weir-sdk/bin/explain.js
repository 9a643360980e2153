// Says in a few lines why a build failed: the cause, the package that met it, and the user's line.

import { isBuiltin } from "node:module";

/** @typedef {import("../src/stack.ts").Origins} Origins */
/** @typedef {{ text: string, location: { file: string, line: number } | null }} BundleError */

const LINES_KEPT = 5;
const UNRESOLVED = /^Could not resolve "(.+)"$/;
const NODE_GLOBAL = /^ReferenceError: (Buffer|process|global|require|__dirname|__filename) is not defined/;

/**
 * The module of Node's that an error of esbuild is about.
 * @param {BundleError} error
 */
export function nodeModuleIn({ text }) {
  const name = UNRESOLVED.exec(text)?.[1];
  return name && (name.startsWith("node:") || isBuiltin(name)) ? name : undefined;
}

/**
 * @param {BundleError[]} errors
 * @param {string} [ownImport] The project's line that leads to the first import of a module of Node's.
 */
export function bundleFailure(errors, ownImport) {
  const error = errors.find(nodeModuleIn) ?? errors[0];
  const { text, location } = error;
  const owner = /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(location?.file ?? "")?.[1];
  const importer = owner ? `the package \`${owner}\`` : "the plugin";
  const name = UNRESOLVED.exec(text)?.[1];
  let cause = text;
  if (nodeModuleIn(error)) {
    cause = `${importer} imports \`${name}\`, which only Node has; a plugin has the web's APIs alone`;
  } else if (name && !/^[./#]/.test(name)) {
    cause = `${importer} imports \`${name}\`, which is not installed; add its package with \`npm install\``;
  } else if (text.startsWith('No loader is configured for ".node"')) {
    cause = `${importer} needs native code; a plugin can use only JavaScript`;
  }
  const places = [location && `${location.file}:${location.line}`, ownImport].filter(Boolean);
  const more = errors.length > 1 ? [`and ${errors.length - 1} more`] : [];
  return [cause, ...places.map((place) => `at ${place}`), ...more].join("\n  ");
}

/**
 * For an exception at the plugin's top level, in Node or in the engine.
 * @param {string} thrown
 * @param {string} stack
 * @param {Origins} origins
 */
export function loadFailure(thrown, stack, origins) {
  const lines = [...stack.matchAll(/bundle\.m?js:(\d+):\d+/g)].map(([, line]) => Number(line));
  let advice = "";
  if (NODE_GLOBAL.test(thrown)) advice = "; only Node has it, and a plugin has the web's APIs alone";
  if (thrown.startsWith("ReferenceError: Intl ")) advice = "; the engine has no locales";
  return [`the plugin fails as it is loaded: ${thrown}${advice}`, ...placesOf(lines, origins)].join("\n  ");
}

/**
 * @param {string} output What jco printed.
 * @param {Origins} origins
 */
export function engineFailure(output, origins) {
  const thrown = /^\S*bundle\.js:\d+:\d+ (.+)$/m.exec(output);
  if (thrown) return loadFailure(thrown[1], output.slice(thrown.index), origins);
  const lines = output.split("\n").filter((line) => line.trim() && !/^\s+at /.test(line));
  return ["jco could not make a component:", ...lines.slice(-LINES_KEPT)].join("\n  ");
}

/**
 * Innermost first: the innermost line if it is a package's, and then the project's own.
 * @param {number[]} lines Of the bundle.
 * @param {Origins} origins
 */
export function placesOf(lines, { files, lines: table }) {
  const places = lines.flatMap((line) => {
    const origin = table[line - 1];
    return origin ? [`at ${files[origin[0]]}:${origin[1]}`] : [];
  });
  const shown = places.filter((place, index) => index === 0 || !place.includes("node_modules/"));
  return [...new Set(shown)].slice(0, LINES_KEPT);
}
