// The histograms, images, text and tables of the selected runs.

import { fill, h, place } from "./dom.js";
import { matcher } from "./format.js";
import { MediaPanel } from "./media-panel.js";
import * as parts from "./parts.js";
import * as selection from "./selection.js";
import { ask, report } from "./source.js";
import * as state from "./state.js";
import { picker } from "./view-curves.js";

const ORDER = ["image", "text", "table", "histogram"];

/** A panel for each name. In the URL, `step` has `12@name` for each slider that is not at its end. */
export class MediaList {
  /** @type {Map<string, MediaPanel>} */
  #panels = new Map();
  /** @type {Map<string, string | undefined>} */
  #steps = new Map();
  #list = h("div", { class: "panels" });
  #pager = new parts.Pager(24, "name");
  element = h("div", {}, this.#list, this.#pager.element);

  /**
   * @param {Table["media"]} all
   * @param {Row[]} rows
   * @param {Map<string, Look>} looks
   * @returns How many names the search finds.
   */
  show(all, rows, looks) {
    const found = matcher(state.get("find"));
    const held = new Set(rows.flatMap((row) => row.media));
    const names = all
      .map(([name, kind], index) => ({ name, kind, index, key: `${kind} ${name}` }))
      .filter(({ name, index }) => held.has(index) && found(name))
      .sort((a, b) => ORDER.indexOf(a.kind) - ORDER.indexOf(b.kind));
    const shown = this.#pager.page(names).map(({ name, kind, index, key }) => {
      const isOwn = (/** @type {string} */ each) => each.slice(each.indexOf("@") + 1) === name;
      const onStep = (/** @type {number | null} */ step) => {
        const others = state.all("step").filter((each) => !isOwn(each));
        state.set({ step: step === null ? others : [...others, `${step}@${name}`] });
      };
      const isNew = !this.#panels.has(key);
      const panel = this.#panels.get(key) ?? new MediaPanel(name, kind, ask, onStep);
      const runs = rows
        .filter((row) => row.media.includes(index))
        .map(({ key: id, legend, version }) => {
          return { key: id, label: legend, colour: looks.get(id)?.colour ?? "", version };
        });
      // A live update must not take a slider back while it is dragged.
      const chosen = state.all("step").find(isOwn);
      const step = Number.parseInt(chosen ?? "", 10);
      const hasMoved = isNew || this.#steps.get(key) !== chosen;
      this.#steps.set(key, chosen);
      panel.update(runs, hasMoved ? (Number.isNaN(step) ? null : step) : undefined);
      return /** @type {const} */ ([key, panel]);
    });
    this.#panels = new Map(shown);
    place(
      this.#list,
      shown.map(([, panel]) => panel.element),
    );
    return names.length;
  }
}

/** @returns {View} */
export function media() {
  const [runs, search, list] = [picker(), parts.search("Search media", "find"), new MediaList()];
  const empty = h("p", { class: "empty" });
  const budget = report && h("span", { class: "muted" }, report.media_note);
  const controls = h("div", { class: "controls" }, search.element, budget);
  return {
    element: h(
      "div",
      { class: "curves" },
      runs.element,
      h("div", {}, controls, empty, list.element),
    ),
    update(table) {
      const [looks, rows] = [selection.looks(table), selection.rows(table)];
      runs.update(table, looks);
      search.update();
      const nothing = rows.some((row) => row.media.length)
        ? "No name matches the search."
        : "Select runs that have histograms, images, text or tables.";
      fill(empty, !list.show(table.media, rows, looks) && nothing);
    },
  };
}
