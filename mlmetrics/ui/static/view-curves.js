// The curves of the selected runs, beside the list that they are selected from.

import { Controls } from "./controls.js";
import { fill, h } from "./dom.js";
import { Grid } from "./grid.js";
import * as parts from "./parts.js";
import * as selection from "./selection.js";
import * as state from "./state.js";
import { found } from "./view-runs.js";
import { VirtualTable } from "./virtual.js";

/** The list of runs, which is also the legend. */
export function picker() {
  /** @type {VirtualTable<Row>} */
  const list = new VirtualTable("Runs");
  const search = parts.search("Search runs", "search");
  const status = h("span", { class: "muted" });
  /** @type {Row[]} */
  let rows = [];
  // The selected runs come first, but not at once: a run must not move from under the pointer.
  /** @type {Set<string> | null} */
  let first = null;
  /** @type {(text: string, change: () => Query) => HTMLElement} */
  const button = (text, change) =>
    h("button", { type: "button", class: "quiet", onclick: () => state.set(change()) }, text);
  const buttons = [
    button("Best", () => ({ run: [] })),
    button("All", () => selection.only(rows.map((row) => row.key))),
    button("None", () => selection.only([])),
  ];
  const top = [search.element, h("div", { class: "row" }, status, h("span", {}, buttons))];
  return {
    element: h("aside", { class: "card picker", "aria-label": "Selection" }, top, list.element),
    /**
     * @param {Table} table
     * @param {Map<string, Look>} looks
     */
    update(table, looks) {
      const chosen = new Set(selection.keys());
      if (!first || !state.all("run").length) first = chosen;
      const place = (/** @type {Row} */ row) => (first?.has(row.key) ? 0 : 1);
      rows = found(table).sort((a, b) => place(a) - place(b));
      search.update();
      const most = chosen.size >= selection.MOST ? " (the most)" : "";
      fill(status, `${looks.size} of ${table.rows.length.toLocaleString("en")}${most}`);
      list.show(rows, (row) => [
        h(
          "td",
          { class: "pick" },
          parts.runCheckbox(row, chosen),
          parts.swatch(looks.get(row.key)),
        ),
        h(
          "td",
          { class: "name" },
          h(
            "div",
            { class: "row" },
            parts.runLink(row, row.legend, row.outcome === "finished" ? 60 : 44),
            row.outcome !== "finished" && parts.badge(row),
          ),
        ),
      ]);
    },
  };
}

/** @returns {View} */
export function curves() {
  const [runs, controls, grid] = [picker(), new Controls(), new Grid()];
  const [legend, empty] = [h("div"), h("p", { class: "empty" })];
  const main = h("div", { tabindex: -1 }, controls.element, legend, empty, grid.element);
  const skip = h(
    "button",
    { type: "button", class: "skip", onclick: () => main.focus() },
    "Skip the list of runs",
  );
  return {
    element: h("div", { class: "curves" }, skip, runs.element, main),
    update(table) {
      const repeats = new Set(table.rows.map((row) => row.configuration)).size < table.rows.length;
      const [band, param] = [state.get("band"), state.get("colour")];
      const params = band ? selection.settings(table) : table.params;
      const { metrics, panels, query, log } = controls.update(
        table,
        table.metrics,
        selection.rows(table),
        parts.menu("Colour", "colour", [["", band ? "by configuration" : "by run"], ...params]),
        (repeats || band) && parts.toggle("Mean over seeds", "band"),
      );
      const isMixed = table.params.includes(param) && !params.includes(param);
      const mixed = `A mean has runs of several values of ${param}, so that gives no colours`;
      const own = band ? selection.looksByConfiguration(table) : selection.looks(table);
      const coloured = params.includes(param) && selection.colouredBy(table, param, own);
      const looks = coloured ? coloured.looks : own;
      runs.update(table, looks);
      fill(
        legend,
        coloured ? parts.legend(coloured.legend, param) : band && parts.legend(looks.values()),
        band && parts.notes(isMixed ? [mixed, BAND] : [BAND]),
      );
      const nothing = table.metrics.length ? "No metric matches the search." : "No metrics yet.";
      fill(empty, !looks.size ? "Select runs to see their curves." : !metrics.length && nothing);
      const shown = new Set(selection.rows(table).map((row) => row.configuration));
      const drawn = table.rows.filter((row) =>
        band ? shown.has(row.configuration) : looks.has(row.key),
      );
      grid.show(looks.size ? panels : [], {
        looks,
        log,
        query: band ? { ...query, ...state.scope(), band } : query,
        version: selection.version(drawn),
      });
    },
  };
}

const BAND =
  "A line is the mean of a configuration's runs that ended well (until then, of those running), " +
  "selected or not, as far as all of them go. Its band is one standard deviation either side";
