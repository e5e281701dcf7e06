// A table that holds only the rows in view, so that 10,000 runs cost no more than 40.

import { fill, h } from "./dom.js";

// As in the style sheet.
const ROW_HEIGHT = 34;
const SPARE_ROWS = 12;

/** @template T */
export class VirtualTable {
  head = h("thead");
  #body = h("tbody");
  /** @type {T[]} */
  #items = [];
  /** @type {(item: T) => HTMLElement[]} */
  #cells = () => [];

  /** @param {string} label */
  constructor(label) {
    this.table = h("table", { "aria-label": label }, this.head, this.#body);
    this.element = h("div", { class: "virtual", onscroll: () => this.#draw() }, this.table);
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw())).observe(this.element);
  }

  /**
   * @param {T[]} items
   * @param {(item: T) => HTMLElement[]} cells
   */
  show(items, cells) {
    this.#items = items;
    this.#cells = cells;
    this.table.setAttribute("aria-rowcount", String(items.length + this.head.rows.length));
    this.#draw();
  }

  #draw() {
    const total = this.#items.length;
    const visible = Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const top = Math.floor(this.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS;
    const first = Math.max(0, Math.min(top, total - visible));
    const shown = this.#items.slice(first, first + visible);
    const spacer = (/** @type {number} */ rows) =>
      h("tr", { class: "spacer", "aria-hidden": "true", style: `height:${rows * ROW_HEIGHT}px` });
    const offset = first + this.head.rows.length + 1;
    fill(
      this.#body,
      spacer(first),
      shown.map((item, index) => h("tr", { "aria-rowindex": offset + index }, this.#cells(item))),
      spacer(total - first - shown.length),
    );
  }
}
