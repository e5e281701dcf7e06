// One run: how it ended, its params, provenance and attempts, and all its curves.

import { Controls } from "./controls.js";
import { fill, h } from "./dom.js";
import { date, duration, number, reading, shortened } from "./format.js";
import { Grid } from "./grid.js";
import { alertsCard, timeCard } from "./health.js";
import * as parts from "./parts.js";
import * as selection from "./selection.js";
import { Question } from "./source.js";
import * as state from "./state.js";
import { MediaList } from "./view-media.js";

/**
 * @param {RunDetail} detail
 * @param {Table} table
 */
function heading({ row, note, parent }, table) {
  const best = table.rows.find((other) => other.key !== row.key && parts.isRanked(other));
  const link = { class: "button", "data-key": "diff" };
  /** @type {[string, import("./dom.js").Child][]} */
  const facts = [
    ["job", row.job],
    ["id", row.id],
    ["started", date(row.started)],
    ["duration", duration(row.duration)],
    ["step", parts.progress(row)],
  ];
  if (parent) facts.push(["branch of", `${parent.run_id}, from step ${number(parent.step)}`]);
  const isBad = parts.hasFailed(row);
  return [
    h(
      "div",
      { class: "title" },
      h("h1", {}, row.label),
      parts.badge(row),
      best &&
        h(
          "a",
          { ...link, ...state.link("diff", { id: [best.key, row.key] }) },
          `Difference from ${shortened(best.label, 64)}`,
        ),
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

/** @param {RunDetail["attempts"]} attempts */
function attemptsCard(attempts) {
  const rows = attempts.map(({ number: nth, start, end, resume_step, last_step, state, error }) => [
    nth,
    date(start),
    duration(end - start),
    number(resume_step),
    number(last_step),
    state && h("span", { class: `state ${state}` }, state),
    error ? h("span", { title: error.message }, error.type) : "",
  ]);
  const headers = ["#", "started", ">duration", ">from step", ">to step", "state", ""];
  return listing("Attempts", headers, rows);
}

/** @returns {View} */
export function run() {
  const [top, cards] = [h("header"), h("div", { class: "details" })];
  const [controls, grid, media] = [new Controls(), new Grid(), new MediaList()];
  const body = h("div", {}, cards, controls.element, grid.element, media.element);
  const question = new Question("run", show);
  const pager = new parts.Pager(100, "metric");
  /** @type {Table} */
  let table;

  function show() {
    const detail = question.pending ? null : question.answer;
    body.hidden = !detail;
    if (!detail) return fill(top, parts.waiting(question));
    const { row, attempts } = detail;
    const names = detail.metrics.map((metric) => metric.name);
    const { metrics, panels, ...how } = controls.update(table, names, [row]);
    const wanted = new Set(metrics);
    const values = pager.page(detail.metrics.filter((metric) => wanted.has(metric.name)));
    const headers = ["metric", ">last", ">step", ">best", ">at step"];
    fill(top, heading(detail, table));
    fill(
      cards,
      alertsCard(detail.alerts),
      timeCard(detail.time_spent),
      names.length > 0 &&
        parts.card(
          "Metrics",
          parts.simpleTable(headers, metricRows(values)),
          parts.hiddenBySearch(metrics.length, names.length),
        ),
      listing("Params", [], detail.params),
      listing("Provenance", [], detail.provenance),
      listing("Labels", [], detail.labels),
      attempts.length > 1 && attemptsCard(attempts),
    );
    if (!pager.element.isConnected) cards.after(pager.element);
    const look = selection.looks(table).get(row.key) ?? selection.lookAt(table, 0, row.label);
    grid.show(panels, { ...how, looks: new Map([[row.key, look]]), version: row.version });
    const withAll = { ...row, media: [...detail.media.keys()] };
    media.show(detail.media, [withAll], new Map([[row.key, look]]));
  }

  return {
    element: h("div", { class: "page" }, top, body),
    update(latest) {
      table = latest;
      question.update({ ...state.scope(), id: state.get("id") }, table.version);
      show();
    },
  };
}
