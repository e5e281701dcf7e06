// What differs between two runs, and their curves together.

import { Controls } from "./controls.js";
import { fill, h } from "./dom.js";
import { isNumeric, number, reading, shortened } from "./format.js";
import { Grid } from "./grid.js";
import * as parts from "./parts.js";
import * as selection from "./selection.js";
import { Question } from "./source.js";
import * as state from "./state.js";

/** @param {Difference["metrics"]} metrics */
function metricRows(metrics) {
  return metrics.map(({ metric, mode, a, b, shared_steps, parting }) => {
    const agree = shared_steps
      ? "agree"
      : a !== null && b !== null && shared_steps === 0 && "no step in common";
    const curves = parting ? `part at step ${number(parting.step)}` : agree || null;
    const change = isNumeric(a) && isNumeric(b) ? Number(b) - Number(a) : null;
    const sign = change !== null && change > 0 ? "+" : "";
    const values = [reading(metric, a), reading(metric, b), sign + reading(metric, change)];
    return [metric, mode ?? "last", ...values, curves];
  });
}

/**
 * The colours that the two have elsewhere, or else colours that differ.
 * @param {Table} table
 * @param {Row[]} rows
 */
function looksOf(table, rows) {
  const own = selection.looks(table);
  const taken = rows.map((row) => own.get(row.key)?.colour);
  const free = table.palette.filter((colour) => !taken.includes(colour));
  return new Map(
    rows.map(({ key, label }, i) => [
      key,
      own.get(key) ?? { label, colour: free[i], dash: "solid" },
    ]),
  );
}

/** @returns {View} */
export function diff() {
  const [top, cards] = [h("header"), h("div", { class: "stack" })];
  const [controls, grid] = [new Controls(), new Grid()];
  const question = new Question("diff", show);
  const pager = new parts.Pager(100, "metric");
  const body = h("div", {}, cards, pager.element, controls.element, grid.element);
  /** @type {Table} */
  let table;

  function show() {
    const difference = question.pending ? null : question.answer;
    body.hidden = !difference;
    if (!difference) return fill(top, parts.waiting(question));
    const { rows, sections, notes, verdict } = difference;
    const looks = looksOf(table, rows);
    const [a, b] = rows.map((row) => [parts.swatch(looks.get(row.key)), parts.runLink(row)]);
    const labels = rows.map((row) => shortened(row.label, 44));
    const names = difference.metrics.map((each) => each.metric);
    const { metrics, panels, ...how } = controls.update(table, names, rows);
    const wanted = new Set(metrics);
    const values = pager.page(difference.metrics.filter((each) => wanted.has(each.metric)));
    const headers = ["metric", "value", ...labels.map((text) => `>${text}`), ">change", "curves"];
    fill(
      top,
      h("div", { class: "title" }, h("h1", {}, a, h("span", { class: "muted" }, " against "), b)),
      h("p", { class: "verdict" }, verdict),
      parts.notes(notes),
    );
    const changes = sections.map(([title, changed]) =>
      parts.card(title, parts.simpleTable(["name", ...labels.map((text) => ` ${text}`)], changed)),
    );
    fill(
      cards,
      h("div", { class: "details" }, changes),
      names.length > 0 &&
        parts.card(
          "Metrics",
          parts.simpleTable(headers, metricRows(values)),
          parts.hiddenBySearch(metrics.length, names.length),
        ),
    );
    grid.show(panels, { ...how, looks, version: selection.version(rows) });
  }

  return {
    element: h("div", { class: "page" }, top, body),
    update(latest) {
      table = latest;
      const pair = table.rows.filter((row) => state.all("id").includes(row.key));
      // A run that the filter hides may change too.
      const version = pair.length === 2 ? selection.version(pair) : table.version;
      question.update({ ...state.scope(), ...state.pick("id") }, version);
      show();
    },
  };
}
