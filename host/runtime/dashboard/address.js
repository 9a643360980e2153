// What the page shows is in the address's fragment, so every view has a link.

/** @typedef {{ pipeline?: string, view?: string, reason?: string, class?: string, key?: string, last?: string }} Place */

const fragment = () => new URLSearchParams(location.hash.slice(1));

/** @returns {Place} */
export function here() {
  return Object.fromEntries(fragment());
}

/** @param {Record<string, string | undefined>} values Those that are empty are left out. */
export function query(values) {
  return new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : [])));
}

/** @param {Place} place */
export function link(place) {
  return `#${query(place)}`;
}

/** Takes the token out of the address, if a link brought one. */
export function takeToken() {
  const rest = fragment();
  const token = rest.get("token");
  rest.delete("token");
  if (token !== null) history.replaceState(null, "", `#${rest}`);
  return token;
}
