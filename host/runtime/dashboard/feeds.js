// Keeps fresh the answers that the page shows now, and no others. Each feed has one request out at a time.

import { causeOf, get, session } from "./api.js";
import { redraw } from "./dom.js";

/**
 * @template T
 * @typedef {object} Feed
 * @property {T} [data] The last good answer, which outlives an error.
 * @property {string} error Empty if the last request was answered.
 * @property {number} answeredAt When `data` came, by this browser's clock.
 * @property {boolean} loading
 */
/** @typedef {Feed<unknown> & { path: string, everyMs: number, watched: boolean, dueAt: number }} Watched */

const RETRY_MS = 3000;

/** @type {Map<string, Watched>} */
const feeds = new Map();
let feedsToken = session.token;

/**
 * For a view to call each time that it is drawn.
 * @param {string} path
 * @param {number} everyMs `Infinity` asks once, and again after a `refresh`.
 * @param {string} [name] Feeds of one name show the old answer until the new path has given its own.
 * @returns {Feed<unknown>}
 */
export function watch(path, everyMs, name = path) {
  if (feedsToken !== session.token) feeds.clear();
  feedsToken = session.token;
  let feed = feeds.get(name);
  if (feed?.path !== path) {
    feed = { error: "", answeredAt: 0, ...feed, path, everyMs, watched: true, dueAt: 0, loading: false };
    feeds.set(name, feed);
  }
  feed.watched = true;
  return feed;
}

/** After each drawing: forgets the feeds that no view watched, and asks for what is due. */
export function tend() {
  for (const [name, feed] of feeds) {
    if (!feed.watched) feeds.delete(name);
    else if (!feed.loading && feed.dueAt <= performance.now()) load(feed);
    feed.watched = false;
  }
}

export function refresh() {
  for (const feed of feeds.values()) feed.dueAt = 0;
  redraw();
}

/** @param {Watched} feed */
async function load(feed) {
  Object.assign(feed, { loading: true, dueAt: performance.now() + feed.everyMs });
  try {
    Object.assign(feed, { data: await get(feed.path), error: "", answeredAt: Date.now() });
  } catch (error) {
    Object.assign(feed, { error: causeOf(error), dueAt: performance.now() + RETRY_MS });
  }
  feed.loading = false;
  redraw();
}

export function mayChange() {
  return watch("access", Infinity).data === "change";
}
