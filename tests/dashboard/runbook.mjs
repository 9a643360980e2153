// Each row of the runbook is carried out, and undone. Each pipeline has the trouble of one row.

import { assertFitsPhone, confirm, follow, given, press, sees, visit } from "./browser.mjs";

const FOLLOWED = "In force on 1 of 1 host.";

await visit(given.link, async (page) => {
  const dialog = page.getByRole("dialog");
  const panel = (name) => page.getByRole("region", { name });
  const control = (name) => page.getByRole("listitem", { name });
  const verdict = panel("The doctor's verdict");
  const open = async (pipeline, tab) => {
    await follow(page, "Pipelines");
    await follow(page, new RegExp(`^${pipeline}$`));
    await follow(page.getByRole("navigation", { name: pipeline }), tab);
  };
  const reset = async (name) => {
    await press(control(name), "Reset");
    await confirm(page, "Reset", FOLLOWED);
    await control(name).getByText("Changed").waitFor({ state: "detached" });
  };
  const replayLetters = async (pipeline) => {
    await open(pipeline, "Dead letters");
    await press(page, "Replay all");
    await confirm(page, "Replay", /^Replayed [1-9]/);
  };

  await open("release", "Health");
  await press(page, "Swap");
  await dialog.getByRole("textbox", { name: /^Settings/ }).fill(JSON.stringify({ url: given.wrong }));
  await confirm(page, "Swap", FOLLOWED);
  await sees(verdict, "Rejecting its messages");
  await assertFitsPhone(page);
  await press(verdict, "Roll back…");
  await sees(dialog, "url");
  await confirm(page, "Roll back", "is undone");

  await open("stuck", "Health");
  await press(verdict, "Skip it…");
  await dialog.getByLabel("Reason").fill("it holds up its key");
  await assertFitsPhone(page);
  await confirm(page, "Skip", FOLLOWED);

  await open("poison", "Health");
  await press(page, "The messages are bad…");
  await dialog.getByLabel("Reason").fill("a bad import");
  await confirm(page, "Accept", FOLLOWED);
  await panel("Why calls fail").waitFor({ state: "detached" });

  await open("blind", "Health");
  await press(verdict, "Change the priority rule…");
  await dialog.getByLabel("Read the class from").selectOption("header");
  await dialog.getByLabel("Its name").fill("class");
  await confirm(page, "Set", FOLLOWED);
  await sees(verdict, /^Healthy$/);
  await follow(page, "Controls");
  await reset("Priority rule");

  await open("narrow", "Health");
  await verdict.getByRole("button", { name: /^Set concurrency to/ }).first().click();
  await confirm(page, "Set", FOLLOWED);
  await follow(page, "Controls");
  await refusesWhatItDidNotShow();
  await reset("Concurrency");

  await open("busy", "Controls");
  await press(control("Rate"), "Change");
  await dialog.getByLabel("Messages a second").fill("2");
  await confirm(page, "Set", FOLLOWED);
  await press(control("Fair shares"), "Change");
  await dialog.getByLabel("Weights").fill("acme = lots");
  await press(dialog, "Set");
  await sees(dialog, "In “Weights”, the line “acme = lots” needs");
  await dialog.getByLabel("Weights").fill("acme = 3");
  await confirm(page, "Set", FOLLOWED);
  await sees(panel("Pace"), "acme");
  await assertFitsPhone(page);
  await reset("Fair shares");
  await reset("Rate");

  await press(control("Backlog"), "Change order");
  await dialog.getByRole("checkbox").check();
  await confirm(page, "Start", FOLLOWED);
  await sees(control("Backlog"), given.hasLog ? "Fresh-first" : "Unordered");
  await press(control("Backlog"), "End");
  await confirm(page, "End", FOLLOWED);
  await reset("Reordering");

  await press(control("Priority rule"), "Change");
  await dialog.getByLabel("Its name").fill("class");
  await confirm(page, "Set", FOLLOWED);
  await sees(control("Priority rule"), "header:class");
  await press(control("Shedding"), "Shed load");
  await press(dialog, "Dry run");
  await sees(dialog.getByRole("status"), /Background: drop \d/);
  await assertFitsPhone(page);
  await confirm(page, "Shed", FOLLOWED);
  await follow(page, "Health");
  await page.getByText("Dropped", { exact: true }).locator("..").getByText(/[1-9]/).first().waitFor();
  await assertFitsPhone(page);
  await follow(page, "Controls");
  await press(control("Shedding"), "Undo");
  await confirm(page, "Roll back", "is undone");
  await reset("Priority rule");

  console.log("fix the downstream");
  if (given.hasLog) {
    await open("busy", "Journal");
    const again = panel("Journal").getByRole("button", { name: "Replay" });
    await again.first().waitFor();
    for (let left = await again.count(); left > 0; left -= 1) {
      await again.first().click();
      await confirm(page, "Replay", /^Replayed [1-9]/);
      await again.nth(left - 1).waitFor({ state: "detached" });
    }
    await sees(panel("Journal"), "all replayed");
    await assertFitsPhone(page);
  }

  await open("stuck", "Find");
  await page.getByLabel("Key or id").fill("key-0");
  await press(page, "Find");
  await sees(panel("Find a message"), /^Dead letter$/);
  await assertFitsPhone(page);
  for (const pipeline of ["stuck", "poison", "release"]) await replayLetters(pipeline);

  /** Someone else changes the value while the dialog is open. */
  async function refusesWhatItDidNotShow() {
    await press(control("Concurrency"), "Reset");
    const token = new URLSearchParams(new URL(given.link).hash.slice(1)).get("token");
    const request = { headers: { authorization: `Bearer ${token}` }, data: { values: { concurrency: 77 } } };
    await page.request.post(new URL("v1/pipelines/narrow/set?by=grace", given.link).href, request);
    await press(dialog, "Reset");
    await sees(dialog, "Nothing was done: concurrency has changed");
    await press(dialog, "Cancel");
    await sees(control("Concurrency"), "77 calls");
  }
});
