// Dead letters are grouped by their class, a replay takes what was picked, and it goes on without its dialog.

import assert from "node:assert/strict";

import { assertFitsPhone, confirm, follow, given, press, sees, visit } from "./browser.mjs";

await visit(given.link, async (page) => {
  const dialog = page.getByRole("dialog");
  await follow(page, "checks");
  await follow(page, "Dead letters");
  await sees(page, "3 waiting");
  assert.equal(await page.getByRole("table").first().getByRole("link").count(), 1);

  await follow(page, "Pipelines");
  await follow(page, "orders");
  await follow(page, "Dead letters");
  await follow(page, /^HTTP 400$/);
  await sees(page, "2 waiting");
  await press(page, "Replay these");
  await confirm(page, "Replay", "Replayed 2 and skipped 0.");

  await page.goBack();
  await follow(page, /^HTTP 410$/);
  await sees(page, "90 waiting");
  await press(page, "Replay these");
  await dialog.getByLabel("Messages a second").fill("1");
  await press(dialog, "Replay");
  await sees(dialog, "It goes on if you close this.");
  await press(dialog, "Close");
  await press(page, "Pause");
  await confirm(page, "Pause", "Paused. In force on 1 of 1 host.");

  await page.reload();
  const replays = page.getByRole("region", { name: "Replays" });
  await replays.getByRole("progressbar").waitFor();
  await assertFitsPhone(page);
  await press(page, "Resume");
  await confirm(page, "Resume", "Resumed");
  await replays.getByText("Replayed 90 and skipped 0.").waitFor({ timeout: 180_000 });
});
