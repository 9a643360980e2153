#!/usr/bin/env node
// Makes a component of a plugin: `weir-build [plugin.ts] --out plugin.wasm`.
// It is JavaScript, typed in comments, so that Node runs it as it is.

import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { SourceMap } from "node:module";
import path from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { parseArgs } from "node:util";

import * as esbuild from "esbuild";

import { UNSUPPORTED, carryCalls } from "./awaits.js";

const SDK = fileURLToPath(new URL("..", import.meta.url));
const JCO = fileURLToPath(new URL("jco.js", import.meta.resolve("@bytecodealliance/jco")));
/** src/failure.ts knows the bundle's frames by this name. */
const BUNDLE = "bundle.js";
/** A custom section. By it `weir check` knows that `batch` gains the handler nothing. */
const ONE_AT_A_TIME = "\x00\x13\x12weir-one-at-a-time";
const STEPPED = "stepped-handler";
const ENTRY_POINTS = { handler: "handle, packed", [STEPPED]: "handle, stepped", policy: "decide" };

/**
 * @param {string} source
 * @param {string} out
 * @param {string} wit
 */
async function build(source, out, wit) {
  if (!fs.existsSync(source)) throw new Error(`${source} does not exist`);
  fs.mkdirSync(path.dirname(out), { recursive: true });
  // Beside `out`, so that a host which watches it never sees half a file.
  const scratch = fs.mkdtempSync(path.join(path.dirname(out), ".weir-build-"));
  try {
    const { world, isBulk } = await pluginIn(source, scratch);
    const isStepped = world === STEPPED;
    const entry = `
      import ${JSON.stringify(path.join(SDK, "src/guest", isStepped ? "stepped-globals.ts" : "globals.ts"))};
      import plugin from ${JSON.stringify(source)};
      import { exportsOf } from ${JSON.stringify(path.join(SDK, "src/guest", `${world}.ts`))};
      export const { init, ${ENTRY_POINTS[world]} } = exportsOf(plugin);`;
    fs.writeFileSync(path.join(scratch, BUNDLE), await bundle(entry, path.dirname(source), isStepped));
    const args = [
      BUNDLE,
      "--wit",
      wit,
      "--world-name",
      world === "handler" ? "packed-handler" : world,
      "--out",
      "plugin.wasm",
      "--disable",
      "fetch-event",
    ];
    const jco = spawnSync(process.execPath, [JCO, "componentize", ...args], {
      cwd: scratch,
      stdio: ["ignore", "ignore", "inherit"],
    });
    if (jco.status !== 0) throw new Error("jco could not make a component");
    if (world !== "policy" && !isBulk) fs.appendFileSync(path.join(scratch, "plugin.wasm"), ONE_AT_A_TIME);
    fs.renameSync(path.join(scratch, "plugin.wasm"), out);
  } finally {
    fs.rmSync(scratch, { recursive: true });
  }
}

/**
 * Running the plugin's top level in Node also shows its mistakes sooner.
 * @param {string} source
 * @param {string} scratch
 * @returns {Promise<{ world: keyof typeof ENTRY_POINTS, isBulk?: boolean }>}
 */
async function pluginIn(source, scratch) {
  const probe = path.join(scratch, "probe.mjs");
  fs.writeFileSync(
    probe,
    await bundle(`export { default } from ${JSON.stringify(source)};`, path.dirname(source)),
  );
  const { default: plugin } = await import(pathToFileURL(probe).href).catch((error) => {
    throw new Error(`${path.basename(source)} fails as it is loaded: ${error}`);
  });
  if (!Object.hasOwn(ENTRY_POINTS, plugin?.world)) {
    throw new Error("the default export must be made by handler(), bulkHandler() or policy()");
  }
  return plugin;
}

/**
 * @param {string} contents
 * @param {string} folder
 * @returns {Promise<string>}
 */
async function bundle(contents, folder, isStepped = false) {
  const options = /** @satisfies {esbuild.BuildOptions} */ ({
    stdin: { contents, resolveDir: folder },
    absWorkingDir: folder,
    outfile: BUNDLE,
    write: false,
    bundle: true,
    format: "esm",
    // The engine has the web's interfaces, and none of Node's.
    platform: "browser",
    target: "es2024",
    supported: isStepped ? UNSUPPORTED : {},
    sourcemap: "external",
    sourcesContent: false,
    alias: { "weir-sdk": path.join(SDK, "src/index.ts") },
    external: ["weir:*"],
  });
  const { outputFiles } = await esbuild.build(options).catch(() => {
    throw new Error("the plugin cannot be bundled");
  });
  const [map, code] = outputFiles.map((file) => file.text);
  const table = JSON.stringify(origins(code, JSON.parse(map), folder));
  const carrying = isStepped ? carryCalls(code) : code;
  return `${carrying}\nfunction __weirOrigins() { return JSON.parse(${JSON.stringify(table)}); }\n`;
}

/**
 * Where each line of the bundle comes from, for stacks. The SDK's own lines are left out.
 * @param {string} code
 * @param {import("node:module").SourceMapPayload} payload
 * @param {string} folder
 */
function origins(code, payload, folder) {
  const map = new SourceMap(payload);
  const files = payload.sources.filter((file) => !path.resolve(folder, file).startsWith(SDK));
  const indexes = new Map(files.map((file, index) => [file, index]));
  const lines = code.split("\n").map((text, line) => {
    const entry = map.findEntry(line, text.length - text.trimStart().length);
    if (!("originalSource" in entry)) return 0;
    const index = indexes.get(entry.originalSource);
    return index === undefined ? 0 : [index, entry.originalLine + 1];
  });
  return { files, lines };
}

/** @returns {string} */
function mainOfPackage() {
  const main =
    fs.existsSync("package.json") && JSON.parse(fs.readFileSync("package.json", "utf8").trim()).main;
  return main || "plugin.ts";
}

try {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { out: { type: "string" }, wit: { type: "string" } },
  });
  const { out = "plugin.wasm", wit = path.join(SDK, "wit") } = values;
  await build(path.resolve(positionals[0] ?? mainOfPackage()), path.resolve(out), path.resolve(wit));
  // A timer at the plugin's top level would keep Node running.
  process.exit(0);
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exit(1);
}
