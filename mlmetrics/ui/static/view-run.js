// One run: how it ended, its params, provenance and attempts, and all its curves.

import { Controls } from "./controls.js";
import { fill, h } from "./dom.js";
import { date, duration, number, reading } from "./format.js";
import { Grid } from "./grid.js";
import * as parts from "./parts.js";
import * as selection from "./selection.js";
import { canAsk, Question } from "./source.js";
import * as state from "./state.js";

/**
 * @param {RunDetail} detail
 * @param {Table} table
 */
function heading({ row, note }, table) {
  const best = table.rows.find((other) => other.key !== row.key && other.score !== null);
  const pair = { id: [best?.key ?? "", row.key] };
  const href = state.link("diff", pair);
  /** @type {[string, import("./dom.js").Child][]} */
  const facts = [
    ["job", row.job],
    ["id", row.id],
    ["started", date(row.started)],
    ["duration", duration(row.duration)],
    ["step", parts.progress(row)],
  ];
  const isBad = ["failed", "diverged"].includes(row.outcome);
  return [
    h(
      "div",
      { class: "title" },
      h("h1", {}, row.label),
      parts.stateBadge(row),
      best &&
        canAsk("diff", pair) &&
        h("a", { class: "button", href, "data-key": "diff" }, `Difference from ${best.label}`),
    ),
    h(
      "dl",
      { class: "facts" },
      facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
    note && h("p", { class: "note" }, note),
    row.reason && h("p", { class: isBad ? "notice bad reason" : "notice reason" }, row.reason),
  ];
}

/**
 * @param {string} title
 * @param {string[]} headers
 * @param {import("./dom.js").Child[][]} rows
 */
function listing(title, headers, rows) {
  return rows.length > 0 && parts.card(title, parts.simpleTable(headers, rows));
}

/** @param {RunDetail["metrics"]} metrics */
function metricRows(metrics) {
  return metrics.map(({ name, last, step, mode, best, best_step }) => [
    name,
    reading(name, last),
    number(step),
    best === null ? null : `${reading(name, best)} ${mode}`,
    number(best_step),
  ]);
}

/** @returns {View} */
export function run() {
  const [top, cards] = [h("header"), h("div", { class: "details" })];
  const [controls, grid] = [new Controls(), new Grid()];
  const body = h("div", {}, cards, controls.element, grid.element);
  const question = new Question("run", show);
  const pager = new parts.Pager(100, "metric", show);
  /** @type {Table} */
  let table;

  function show() {
    const detail = question.pending ? null : question.answer;
    body.hidden = !detail;
    if (!detail) return fill(top, parts.waiting(question));
    const { row, attempts } = detail;
    const { metrics, ...how } = controls.update(detail.metrics.map((metric) => metric.name));
    const wanted = new Set(metrics);
    const values = pager.page(detail.metrics.filter((metric) => wanted.has(metric.name)));
    const headers = ["metric", ">last", ">step", ">best", ">at step"];
    const tries = attempts.map(({ number: nth, start, end, resume_step }) => [
      nth,
      date(start),
      duration(end - start),
      number(resume_step),
    ]);
    fill(top, heading(detail, table));
    fill(
      cards,
      listing("Metrics", headers, metricRows(values)),
      listing("Params", [], detail.params),
      listing("Provenance", [], detail.provenance),
      listing("Labels", [], detail.labels),
      tries.length > 1 && listing("Attempts", ["#", "started", ">duration", ">from step"], tries),
    );
    if (!pager.element.isConnected) cards.after(pager.element);
    const look = selection.looks(table).get(row.key) ?? selection.lookAt(table, 0, row.label);
    grid.show(metrics, { ...how, looks: new Map([[row.key, look]]), version: row.version });
  }

  return {
    element: h("div", { class: "page" }, top, body),
    update(latest) {
      table = latest;
      question.update({ id: state.get("id") }, table.version);
      show();
    },
  };
}
