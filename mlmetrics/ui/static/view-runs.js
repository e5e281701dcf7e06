// The table of runs: sort, search, select and download.

import { fill, h, save } from "./dom.js";
import * as format from "./format.js";
import { alertsBadge } from "./health.js";
import * as parts from "./parts.js";
import * as selection from "./selection.js";
import { ask } from "./source.js";
import * as state from "./state.js";
import { VirtualTable } from "./virtual.js";

const MOST_PARAMS = 40;
const OUTCOMES =
  "running stalled failed lost terminated diverged incomplete pruned stopped finished".split(" ");

/**
 * @typedef {object} Column
 * @property {string} key Its name in the URL.
 * @property {string} title
 * @property {(row: Row) => Value} value What it is sorted by.
 * @property {(row: Row) => import("./dom.js").Child} [cell]
 * @property {string} [kind]
 * @property {string} [which] Of a metric's values.
 */

/**
 * @param {Table} table
 * @returns {Column[]}
 */
function columns(table) {
  /** @type {Column[]} */
  const params = table.params.slice(0, MOST_PARAMS).map((name, index) => ({
    key: `param.${name}`,
    title: name,
    value: (row) => row.params[index],
    kind: table.rows.every((row) => format.isNumeric(row.params[index] ?? 0)) ? "number" : "",
  }));
  /** @type {Column[]} */
  const metrics = table.columns.map((name, index) => ({
    key: `metric.${name}`,
    title: name,
    value: (row) => (format.isNumeric(row.values[index]) ? row.values[index] : null),
    cell: (row) => {
      const [value, last] = [format.reading(name, row.values[index]), row.broken[index]];
      if (last === null) return value;
      const title = `The last value is ${format.number(last)}`;
      return h(
        "span",
        {},
        h("span", { class: "broken", title }, `now ${format.number(last)}`),
        value,
      );
    },
    kind: name === table.objective?.metric ? "number strong" : "number",
    which: table.kinds[index],
  }));
  /** @type {Column[]} */
  const job = [{ key: "job", title: "job", value: (row) => row.job }];
  /** @type {Column[]} */
  const alerts = [
    { key: "alerts", title: "alerts", value: (row) => row.alerts || null, cell: alertsBadge },
  ];
  const status = (/** @type {Row} */ row) => OUTCOMES.indexOf(row.outcome);
  return [
    {
      key: "run",
      title: "run",
      value: (row) => row.label,
      cell: (row) => parts.runLink(row),
      kind: "label",
    },
    ...(table.rows.some((row) => row.job !== table.rows[0].job) ? job : []),
    { key: "outcome", title: "outcome", value: status, cell: parts.badge },
    ...metrics.slice(0, 1),
    { key: "step", title: "step", value: (row) => row.step, cell: parts.progress, kind: "number" },
    ...params,
    ...metrics.slice(1),
    ...(table.rows.some((row) => row.alerts) ? alerts : []),
    {
      key: "duration",
      title: "duration",
      value: (row) => row.duration,
      cell: (row) => (row.duration ? format.duration(row.duration) : null),
      kind: "number muted",
    },
    {
      key: "started",
      title: "started",
      value: (row) => row.started,
      cell: (row) => format.date(row.started),
      kind: "muted",
    },
  ];
}

/**
 * The rows that the search finds.
 * @param {Table} table
 */
export function found(table) {
  const matches = format.matcher(state.get("search"));
  return table.rows.filter((row) => {
    const params = row.params.map((text, i) => (text === null ? "" : `${table.params[i]}=${text}`));
    return matches([row.label, row.legend, row.key, row.outcome, row.reason, ...params].join(" "));
  });
}

/**
 * Runs without a value come last, in either direction.
 * @param {Row[]} rows
 * @param {Column | undefined} column
 */
function sorted(rows, column) {
  if (!column) return rows;
  const sign = state.get("order") === "descending" ? -1 : 1;
  return rows.toSorted((first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    return a === null || b === null
      ? Number(a === null) - Number(b === null)
      : sign * format.byValue(a, b);
  });
}

/**
 * @param {Table} table
 * @param {Column} column
 */
function header({ objective }, { key, title, kind, which }) {
  const ranks = !state.get("sort") && objective && key === `metric.${objective.metric}`;
  const byRank = ranks && (objective.mode === "min" ? "ascending" : "descending");
  const order = state.get("sort") === key ? state.get("order") || "ascending" : byRank;
  const onclick = () => state.set({ sort: key, order: order === "ascending" ? "descending" : "" });
  const attributes = { type: "button", "data-key": key, "data-which": which, title, onclick };
  const button = h("button", attributes, title);
  return h("th", { class: kind?.includes("number") && "number", "aria-sort": order }, button);
}

/**
 * The rows that are listed, in their order.
 * @param {Table} table
 */
function listed(table) {
  return sorted(
    found(table),
    columns(table).find((column) => column.key === state.get("sort")),
  );
}

async function download() {
  // The table on the page may still be that of the filter before.
  const scope = state.scope();
  const [table, { header: first, lines }] = await Promise.all([
    ask("runs", scope),
    ask("csv", scope),
  ]);
  const [rows, byKey] = [table ? listed(table) : [], new Map(lines)];
  save("runs.csv", [first, ...rows.map((row) => byKey.get(row.key) ?? "")]);
}

/** @returns {View} */
export function runs() {
  /** @type {VirtualTable<Row>} */
  const list = new VirtualTable("Runs");
  const search = parts.search("Search runs", "search");
  const [actions, status] = [h("span", { class: "actions" }), h("span", { class: "muted" })];
  /** @type {Row[]} */
  let rows = [];
  const onclick = () => download().catch((error) => fill(status, format.sentence(error.message)));
  const toggleAll = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    state.set(selection.only(target.checked ? rows.map((row) => row.key) : []));
  const bar = h("div", { class: "controls" }, search.element, status, actions);
  const notes = h("div");

  return {
    element: h(
      "div",
      { class: "runs" },
      bar,
      h("div", { class: "card flush" }, list.element),
      notes,
    ),
    update(table) {
      const all = columns(table);
      rows = listed(table);
      const [looks, chosen] = [selection.looks(table), new Set(selection.keys())];
      search.update();
      fill(notes, parts.notes(table.notes));
      const most = chosen.size >= selection.MOST ? ", which is the most" : "";
      const hidden = table.params.length - MOST_PARAMS;
      fill(
        status,
        `${format.count(rows.length, "run")}, ${looks.size} selected${most}`,
        hidden > 0 && `. The CSV has ${format.count(hidden, "more param")}.`,
      );
      const pair = state.link("diff", { id: [...looks.keys()] });
      fill(
        actions,
        looks.size === 2
          ? h("a", { class: "button", ...pair }, "Difference")
          : h("button", { type: "button", disabled: true, title: "Select two runs" }, "Difference"),
        h("button", { type: "button", "data-key": "csv", onclick }, "Download CSV"),
      );
      const box = h("input", {
        type: "checkbox",
        "aria-label": "Select all",
        "data-key": "all",
        "data-selected": looks.size,
        checked: looks.size > 0,
        onchange: toggleAll,
      });
      box.indeterminate = looks.size > 0 && looks.size < rows.length;
      const heads = all.map((column) => header(table, column));
      fill(list.head, h("tr", {}, h("th", { class: "pick" }, box), heads));
      list.show(rows, (row) => [
        h(
          "td",
          { class: "pick" },
          parts.runCheckbox(row, chosen),
          parts.swatch(looks.get(row.key)),
        ),
        ...all.map(({ kind, cell, value }) =>
          h(
            "td",
            { class: kind, title: !cell && value(row) },
            (cell ?? value)(row) ?? format.NOTHING,
          ),
        ),
      ]);
    },
  };
}
