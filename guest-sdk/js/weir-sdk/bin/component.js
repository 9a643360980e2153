// Runs jco, and writes a component with the custom sections that Weir reads.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";

import { BUNDLE, SDK, engineBundle, withOrigins } from "./bundle.js";
import { engineFailure } from "./explain.js";

/** @typedef {keyof typeof ENTRY_POINTS} World */

export const STEPPED = "stepped-handler";
const ENTRY_POINTS = { handler: "handle, packed", [STEPPED]: "handle, stepped", policy: "decide" };
const JCO = fileURLToPath(new URL("jco.js", import.meta.resolve("@bytecodealliance/jco")));

/** @param {string} name */
export function isWorld(name) {
  return Object.hasOwn(ENTRY_POINTS, name);
}

/**
 * Runs a module in the engine, and takes a snapshot.
 * @param {string} source Its default export is the plugin.
 * @param {World} world
 * @param {string} wit
 */
export async function componentize(source, world, wit) {
  const guest = (/** @type {string} */ name) => JSON.stringify(path.join(SDK, "src/guest", `${name}.ts`));
  const entry = `
    import ${guest("gaps")};
    import ${guest(world === STEPPED ? "stepped-globals" : "globals")};
    import plugin from ${JSON.stringify(source)};
    import { exportsOf } from ${guest(world)};
    export const { init, ${ENTRY_POINTS[world]} } = exportsOf(plugin);`;
  const bundled = await engineBundle(entry, path.dirname(source), world === STEPPED);
  return inScratch(async (scratch) => {
    fs.writeFileSync(path.join(scratch, BUNDLE), withOrigins(bundled));
    const args = [BUNDLE, "--wit", wit, "--world-name", world === "handler" ? "packed-handler" : world];
    args.push("--out", "plugin.wasm", "--disable", "fetch-event");
    const jco = spawnSync(process.execPath, [JCO, "componentize", ...args], {
      cwd: scratch,
      stdio: ["ignore", "ignore", "pipe"],
      encoding: "utf8",
      maxBuffer: Infinity,
    });
    if (jco.signal) throw new Error(`jco was ended by ${jco.signal}; the machine may be out of memory`);
    if (jco.status !== 0) throw new Error(engineFailure(jco.stderr ?? String(jco.error), bundled.origins));
    process.stderr.write(jco.stderr);
    return fs.readFileSync(path.join(scratch, "plugin.wasm"));
  });
}

/**
 * A digest of what every component is made of. The SDK's package.json pins the tools' versions.
 * @param {string} wit
 */
export function toolchain(wit) {
  const contents = (/** @type {string} */ folder) =>
    fs
      .readdirSync(folder, { recursive: true, encoding: "utf8" })
      .filter((name) => /\.(js|ts|wit)$/.test(name))
      .sort()
      .map((name) => [name, fs.readFileSync(path.join(folder, name), "utf8")]);
  const folders = [path.join(SDK, "bin"), path.join(SDK, "src"), wit];
  return digest([fs.readFileSync(path.join(SDK, "package.json"), "utf8"), folders.map(contents)]);
}

/** @param {unknown} value */
export function digest(value) {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex");
}

/**
 * @param {string} name
 * @param {string} content
 */
export function section(name, content) {
  const body = Buffer.concat([sized(Buffer.from(name)), Buffer.from(content)]);
  return Buffer.concat([Buffer.of(0), sized(body)]);
}

/**
 * A host that watches `out` never sees half a file.
 * @param {string} out
 * @param {Uint8Array} component
 */
export function write(out, component) {
  fs.mkdirSync(path.dirname(out), { recursive: true });
  const partial = path.join(path.dirname(out), `.weir-build-${process.pid}`);
  try {
    fs.writeFileSync(partial, component);
    fs.renameSync(partial, out);
  } finally {
    fs.rmSync(partial, { force: true });
  }
}

/**
 * @template T
 * @param {(folder: string) => Promise<T>} use
 */
export async function inScratch(use) {
  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "weir-build-"));
  try {
    return await use(scratch);
  } finally {
    fs.rmSync(scratch, { recursive: true });
  }
}

/**
 * After its length in LEB128.
 * @param {Buffer} data
 */
function sized(data) {
  const prefix = [];
  let { length } = data;
  for (; length >= 0x80; length >>>= 7) prefix.push((length & 0x7f) | 0x80);
  return Buffer.concat([Buffer.of(...prefix, length), data]);
}
