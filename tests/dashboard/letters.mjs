// Dead letters full of markup are read and replayed, and then seen with the read-only token.

import assert from "node:assert/strict";

import { assertFitsPhone, confirm, follow, given, press, sees, visit } from "./browser.mjs";

await visit(given.link, async (page) => {
  const { markup } = given;
  const dialog = page.getByRole("dialog");
  await follow(page, "orders");
  await follow(page, "Dead letters");
  await sees(page, "4 waiting");
  await assertFitsPhone(page);

  await page.getByRole("row").filter({ hasText: `key ${markup}` }).getByRole("button").click();
  assert.equal(await dialog.locator("pre").textContent(), `payload ${markup}\\u{202e}`);
  for (const words of [`key ${markup}`, `name ${markup}: value ${markup}`, `HTTP 422: reason ${markup}`]) await sees(dialog, words);
  assert.equal(await page.locator(":is(main, dialog) :is(img, script)").count(), 0);
  // The policy would stop a mistake in the page, too.
  const policy = (await page.request.get(page.url())).headers()["content-security-policy"];
  assert.match(policy, /default-src 'none'; script-src 'self';.*require-trusted-types-for 'script'/);

  await press(dialog, "Replay");
  await confirm(page, "Replay", "Replayed 1 and skipped 0.");
  await sees(page, "3 waiting");

  await page.getByRole("searchbox", { name: "Key is" }).fill("nobody's");
  await press(page, "Search");
  await sees(page, "No dead letters match");
  await page.goBack();
  await follow(page, "HTTP 410");
  await press(page, "Replay these");
  await dialog.getByLabel("Your name").press("Enter");
  await sees(dialog, "Would replay 2 and skip 0.");
  await confirm(page, "Replay", "Replayed 2 and skipped 0.");
  await sees(page, "0 waiting");

  await page.goto(given.readOnlyLink);
  await sees(page, "Read-only");
  await follow(page, "orders");
  await follow(page, "Dead letters");
  await sees(page, "1 waiting");
  assert.deepEqual(await page.getByRole("main").getByRole("button").allTextContents(), ["Search"]);
  for (const hidden of ["key", "reason"]) assert.equal(await page.getByText(`${hidden} ${markup}`).count(), 0);
});
