// Makes one script of a plugin's modules, and notes where each of its lines comes from.

import fs from "node:fs";
import { SourceMap, builtinModules } from "node:module";
import path from "node:path";
import { fileURLToPath } from "node:url";

import * as esbuild from "esbuild";

import { UNSUPPORTED, carryCalls } from "./awaits.js";
import { bundleFailure, nodeModuleIn } from "./explain.js";
import { expandProperties } from "./patterns.js";

/** @typedef {import("../src/stack.ts").Origins} Origins */
/** @typedef {{ code: string, origins: Origins }} Bundle */

export const SDK = fileURLToPath(new URL("..", import.meta.url));
export const SDK_INDEX = path.join(SDK, "src/index.ts");
/** src/stack.ts knows the bundle's frames by this name. */
export const BUNDLE = "bundle.js";

/**
 * @param {string} contents
 * @param {string} folder
 * @param {esbuild.BuildOptions} more
 * @returns {Promise<Bundle>}
 */
export async function bundle(contents, folder, more = {}) {
  const options = /** @satisfies {esbuild.BuildOptions} */ ({
    stdin: { contents, resolveDir: folder },
    absWorkingDir: folder,
    outfile: BUNDLE,
    bundle: true,
    format: "esm",
    // The engine has the web's interfaces, and none of Node's.
    platform: "browser",
    target: "es2024",
    sourcemap: "external",
    sourcesContent: false,
    alias: { "weir-sdk": SDK_INDEX },
    external: ["weir:*"],
    logLevel: "silent",
    ...more,
    write: false,
  });
  const { outputFiles = [] } = await esbuild.build(options).catch(async (failure) => {
    if (!failure.errors) throw failure;
    const importer = failure.errors.find(nodeModuleIn)?.location?.file;
    throw new Error(bundleFailure(failure.errors, importer && (await ownImportOf(importer, options))));
  });
  const [map, code] = outputFiles.map((file) => file.text);
  return { code, origins: origins(code, JSON.parse(map), folder) };
}

/**
 * A bundle for the component, where `bundle` gives one that Node can run too.
 * @param {string} contents
 * @param {string} folder
 * @param {boolean} isStepped
 * @param {esbuild.BuildOptions} more
 * @returns {Promise<Bundle>}
 */
export async function engineBundle(contents, folder, isStepped, more = {}) {
  const bundled = await bundle(contents, folder, { supported: isStepped ? UNSUPPORTED : {}, ...more });
  const code = expandProperties(bundled.code, bundled.origins);
  return { code: isStepped ? carryCalls(code) : code, origins: bundled.origins };
}

/** @param {Bundle} bundled */
export function withOrigins({ code, origins }) {
  const table = JSON.stringify(JSON.stringify(origins));
  return `${code}\nfunction __weirOrigins() { return JSON.parse(${table}); }\n`;
}

/**
 * The SDK's own lines are left out.
 * @param {string} code
 * @param {import("node:module").SourceMapPayload} payload
 * @param {string} folder
 * @returns {Origins}
 */
function origins(code, payload, folder) {
  const map = new SourceMap(payload);
  const isPlugins = (/** @type {string} */ file) =>
    file !== "<stdin>" && !file.startsWith("weir-sdk:") && !path.resolve(folder, file).startsWith(SDK);
  const files = payload.sources.filter(isPlugins);
  const indexes = new Map(files.map((file, index) => [file, index]));
  /** @type {Origins["lines"]} */
  const lines = code.split("\n").map((text, line) => {
    const entry = map.findEntry(line, text.length - text.trimStart().length);
    if (!("originalSource" in entry)) return 0;
    const index = indexes.get(entry.originalSource);
    return index === undefined ? 0 : [index, entry.originalLine + 1];
  });
  return { files, lines };
}

/**
 * The line of the project that brings in a package's file. Only a bundle that succeeds tells who imports what.
 * @param {string} file
 * @param {esbuild.BuildOptions} options
 * @returns {Promise<string | undefined>}
 */
async function ownImportOf(file, options) {
  const external = ["weir:*", "node:*", ...builtinModules];
  const built = await esbuild.build({ ...options, external, metafile: true }).catch(() => undefined);
  const inputs = Object.entries(built?.metafile.inputs ?? {});
  const reached = new Set(file.includes("node_modules/") ? [file] : []);
  for (const imported of reached) {
    for (const [importer, { imports }] of inputs) {
      const name = imports.find((it) => it.path === imported)?.original;
      if (name === undefined) continue;
      reached.add(importer);
      if (importer.includes("node_modules/") || importer === "<stdin>") continue;
      const lines = fs.readFileSync(path.resolve(options.absWorkingDir ?? "", importer), "utf8").split("\n");
      return `${importer}:${lines.findIndex((line) => line.split(/["']/).includes(name)) + 1}`;
    }
  }
  return undefined;
}
