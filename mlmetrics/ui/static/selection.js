// Which runs are drawn, and in which colours. A run's place in the URL's list is its colour, and a
// run that is taken out leaves its place empty, so the others keep theirs.

import { byValue, isNumeric } from "./format.js";
import * as state from "./state.js";

export const MOST = 100;

const DASHES = ["solid", "dash", "dot", "dashdot"];
// Viridis without its ends, which vanish on a dark or a light page.
const RAMP = ["#5b4aa8", "#33709e", "#21948c", "#43b56e", "#b5c92b"];
const ABSENT = "#8b949e";

/** @type {Map<string, number>} */
const lastPlace = new Map();

/**
 * `places` holding just `keys`. A run that comes back gets its old place if that is free.
 * @param {string[]} places
 * @param {string[]} keys
 */
function arranged(places, keys) {
  const next = places.map((key, place) => {
    lastPlace.set(key, place);
    return keys.includes(key) ? key : "";
  });
  for (const key of keys) {
    const place = lastPlace.get(key);
    if (place !== undefined && !next[place] && !next.includes(key)) next[place] = key;
  }
  for (const key of keys.filter((each) => !next.includes(each))) {
    next[[...next, ""].findIndex((each) => !each)] = key;
  }
  return Array.from(next.slice(0, next.findLastIndex(Boolean) + 1), (key) => key ?? "");
}

/**
 * Until the user chooses, the selection follows the runs that the table suggests. Their places
 * depend on what was shown before, so the URL has them too, as `auto`.
 * @param {Table} table
 */
export function follow(table) {
  const isChosen = state.all("run").length > 0;
  state.record({ auto: isChosen ? [] : arranged(state.all("auto"), table.suggested) });
}

function places() {
  return state.all("run").length ? state.all("run") : state.all("auto");
}

export function keys() {
  return places().filter(Boolean);
}

/**
 * The selected runs that pass the filter, in the table's order.
 * @param {Table} table
 */
export function rows(table) {
  const chosen = new Set(keys());
  return table.rows.filter((row) => chosen.has(row.key));
}

/**
 * The change of state that selects these runs, or the first `MOST` of them.
 * @param {string[]} wanted
 */
export function only(wanted) {
  const next = arranged(places(), wanted.slice(0, MOST));
  return { run: next.length ? next : [""] };
}

/** @param {string} key */
export function toggle(key) {
  const now = keys();
  state.set(only(now.includes(key) ? now.filter((each) => each !== key) : [...now, key]));
}

/** @param {number} share From 0 to 1. */
export function ramp(share) {
  const at = share * (RAMP.length - 1);
  const low = Math.min(Math.floor(at), RAMP.length - 2);
  const channels = [1, 3, 5].map((start) => {
    const [a, b] = [low, low + 1].map((i) => Number.parseInt(RAMP[i].slice(start, start + 2), 16));
    return Math.round(a + (b - a) * (at - low));
  });
  return `#${channels.map((channel) => channel.toString(16).padStart(2, "0")).join("")}`;
}

/**
 * @param {Table} table
 * @param {number} place
 * @param {string} label
 * @returns {Look}
 */
export function lookAt({ palette }, place, label) {
  const dash = DASHES[Math.floor(place / palette.length) % DASHES.length];
  return { label, colour: palette[place % palette.length], dash };
}

/**
 * The label and colour of each selected run's own curve.
 * @param {Table} table
 */
export function looks(table) {
  const order = places();
  return new Map(
    rows(table).map((row) => [row.key, lookAt(table, order.indexOf(row.key), row.legend)]),
  );
}

/**
 * As `looks`, but with the runs of one configuration alike.
 * @param {Table} table
 */
export function looksByConfiguration(table) {
  const names = new Map(rows(table).map((row) => [row.key, row.configuration]));
  const order = places().map((key) => names.get(key));
  return new Map(
    [...names].map(([key, name]) => [key, lookAt(table, order.indexOf(name), name || "all runs")]),
  );
}

/**
 * The params that have one value in each configuration, and so can give a mean its colour.
 * @param {Table} table
 */
export function settings({ params, rows: all }) {
  const first = new Map(all.map((row) => [row.configuration, row.params]));
  return params.filter((_, i) =>
    all.every((row) => row.params[i] === first.get(row.configuration)?.[i]),
  );
}

/**
 * `base`, with the colours of a param's values. Many numbers get a scale, in their order.
 * @param {Table} table
 * @param {string} param
 * @param {Map<string, Look>} base
 * @returns {{looks: Map<string, Look>, legend: Look[]}}
 */
export function colouredBy(table, param, base) {
  const column = table.params.indexOf(param);
  const chosen = rows(table);
  const shown = [...new Set(chosen.map((row) => row.params[column]))];
  const every = [...new Set(table.rows.flatMap((row) => row.params[column] ?? []))];
  const isScale = every.length > table.palette.length && every.every(isNumeric);
  // A scale spans only the values in view, or those of the best runs would look alike.
  const values = every.filter((value) => !isScale || shown.includes(value)).sort(byValue);
  const legend = new Map(
    shown
      .sort((a, b) => byValue(a ?? "\uffff", b ?? "\uffff"))
      .map((value) => {
        if (value === null) return [value, { label: "none", colour: ABSENT, dash: "solid" }];
        const [place, label] = [values.indexOf(value), value];
        const onScale = () => ({
          label,
          colour: ramp(place / (values.length - 1 || 1)),
          dash: "solid",
        });
        return [value, isScale ? onScale() : lookAt(table, place, label)];
      }),
  );
  const coloured = new Map(base);
  for (const { key, params } of chosen) {
    const [own, look] = [base.get(key), legend.get(params[column])];
    if (own && look) coloured.set(key, { ...look, label: own.label });
  }
  // A scale needs only a few of its values in the legend.
  const all = [...legend.values()];
  const stride = isScale ? Math.ceil(all.length / 8) : 1;
  return {
    looks: coloured,
    legend: all.filter((_, i) => i % stride === 0 || i === all.length - 1),
  };
}

/**
 * Changes when any of these runs does.
 * @param {Row[]} some
 */
export function version(some) {
  return some
    .map((row) => row.version)
    .sort()
    .join();
}
