// The form for a swap: a plugin, new settings or both, at once or as a canary, for real or as a dry run.

import { query } from "../address.js";
import { causeOf, pipelinePath, post } from "../api.js";
import { propose, report } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { changedSettings, runningPlugins } from "../fleet.js";
import { roleName, sentence } from "../format.js";
import { field, typed } from "../parts.js";

const ROLES = ["handler", "degraded_handler", "policy"];
const BUILTINS = ["push", "webhook", "lite", "shed", "sample"].map((name) => `builtin:${name}`);
/** The host's own limit. It would close the connection, and the browser would not show its answer. */
const MAX_PLUGIN_MIB = 64;
const MAX_SIGNATURE_BYTES = 32_000;

/** @param {Detail} detail */
export function proposeSwap(detail) {
  const { pipeline } = detail.doctor;
  let role = "handler";
  const onchange = (/** @type {Event} */ event) => {
    role = /** @type {HTMLSelectElement} */ (event.target).value;
    redraw();
  };
  propose({
    title: `Swap a plugin of ${pipeline}`,
    verb: "Swap",
    offersDryRun: true,
    basis: { detail, name: "what runs", read: runningPlugins },
    content: () => [
      h("p", {}, "Every host starts it beside the old one, and switches between calls. A dry run changes nothing."),
      h("p", {}, "Now: ", runningPlugins(detail).filter((it) => it.role === role).map((it) => it.name + changedSettings(it)).join("; ") || "none", "."),
      h("div.pair", {},
        field("Role", h("select", { name: "role", onchange }, ROLES.map((value) => h("option", { value }, sentence(roleName(value)))))),
        field("Plugin", h("input", { name: "plugin", type: "file", accept: ".wasm" }), "Leave it out to change only settings."),
      ),
      h("div.pair", {},
        field("Or a built-in plugin",
          h("select", { name: "builtin" }, ["", ...BUILTINS].map((value) => h("option", { value }, value || "None"))),
        ),
        field("Signature", h("input", { name: "signature", type: "file" }), "Cosign's bundle, if the pipeline has a key."),
      ),
      field("Settings",
        h("textarea", { name: "settings", rows: 2, spellcheck: "false", placeholder: '{"url": "https://standby.example.com/hook"}' }),
        "A JSON object, laid over the pipeline's settings.",
      ),
      h("div.pair", {},
        field("Canary, in % of keys",
          h("input", { name: "canary", type: "number", min: 0, max: 100, step: "any", disabled: role !== "handler" }),
          "For handlers. Empty means all at once.",
        ),
        field("Revert after", h("input", { name: "for", placeholder: "30m", autocomplete: "off" }), "Empty means never."),
      ),
    ],
    send: async ({ values, caller, dryRun }) => {
      const file = values.get("plugin");
      const plugin = file instanceof File && file.name ? file : null;
      if (plugin && plugin.size > MAX_PLUGIN_MIB * 2 ** 20) throw new Error(`A plugin has ${MAX_PLUGIN_MIB} MiB at most.`);
      const builtin = typed(values, "builtin");
      if (plugin && builtin) throw new Error("Choose a file or a built-in plugin, not both.");
      if (!plugin && !builtin && !typed(values, "settings")) throw new Error("Choose a plugin, or give some settings.");
      const terms = query({
        role,
        name: plugin?.name ?? builtin,
        settings_only: String(!plugin && !builtin),
        canary: typed(values, "canary"),
        // In lower case, so that "5M" is five minutes and not five months.
        for: typed(values, "for").toLowerCase(),
        dry_run: String(dryRun),
      });
      const signature = /** @type {File} */ (values.get("signature"));
      if (signature.size > MAX_SIGNATURE_BYTES) throw new Error("That file is too large to be a signature.");
      const headers = {
        "weir-settings": settingsHeader(typed(values, "settings") || "{}"),
        ...(signature.size > 0 && { "weir-signature": asciiLine((await signature.text()).trim()) }),
      };
      return report(await post(pipelinePath(pipeline, `swap?${terms}&${caller}`), plugin, headers));
    },
  });
}

/** The text itself is sent, since parsing would round a long number. @param {string} json */
function settingsHeader(json) {
  try {
    JSON.parse(json);
  } catch (error) {
    throw new Error(`The settings are not JSON: ${causeOf(error)}`, { cause: error });
  }
  if (!json.startsWith("{")) throw new Error("The settings are not a JSON object, which begins with a brace.");
  return asciiLine(json);
}

/** @param {string} json */
function asciiLine(json) {
  const escaped = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return json.replace(/[\t\r\n]/g, " ").replace(/[^ -~]/g, escaped);
}
