// A comparison's configurations as a table, each with its runs' values and its interval drawn.

import { h, svg } from "./dom.js";
import { count, deviation, NOTHING, number } from "./format.js";
import * as selection from "./selection.js";
import * as state from "./state.js";

/** @param {Ranking} objective */
export function direction({ mode }) {
  return `${mode === "min" ? "lower" : "higher"} is better`;
}

/**
 * What the drawings span. One configuration that blew up must not squeeze the rest into a point, so
 * the span ends at several times the distance from the best to the median.
 * @param {Group[]} groups
 * @returns {Range2}
 */
function span(groups) {
  const means = groups.flatMap((group) => group.mean ?? []);
  const reach = 8 * Math.abs(means[Math.floor(means.length / 2)] - means[0]) || Infinity;
  const near = groups.filter(({ mean }) => mean !== null && Math.abs(mean - means[0]) <= reach);
  const values = near.flatMap((group) => [...group.values, ...(group.interval ?? [])]);
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  return low < high ? [low, high] : [low - 1, high + 1];
}

/**
 * @param {Group} group
 * @param {Range2} range
 */
function drawing({ mean, interval, values, contender }, [low, high]) {
  if (mean === null) return null;
  const at = (/** @type {number} */ value) =>
    `${3 + 94 * Math.min(Math.max((value - low) / (high - low), 0), 1)}%`;
  const inside = (/** @type {number} */ value) => low <= value && value <= high;
  const [x1, x2] = interval?.map(at) ?? [];
  return svg(
    "svg",
    { class: contender ? "interval contender" : "interval", "aria-hidden": "true" },
    interval && x1 !== x2 && svg("line", { x1, x2, y1: 10, y2: 10 }),
    values
      .filter(inside)
      .slice(0, 50)
      .map((value) => svg("circle", { cx: at(value), cy: 10, r: 2 })),
    inside(mean)
      ? svg("line", { class: "mean", x1: at(mean), x2: at(mean), y1: 3, y2: 17 })
      : svg("text", { x: at(mean), y: 14, "text-anchor": "middle" }, mean > high ? "→" : "←"),
  );
}

/** @param {Result} result */
function mark({ contender, interval }) {
  if (!contender) return null;
  const [text, title] = interval
    ? ["★", "Cannot be ruled out as the best"]
    : ["?", "One seed, so its noise is unknown"];
  return h("span", { class: "mark", role: "img", title, "aria-label": title }, text);
}

/** @param {Group} group */
function leftOut(group) {
  const reasons = /** @type {const} */ (["failed", "diverged", "incomplete", "pruned", "running"]);
  return reasons
    .filter((reason) => group[reason])
    .map((reason) => h("span", { class: `state ${reason}` }, `${group[reason]} ${reason}`));
}

/** @param {number | null} value */
function signed(value) {
  return `${value !== null && value > 0 ? "+" : ""}${number(value)}`;
}

/** @param {Result} result */
function gapText({ gap, gap_interval }) {
  return gap_interval ? `${signed(gap)} (${gap_interval.map(signed).join(" to ")})` : signed(gap);
}

/** @param {Result} result */
function onTask(result) {
  const { mean, sd, n, gap } = result;
  const title = `${count(n, "run")}${gap === null ? "" : `, gap ${gapText(result)}`}`;
  const spread = sd !== null && h("span", { class: "muted" }, ` ± ${deviation(sd)}`);
  return h("td", { class: "number", title }, mark(result), " ", number(mean, sd), spread);
}

/**
 * The columns of up to three params that tell these configurations apart.
 * @param {Group[]} groups
 */
function telling(groups) {
  const distinct = (/** @type {number[]} */ columns) =>
    new Set(groups.map(({ params }) => JSON.stringify(columns.map((i) => params[i])))).size;
  const rest = [...groups[0].params.keys()].filter((column) => distinct([column]) > 1);
  /** @type {number[]} */
  const chosen = [];
  while (rest.length && chosen.length < 3) {
    rest.sort((a, b) => distinct([...chosen, b]) - distinct([...chosen, a]));
    chosen.push(...rest.splice(0, 1));
  }
  return { columns: chosen.sort((a, b) => a - b), more: rest.length > 0 };
}

/**
 * @param {Comparison} comparison
 * @param {Group[]} groups Those to show, from the first.
 * @param {{brief?: boolean}} [options]
 */
export function ranking(comparison, groups, { brief = false } = {}) {
  const range = span(groups);
  const every = { columns: [...comparison.group_by.keys()], more: false };
  const { columns, more } = brief ? telling(groups) : every;
  const params = columns.map((column) => comparison.group_by[column]);
  const numeric = { class: "number" };
  const spread = groups.some((group) => group.sd !== null) && !brief;
  const hasBaseline = comparison.groups.some((group) => group.is_baseline) && !brief;
  // The tasks take the room of the drawing.
  const isDrawn = brief || !comparison.tasks.length;
  const level = `${100 * comparison.confidence}% interval`;
  // Many params would push the results out of view.
  const isLate = params.length > 3;
  const names = params.map((name) => h("th", { class: "clip", title: name }, name));
  const head = h(
    "tr",
    {},
    h("th", numeric, "#"),
    h("th", { "aria-label": "Could be the best" }),
    !isLate && names,
    more && h("th", { "aria-label": "Further params" }),
    h("th", numeric, "runs"),
    !brief && comparison.tasks.map((task) => h("th", { class: "number clip", title: task }, task)),
    h("th", numeric, comparison.tasks.length ? "mean" : comparison.stat),
    spread && h("th", { class: "number spare" }, "sd"),
    hasBaseline && h("th", numeric, `gap (${level})`),
    spread && !hasBaseline && h("th", { class: "number spare" }, level),
    isDrawn && h("th", { class: "drawing" }, direction(comparison.objective)),
    !brief && h("th", { "aria-label": "Runs that do not count" }),
    isLate && names,
  );
  const rows = groups.map((group, index) => {
    const curves = state.link("curves", selection.only(group.runs));
    const link = {
      ...curves,
      title: "Show these runs' curves",
      "data-key": `group ${group.runs[0]}`,
    };
    const ends = group.interval?.map((end) => number(end, group.sd));
    const whole = group.params.map((text, i) => `${comparison.group_by[i]}=${text ?? NOTHING}`);
    const values = columns
      .map((column) => group.params[column])
      .map((text) => h("td", { class: "clip", title: text }, text ?? NOTHING));
    return h(
      "tr",
      {},
      h("td", { class: "number muted" }, group.mean === null ? NOTHING : index + 1),
      h("td", {}, mark(group)),
      !isLate && values,
      more && h("td", { title: whole.join("\n") }, "…"),
      h("td", numeric, h("a", link, group.counted)),
      !brief && group.tasks.map(onTask),
      h("td", { class: "number strong" }, number(group.mean, group.sd)),
      spread && h("td", { class: "number spare" }, deviation(group.sd)),
      hasBaseline && h("td", numeric, group.is_baseline ? "baseline" : gapText(group)),
      spread && !hasBaseline && h("td", { class: "number spare" }, ends?.join(" to ") ?? NOTHING),
      isDrawn && h("td", { class: "drawing" }, drawing(group, range)),
      !brief && h("td", {}, leftOut(group)),
      isLate && values,
    );
  });
  const table = h("table", { class: "ranking" }, h("thead", {}, head), h("tbody", {}, rows));
  return h("div", { class: "scroll" }, table);
}
