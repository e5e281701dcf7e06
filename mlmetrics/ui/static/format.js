// Numbers and times as a person reads them.

export const NOTHING = "–";

/**
 * Four significant digits, or all of those before the point.
 * @param {Value | undefined} value
 * @param {number | null} [noise] Where this is below the last digit, there are more digits.
 */
export function number(value, noise) {
  if (value == null) return NOTHING;
  const amount = Number(value);
  const size = Math.abs(amount);
  if (!Number.isFinite(amount)) return String(amount).replace("Infinity", "inf");
  const fine = noise && noise < size / 1000;
  const digits = fine ? Math.min(Math.ceil(Math.log10(size / noise)) + 1, 12) : 4;
  if (size < 1e9 && (size >= 10 ** digits / 10 || Number.isInteger(amount))) {
    return amount.toLocaleString("en", { maximumFractionDigits: 0 });
  }
  if (size >= 1e-3 && size < 1e9) return amount.toPrecision(digits);
  return amount.toExponential(digits - 1).replace(/\.?0+e/, "e");
}

/** @param {number | null} sd Two digits say enough of it. */
export function deviation(sd) {
  return sd !== null && sd >= 1e-4 && sd < 9.95
    ? sd.toPrecision(2)
    : number(sd && +sd.toPrecision(2));
}

/**
 * A number, or for a metric that counts bytes a size.
 * @param {string} metric
 * @param {Value | undefined} value
 */
export function reading(metric, value) {
  if (!metric.endsWith("_bytes") || typeof value !== "number" || Math.abs(value) < 2 ** 20) {
    return number(value);
  }
  return Math.abs(value) < 2 ** 30
    ? `${(value / 2 ** 20).toFixed(1)} MiB`
    : `${(value / 2 ** 30).toFixed(2)} GiB`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 1 ? 3 : 1))}s`;
  const whole = Math.round(seconds);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount);
  return shown.map((part) => part.join("")).join(" ");
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} seconds Since the epoch. */
export function date(seconds) {
  const moment = new Date(seconds * 1000);
  return seconds > 0 && !Number.isNaN(moment.getTime()) ? DATE.format(moment) : NOTHING;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * Python's errors are clauses. What is a sentence already may begin with a run's name.
 * @param {string} clause
 */
export function sentence(clause) {
  if (/[.!?]$/.test(clause)) return clause;
  return `${clause.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase())}.`;
}

/**
 * Without its middle, if it is too long. Names differ mostly at their ends.
 * @param {string} text
 * @param {number} most
 */
export function shortened(text, most) {
  const [letters, head] = [[...text], Math.floor(most / 3)];
  if (letters.length <= most) return text;
  return [...letters.slice(0, head), "…", ...letters.slice(head + 1 - most)].join("");
}

const COLLATOR = new Intl.Collator("en", { numeric: true });

/**
 * Whether it is a finite number, or text that spells one.
 * @param {Value} value
 */
export function isNumeric(value) {
  return value !== null && String(value).trim() !== "" && Number.isFinite(Number(value));
}

/**
 * A sort order: numbers by size, then text with run-9 before run-10.
 * @param {number | string} a
 * @param {number | string} b
 */
export function byValue(a, b) {
  const [first, second] = [isNumeric(a), isNumeric(b)];
  if (first && second) return Number(a) - Number(b);
  return Number(second) - Number(first) || COLLATOR.compare(String(a), String(b));
}

/**
 * A test of whether a text holds every word of a search. `*` separates words too. A word such as
 * `wd=0` must match a whole name and value, so that it does not find `wd=0.1`.
 * @param {string} search
 */
export function matcher(search) {
  const patterns = search.split(/[\s*]+/).map((word) => {
    const plain = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const whole = `(?<![a-z\\d])${plain}(?=$|[\\s,]|[-_/]\\w+=)`;
    return new RegExp(/.=./.test(word) ? whole : plain, "i");
  });
  return (/** @type {string} */ text) => patterns.every((pattern) => pattern.test(text));
}
