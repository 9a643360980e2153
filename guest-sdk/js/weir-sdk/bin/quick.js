// A quick build: a base that is kept, and the project's bundle as an overlay that `init` runs.
// src/guest/overlay.ts is the other side.

import fs from "node:fs";
import path from "node:path";

import { parse } from "acorn";

import { SDK, engineBundle } from "./bundle.js";
import { componentize, digest, write } from "./component.js";

/** Two, so that changing a handler to async and back needs no new base. */
const BASES_KEPT = 2;

/** @type {import("esbuild").Plugin} */
const sdkOfBase = {
  name: "weir-sdk",
  setup(build) {
    build.onResolve({ filter: /^weir-sdk$/ }, () => ({ path: "base", namespace: "weir-sdk" }));
    build.onLoad({ filter: /^/, namespace: "weir-sdk" }, () => ({ contents: "module.exports = __weirSdk;" }));
  },
};

/**
 * The plugin's bundle without the SDK. It does not depend on the project's place.
 * @param {string} source
 * @param {boolean} isStepped
 */
export function ownCode(source, isStepped) {
  const entry = `import plugin from ${JSON.stringify(source)}; __weirLoaded(plugin);`;
  // Of a build's bundles, only this one prints warnings, so each is seen once.
  return engineBundle(entry, path.dirname(source), isStepped, {
    alias: {},
    plugins: [sdkOfBase],
    logLevel: "warning",
  });
}

/**
 * Nothing if the code can run only as a module.
 * @param {import("./bundle.js").Bundle} own
 * @returns {string | undefined}
 */
export function overlayOf({ code, origins }) {
  // It begins on the code's first line, so that no line moves.
  const script = `(async (__weirSdk, __weirLoaded) => { "use strict"; ${code}\n})`;
  try {
    parse(script, { ecmaVersion: "latest" });
  } catch {
    return undefined;
  }
  return JSON.stringify({ script, origins });
}

/**
 * @param {string} folder
 * @param {import("./component.js").World} world
 * @param {string} wit
 * @param {string} toolchain
 */
export async function keptBase(folder, world, wit, toolchain) {
  const kept = path.join(folder, `base-${digest([toolchain, world])}.wasm`);
  if (!fs.existsSync(kept))
    write(kept, await componentize(path.join(SDK, "src/guest/overlay.ts"), world, wit));
  fs.utimesSync(kept, new Date(), new Date());
  const bases = fs.readdirSync(folder).filter((name) => /^base-\w+\.wasm$/.test(name));
  const files = bases.map((name) => path.join(folder, name));
  files.sort((a, b) => fs.statSync(b).mtimeMs - fs.statSync(a).mtimeMs);
  for (const old of files.slice(BASES_KEPT)) fs.rmSync(old, { force: true });
  return fs.readFileSync(kept);
}
