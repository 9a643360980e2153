// Calls the admin API. The token is kept for this tab alone, and is sent only in a header.

import { redraw } from "./dom.js";

const TOKEN = "weir-token";
/** Longer than the host's own limits, so that it is the host that says what went wrong. */
const READ_TIMEOUT_MS = 40_000;
const CHANGE_TIMEOUT_MS = 300_000;

export const session = {
  token: sessionStorage.getItem(TOKEN),
  /** Why the last token did not do. */
  refusal: "",
};

/** @param {string} text */
export function signIn(text) {
  const token = text.trim();
  if (!/^[!-~]+$/.test(token)) return signOut("A token is ASCII characters without spaces.");
  sessionStorage.setItem(TOKEN, token);
  Object.assign(session, { token, refusal: "" });
  redraw();
}

export function signOut(refusal = "") {
  sessionStorage.removeItem(TOKEN);
  Object.assign(session, { token: null, refusal });
  redraw();
}

/** @param {string} pipeline @param {string} rest */
export function pipelinePath(pipeline, rest) {
  return `pipelines/${encodeURIComponent(pipeline)}/${rest}`;
}

/** @param {string} path After `/v1/`. */
export function get(path) {
  return call(path, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) }, "the host does not answer");
}

/** @param {string} path @param {BodyInit | null} body @param {Record<string, string>} [headers] */
export function post(path, body, headers) {
  const unanswered = "the host gave no answer; a change that reached it still takes effect, so look at the journal";
  return call(path, { method: "POST", body, headers, signal: AbortSignal.timeout(CHANGE_TIMEOUT_MS) }, unanswered);
}

/** @param {string} path @param {RequestInit} request @param {string} unanswered @returns {Promise<unknown>} */
async function call(path, request, unanswered) {
  const { token } = session;
  const headers = { ...request.headers, authorization: `Bearer ${token}` };
  const response = await fetch(`v1/${path}`, { ...request, headers, cache: "no-store" }).catch(() => {
    throw new Error(unanswered);
  });
  const answer = await response.json().catch(() => {
    throw new Error(`the answer (HTTP ${response.status}) is not from a Weir host`);
  });
  if (response.status === 401 && token === session.token) signOut("This host does not know that token.");
  if (!response.ok) throw new Error(answer?.error ?? `HTTP ${response.status}`);
  return answer;
}

/** @param {unknown} error */
export function causeOf(error) {
  return error instanceof Error ? error.message : String(error);
}
