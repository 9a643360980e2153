#!/usr/bin/env node
// Makes a component of a plugin: `weir-build [plugin.ts] --out plugin.wasm [--quick DIR]`.
// It is JavaScript, typed in comments, so that Node runs it as it is.

import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";

import { SDK, bundle, withOrigins } from "./bundle.js";
import { STEPPED, componentize, digest, inScratch, isWorld, section, toolchain, write } from "./component.js";
import { loadFailure } from "./explain.js";
import { keptBase, overlayOf, ownCode } from "./quick.js";

/**
 * @param {string} source
 * @param {string} out
 * @param {string} wit
 * @param {string | undefined} bases With a folder to keep them in, the build is quick if it can be.
 */
async function build(source, out, wit, bases) {
  if (!fs.existsSync(source)) throw new Error(`${source} does not exist`);
  const { world, isBulk } = await pluginIn(source);
  const tools = toolchain(wit);
  const own = await ownCode(source, world === STEPPED);
  const overlay = bases && overlayOf(own);
  const parts = [];
  if (bases && overlay) {
    parts.push(await keptBase(bases, world, wit, tools), section("weir-overlay", overlay));
  } else {
    if (bases) console.error("note: this is a full build, because the plugin uses `import.meta` or `weir:`");
    parts.push(await componentize(source, world, wit));
  }
  // No two snapshots have the same bytes, so only this tells the host that the source is unchanged.
  parts.push(section("weir-source", digest([tools, own])));
  // By it `weir check` knows that `batch` gains the handler nothing.
  if (world !== "policy" && !isBulk) parts.push(section("weir-one-at-a-time", ""));
  write(out, Buffer.concat(parts));
}

/**
 * Running the plugin's top level in Node also shows its mistakes sooner.
 * @param {string} source
 * @returns {Promise<{ world: import("./component.js").World, isBulk?: boolean }>}
 */
async function pluginIn(source) {
  const bundled = await bundle(`export { default } from ${JSON.stringify(source)};`, path.dirname(source));
  const { default: plugin } = await inScratch((scratch) => {
    const probe = path.join(scratch, "bundle.mjs");
    fs.writeFileSync(probe, withOrigins(bundled));
    return import(pathToFileURL(probe).href).catch((error) => {
      throw new Error(loadFailure(String(error), error?.stack ?? "", bundled.origins));
    });
  });
  if (!isWorld(plugin?.world)) {
    throw new Error("the default export must be made by handler(), bulkHandler() or policy()");
  }
  return plugin;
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
    options: { out: { type: "string" }, wit: { type: "string" }, quick: { type: "string" } },
  });
  const { out = "plugin.wasm", wit = path.join(SDK, "wit"), quick } = values;
  await build(path.resolve(positionals[0] ?? mainOfPackage()), path.resolve(out), path.resolve(wit), quick);
  // A timer at the plugin's top level would keep Node running.
  process.exit(0);
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exit(1);
}
