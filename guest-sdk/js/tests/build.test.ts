// The builder's own steps. No test here builds a component.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { SDK } from "../weir-sdk/bin/bundle.js";
import { digest, inScratch, section } from "../weir-sdk/bin/component.js";
import { engineFailure } from "../weir-sdk/bin/explain.js";
import { expandProperties } from "../weir-sdk/bin/patterns.js";
import { overlayOf, ownCode } from "../weir-sdk/bin/quick.js";
import type { Origins } from "../weir-sdk/src/stack.ts";

const ORIGINS: Origins = { files: ["plugin.ts", "node_modules/a/index.js"], lines: [[1, 40], 0, [0, 7]] };
const HANDLER = `import { done, handler } from "weir-sdk"; export default handler({ handle: () => done() });`;
const PACKAGE = { "node_modules/rates/index.js": "export const rate = 1;" };
const PLUGIN = { "plugin.ts": `import { rate } from "rates"; console.log(rate); ${HANDLER}` };

function inProject<T>(files: Record<string, string>, use: (source: string) => T | Promise<T>): Promise<T> {
  return inScratch(async (folder) => {
    for (const [name, text] of Object.entries(files)) {
      fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
      fs.writeFileSync(path.join(folder, name), text);
    }
    return use(path.join(folder, "plugin.ts"));
  });
}

function failureOf(files: Record<string, string>): Promise<string> {
  const builder = path.join(SDK, "bin/build.js");
  return inProject(files, (source) => spawnSync(process.execPath, [builder, source]).stderr.toString());
}

test("a module of Node's is named with its importer and the user's line", async () => {
  const failure = await failureOf({
    "plugin.ts": `${HANDLER}\nimport "signer";`,
    "node_modules/signer/index.js": `import "@a/keys";`,
    "node_modules/@a/keys/index.js": `import "node:crypto";`,
  });
  assert.deepEqual(failure.trimEnd().split("\n"), [
    "error: the package `@a/keys` imports `node:crypto`, which only Node has; a plugin has the web's APIs alone",
    "  at node_modules/@a/keys/index.js:1",
    "  at plugin.ts:2",
  ]);
});

test("a mistake in the plugin is named with its line", async () => {
  const says = async (line: string, words: RegExp) => {
    const failure = await failureOf({ "plugin.ts": `${HANDLER}\n${line}` });
    assert.match(failure, words);
    assert.match(failure, /^.*\n {2}at plugin.ts:2\n$/);
  };
  await says(`import "absent";`, /`absent`, which is not installed/);
  await says(`const = 1;`, /Expected identifier/);
  await says(`throw new RangeError("no rate");`, /fails as it is loaded: RangeError: no rate/);
});

test("what the engine throws is traced to the source", () => {
  const output = `(jco componentizeCommand) Error: Failed to initialize component (wizer (/tools/wizer)):
Exception while evaluating top-level script
bundle.js:1:38 ReferenceError: Buffer is not defined
Additionally, some promises were rejected, but the rejection never handled:
Promise rejected but never handled: Buffer is not defined
Stack:
  encode@bundle.js:1:38
  @bundle.js:3:1
    at Module.componentize (file:///tools/componentize-js/src/componentize.js:365:11)`;
  assert.deepEqual(engineFailure(output, ORIGINS).split("\n").slice(1), [
    "  at node_modules/a/index.js:40",
    "  at plugin.ts:7",
  ]);
  assert.match(engineFailure(output, ORIGINS), /Buffer is not defined; only Node has it/);
  assert.equal(
    engineFailure("no world\n    at f (x.js:1:1)", ORIGINS),
    "jco could not make a component:\n  no world",
  );
});

test("the plugin's own code depends on its packages, and not on its folder", async () => {
  const digestOf = (files: Record<string, string>) =>
    inProject({ ...PLUGIN, ...PACKAGE, ...files }, async (source) => digest(await ownCode(source, false)));
  assert.equal(await digestOf({}), await digestOf({ "unused.ts": "1" }));
  assert.notEqual(await digestOf({}), await digestOf({ "node_modules/rates/index.js": "export let rate;" }));
});

test("code that can run only as a module has no overlay", () => {
  assert.ok(overlayOf({ code: "await 1;", origins: ORIGINS }));
  assert.equal(overlayOf({ code: "import.meta.url;", origins: ORIGINS }), undefined);
});

test("a Unicode property in a literal becomes ranges that match the same", () => {
  const text = "añB_1 Яж𐐀 ٣-🌊\\p{L}";
  for (const literal of [/\p{L}+/gu, /[^\p{N}\s]/gu, /\P{Lu}/gu, /\p{Script=Cyrillic}/giu, /\\p\{L\}/gu]) {
    const expanded: RegExp = new Function(`return ${expandProperties(`${literal};\n`, ORIGINS)}`)();
    assert.doesNotMatch(expanded.source, /\\p\{/i);
    assert.deepEqual(text.match(expanded), text.match(literal));
  }
  assert.throws(() => expandProperties("\n\n/\\p{Nope}/u;\n", ORIGINS), /Nope.*\n {2}at plugin.ts:7$/);
});

test("a section has its length in LEB128", () => {
  assert.equal(section("weir-one-at-a-time", "").toString(), "\x00\x13\x12weir-one-at-a-time");
  assert.equal(section("a", "x".repeat(298)).toString("hex", 0, 5), "00ac020161");
});
