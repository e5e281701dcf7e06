// Alerts, where a run's time went, and what needs attention now.

import { h } from "./dom.js";
import { count, date, duration, number } from "./format.js";
import * as parts from "./parts.js";
import * as state from "./state.js";

const MOST_LISTED = 4;
// The seconds for which a job's last failure needs attention.
const RECENT = 3600;

/** @param {Row} row */
export function alertsBadge(row) {
  return row.alerts ? h("span", { class: "state alert" }, row.alerts) : null;
}

/**
 * Stalls first, then recent alerts of live runs, then a crash that no later run has followed.
 * @param {Table} table
 */
export function needsAttention({ rows }) {
  const now = Date.now() / 1000;
  const newest = Math.max(...rows.map((row) => row.started));
  const hasCrashed = (/** @type {Row} */ row) =>
    ["failed", "lost"].includes(row.state) && row.last_seen > Math.max(now - RECENT, newest);
  const due = [
    ...rows.filter((row) => row.attention && row.attention.until === null),
    ...rows.filter((row) => (row.attention?.until ?? 0) > now),
    ...rows.filter(hasCrashed),
  ];
  const items = due.slice(0, MOST_LISTED).map((row) => {
    const link = { ...state.link("run", { id: row.key }), "data-key": `attention ${row.key}` };
    const text = h("span", {}, row.attention?.text ?? row.reason);
    return h("li", {}, h("a", link, row.label), parts.badge(row), text);
  });
  const more = due.length - MOST_LISTED;
  const all = state.link("runs", { sort: "outcome", order: "" });
  return (
    due.length > 0 && [
      h("h2", {}, "Needs attention", more > 0 && h("a", all, `${count(more, "run")} more`)),
      h("ul", {}, items),
    ]
  );
}

/** The stalls whose stacks are shown, by their times, so that a live update does not close them. */
const opened = new Set();

/**
 * @param {number} time
 * @param {string} stack
 */
function stacks(time, stack) {
  const ontoggle = (/** @type {{target: HTMLDetailsElement}} */ { target }) =>
    target.open ? opened.add(time) : opened.delete(time);
  const summary = h("summary", { class: "muted" }, "Where each thread was");
  return h("details", { open: opened.has(time), ontoggle }, summary, h("pre", {}, stack));
}

/** @param {RunDetail["alerts"]} alerts */
export function alertsCard(alerts) {
  const rows = alerts
    .toReversed()
    .map(({ kind, level, step, time, message, stack }) => [
      h("span", { class: `state alert ${level}` }, kind),
      number(step),
      h("span", { class: "when" }, date(time)),
      h("div", {}, message, stack && stacks(time, stack)),
    ]);
  const card = parts.card("Alerts", parts.simpleTable(["kind", ">step", "began", ""], rows));
  card.classList.add("alerts");
  return rows.length > 0 && card;
}

/** @param {RunDetail["time_spent"]} spent */
export function timeCard(spent) {
  if (!spent) return null;
  const rows = spent.parts.map(([name, seconds]) => [
    name,
    duration(seconds),
    `${Math.round((100 * seconds) / spent.total)}%`,
    h("progress", { value: seconds, max: spent.total, "aria-label": name }),
  ]);
  const card = parts.card("Time spent", parts.simpleTable(["part", ">time", ">share", ""], rows));
  const about = `${duration(spent.total)}, goodput ${Math.round(100 * spent.goodput)}%`;
  card.firstElementChild?.append(h("span", { class: "muted" }, about));
  return card;
}
