// Headless Chromium, for the scripts that `tests/e2e/tests/e2e/dashboard.rs` runs against its hosts.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import path from "node:path";

// Only `require` looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");

const DEADLINE_MS = 90_000;
let pictures = 0;

/** What the Rust test has set up. */
export const given = JSON.parse(process.argv[2]);

/** Fails if the page throws, breaks its content security policy, or asks anything of another address. */
export async function visit(link, script) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  page.setDefaultTimeout(DEADLINE_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => {
    const url = new URL(request.url());
    if (url.origin !== new URL(link).origin || url.search.includes("token")) faults.push(`it asked for ${url}`);
  });
  try {
    await page.goto(link);
    await script(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

export const sees = (scope, text) => scope.getByText(text).first().waitFor();
export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const follow = (scope, name) => scope.getByRole("link", { name }).first().click();

/** Confirms the open dialog, waits for its report, and closes it. */
export async function confirm(page, verb, report) {
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Your name").fill("ada");
  await press(dialog, verb);
  await sees(dialog.getByRole("status"), report);
  await press(dialog, "Close");
}

/** With SCREENSHOTS set to a folder, it also saves the page there, at both widths. */
export async function assertFitsPhone(page) {
  const [laptop, number] = [page.viewportSize(), (pictures += 1)];
  const picture = (width) => process.env.SCREENSHOTS &&
    page.screenshot({ path: `${process.env.SCREENSHOTS}/${path.parse(process.argv[1]).name}-${number}-${width}.png`, fullPage: true });
  await picture("laptop");
  await page.setViewportSize({ width: 360, height: 740 });
  await picture("phone");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await page.setViewportSize(laptop);
}
