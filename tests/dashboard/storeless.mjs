// A new host cannot reach its store, and an operator lets it run all the same.

import { confirm, follow, given, press, sees, visit } from "./browser.mjs";

await visit(given.link, async (page) => {
  await follow(page, "orders");
  await press(page, "Run without the store…");
  await confirm(page, "Run", "This host runs by its file");
  await press(page, "Pause");
  await confirm(page, "Pause", "on this host alone");
  await press(page, "Resume");
  await confirm(page, "Resume", "on this host alone");
  await sees(page, /store is out of reach/i);
});
