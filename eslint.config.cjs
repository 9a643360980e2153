// `cargo xtask lint` installs these packages, and names their folder in NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");
const typescript = require("typescript-eslint");

const DASHBOARD = "host/runtime/dashboard/**/*.js";

module.exports = [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"] })),
  { ignores: [DASHBOARD], languageOptions: { globals: globals.node } },
  { files: [DASHBOARD, "tests/dashboard/*.mjs"], languageOptions: { globals: globals.browser } },
  {
    files: [DASHBOARD],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Payloads, keys and reasons must stay text.",
        })),
      ],
    },
  },
];
