// Figures in words. Times are in the browser's zone.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { dateStyle: "medium" });
/** @type {[string, number][]} */
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];

/** @param {number | null} value */
export const count = (value) => (value === null ? "unknown" : (value < 1e7 ? WHOLE : BRIEF).format(value));

/** @param {number} value */
export const brief = (value) => BRIEF.format(value);

/** @param {number} value */
export const rate = (value) => `${value > 0 && value < 10 ? value.toFixed(1) : count(value)}/s`;

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** In its two largest units, such as `4m 10s`. @param {number} ms */
export function span(ms) {
  if (ms < 1000) return ms ? `${Math.round(ms)}ms` : "0s";
  if (ms < 60_000) return `${Math.floor(ms / 100) / 10}s`;
  const index = UNITS.findIndex(([, size]) => ms >= size);
  const [[large, largeMs], [small, smallMs]] = UNITS.slice(index);
  const rest = Math.floor((ms % largeMs) / smallMs);
  return `${Math.floor(ms / largeMs)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

/** With its day, unless that is today. @param {number | string} time */
export function moment(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "unknown";
  return `${DAY.format(date) === DAY.format() ? "" : `${DAY.format(date)}, `}${CLOCK.format(date)}`;
}

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} role */
export const roleName = (role) => role.replace("_", " ");

/** @param {{ topic: string | null, partition: number | null }} place */
export const partitionName = ({ topic, partition }) => (partition === null ? `${topic}` : `${topic}/${partition}`);
