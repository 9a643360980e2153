// Adds to a plain `fetch` what the engine's lacks: the redirect modes, and a `json()` that rounds no id.

import { parse } from "./json.ts";

const REDIRECTS = [301, 302, 303, 307, 308];

export function completed(plain: typeof fetch): typeof fetch {
  return async (input, init) => {
    const request = input instanceof Request ? input : undefined;
    const mode = init?.redirect ?? request?.redirect ?? "follow";
    let options = init;
    if (mode !== "follow") {
      // The host follows redirects, so it has to be told.
      const headers = new Headers(init?.headers ?? request?.headers);
      headers.set("weir-redirect", "manual");
      options = { ...init, headers };
    }
    const response = await plain(input, options);
    if (mode === "error" && REDIRECTS.includes(response.status)) {
      throw new TypeError(`HTTP ${response.status}, and the request allows no redirect`);
    }
    return Object.defineProperty(response, "json", {
      value: async () => parse(await response.text()),
      configurable: true,
      writable: true,
    });
  };
}
