// An operator finds a pipeline whose downstream is down, and fixes it.

import assert from "node:assert/strict";

import { assertFitsPhone, confirm, follow, given, press, sees, visit } from "./browser.mjs";

await visit(given.link, async (page) => {
  const dialog = page.getByRole("dialog");
  const panel = (name) => page.getByRole("region", { name });

  await sees(page, "orders needs attention");
  assert.doesNotMatch(page.url(), /token/);
  const card = page.getByRole("article", { name: "orders" });
  for (const words of [/^Red$/, "The downstream is down", "Breaker open"]) await sees(card, words);
  await sees(page.getByRole("row", { name: "audit" }), "Healthy");
  assert.equal(await page.title(), "(1) Weir");
  await assertFitsPhone(page);

  await card.click();
  for (const words of ["the breaker is open", "What to do"]) await sees(panel("The doctor's verdict"), words);
  await panel("Lag by partition").getByRole("row").nth(1).filter({ hasText: `${given.topic}/2` }).getByText("200", { exact: true }).waitFor();
  await assertFitsPhone(page);

  // The history is the host's, so a page that has just loaded has it.
  await page.reload();
  const lag = page.getByRole("figure", { name: "Lag" });
  assert.match(await lag.locator("path.line").getAttribute("d"), /L/);
  await sees(lag.getByRole("listitem"), "200");
  await lag.getByRole("img").press("ArrowLeft");
  await page.getByRole("figure", { name: "Age" }).locator("time").waitFor();

  // By keyboard alone. What is typed outlives the refreshes beneath, and Escape changes nothing.
  const pause = page.getByRole("button", { name: "Pause" });
  await pause.press("Enter");
  await page.keyboard.type("nobody");
  await page.keyboard.press("Escape");
  await page.keyboard.press("Enter");
  await page.keyboard.type("ada");
  await page.keyboard.press("Tab");
  await page.keyboard.type(given.markup);
  await page.waitForResponse(/overview/);
  await page.keyboard.press("Enter");
  await sees(dialog, "Paused. In force on 1 of 1 host.");
  await page.keyboard.press("Escape");
  await sees(panel("The doctor's verdict"), /^Paused$/);
  await press(page, "Resume");
  await confirm(page, "Resume", "Resumed");

  await press(page, "Mode");
  await dialog.getByRole("radio", { name: /^Normal/ }).check();
  await confirm(page, "Set mode", "Mode is normal");

  await press(page, "Swap");
  await dialog.locator("[name=plugin]").setInputFiles({ name: "notes.wasm", mimeType: "text/plain", buffer: Buffer.from("hello") });
  await press(dialog, "Swap");
  await sees(dialog, "notes.wasm is refused, and nothing has changed");
  await dialog.locator("[name=plugin]").setInputFiles(given.plugin);
  await dialog.getByRole("textbox", { name: /^Settings/ }).fill("{url}");
  await press(dialog, "Dry run");
  await sees(dialog, "The settings are not JSON");
  await dialog.getByRole("textbox", { name: /^Settings/ }).fill(JSON.stringify({ url: given.standby, é: "😀" }, null, 2));
  await press(dialog, "Dry run");
  await sees(dialog, "Dry run: handler is webhook.wasm");
  await confirm(page, "Swap", "with url, é set. In force on 1 of 1 host.");
  await sees(panel("What runs"), "Swapped in by ada");

  await press(page, "Swap");
  await dialog.locator("[name=plugin]").setInputFiles(given.plugin);
  await dialog.getByRole("textbox", { name: /^Settings/ }).fill(JSON.stringify({ url: given.standby }));
  await dialog.getByLabel("Canary").fill("5");
  await confirm(page, "Swap", "as a canary on 5% of the keys");
  await sees(panel("What runs"), "Canary, 5%");
  await press(page, "Roll back");
  await confirm(page, "Roll back", "is undone");
  await panel("What runs").getByText("Canary").waitFor({ state: "detached" });

  await follow(page.getByRole("navigation", { name: "orders" }), "Journal");
  await sees(panel("Journal"), `By ada: ${given.markup}`);
  assert.equal(await page.locator("main img").count(), 0);
  await assertFitsPhone(page);
  await checkWithCrowd(page);
});

/** The host's own answers, multiplied to 50 pipelines in trouble and 600 partitions. */
async function checkWithCrowd(page) {
  await page.route(/overview/, async (route) => {
    const json = await (await route.fetch()).json();
    const orders = json.pipelines.find(({ name }) => name === "orders");
    const name = (index) => (index ? `${"long".repeat(12)}-${index}` : "orders");
    json.pipelines = Array.from({ length: 50 }, (_, index) => ({ ...orders, name: name(index), needs_attention: true }));
    for (const { figures } of json.detail?.doctor.hosts ?? []) {
      const like = { ...figures.partitions[0], topic: given.topic };
      figures.partitions = Array.from({ length: 600 }, (_, partition) => ({ ...like, partition, lag: partition === 431 ? 9000 : 5 }));
    }
    await route.fulfill({ json });
  });
  await follow(page, "Pipelines");
  await sees(page, "50 pipelines need attention");
  assert.equal(await page.getByRole("article").count(), 6);
  await assertFitsPhone(page);
  await page.getByRole("searchbox").fill("-49");
  await page.getByRole("row").nth(1).filter({ hasText: "-49" }).waitFor();
  await follow(page, "orders");
  await sees(page.getByRole("region", { name: "Lag by partition" }).getByRole("row").nth(1), "/431");
  await assertFitsPhone(page);
  await page.unrouteAll({ behavior: "ignoreErrors" });
}
