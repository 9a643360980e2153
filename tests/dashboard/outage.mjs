// Signs in by hand, and watches the host freeze, die and come back. Each line printed is the Rust test's cue.

import assert from "node:assert/strict";

import { follow, given, press, sees, visit } from "./browser.mjs";

const address = new URL(given.link);
const token = new URLSearchParams(address.hash.slice(1)).get("token");

await visit(address.origin, async (page) => {
  const signIn = async (text) => {
    await page.getByLabel("Token").fill(text);
    await press(page, "Sign in");
  };
  await signIn("wrong");
  await sees(page, "This host does not know that token");
  await signIn(` ${token} `);
  await follow(page, "Journal");
  await sees(page, "Nothing has been changed or dropped yet");
  await page.goto(`${address.origin}/#pipeline=nowhere`);
  await sees(page, "No host runs a pipeline of this name");
  await follow(page, "See all pipelines");
  await sees(page, "All pipelines are healthy");

  console.log("live");
  await sees(page, /^Stale$/);
  await sees(page.getByRole("alert"), "may no longer be true");
  await sees(page, "The present state is not known");
  console.log("stale");
  await sees(page, /^Disconnected$/);
  assert.equal(await page.title(), "(no answer) Weir");
  console.log("disconnected");
  await sees(page, /^Live$/);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press(page, "Theme: auto");
  assert.equal(await background(), light);

  await press(page, "Sign out");
  await page.reload();
  await page.getByLabel("Token").waitFor();
});
