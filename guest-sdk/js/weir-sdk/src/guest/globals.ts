// Runs before the plugin's own modules, which may keep `fetch` in a variable.

import { completed } from "../fetch.ts";

globalThis.fetch = completed(fetch);
