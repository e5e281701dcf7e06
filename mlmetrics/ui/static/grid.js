// The charts of many metrics, in sections by prefix. A closed section holds no charts.

import { Chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { Pager } from "./parts.js";

/** @typedef {import("./chart.js").Wanted} Wanted */

const OPEN_SECTIONS = 8;

/** @type {Set<Chart>} */
const charts = new Set();

/** Frees the charts that have left the page. */
export function closeUnusedCharts() {
  for (const chart of charts) {
    if (!chart.element.isConnected && charts.delete(chart)) chart.close();
  }
}

/** The charts of some metrics, side by side. */
export class Charts {
  /** @type {Map<string, Chart>} */
  #charts = new Map();
  element = h("div", { class: "charts" });

  /** @param {(reason: string) => void} onNoHistory */
  constructor(onNoHistory) {
    this.onNoHistory = onNoHistory;
  }

  /**
   * @param {string[]} metrics
   * @param {Wanted} wanted
   */
  show(metrics, wanted) {
    const shown = metrics.map((metric) => {
      const kept = this.#charts.get(metric);
      return kept && charts.has(kept) ? kept : new Chart(metric, this.onNoHistory);
    });
    this.#charts = new Map(shown.map((chart) => [chart.metric, chart]));
    place(
      this.element,
      shown.map((chart) => chart.element),
    );
    for (const chart of shown) {
      charts.add(chart);
      chart.update(wanted);
    }
  }
}

/**
 * As `fill`, for elements that have a state of their own and so must be these very ones.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} elements
 */
function place(parent, elements) {
  for (const child of [...parent.children]) {
    if (!elements.some((element) => element === child)) child.remove();
  }
  elements.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index]);
  });
}

/** Says once, for all the charts of a view, that the source keeps no history. */
export function historyNotice() {
  const element = h("p", { class: "notice", role: "status" });
  /** @param {string} reason */
  const show = (reason) => fill(element, reason && `Only the latest values. ${sentence(reason)}`);
  return { element, show };
}

class Section {
  #count = h("span", { class: "muted" });

  /**
   * @param {string} title
   * @param {boolean} open
   * @param {() => void} redraw
   * @param {(reason: string) => void} onNoHistory
   */
  constructor(title, open, redraw, onNoHistory) {
    this.charts = new Charts(onNoHistory);
    this.pager = new Pager(24, "metric", redraw);
    const summary = h("summary", {}, h("h2", {}, title), this.#count);
    const attributes = { class: "section", open, ontoggle: redraw };
    this.element = h("details", attributes, summary, this.charts.element, this.pager.element);
  }

  /**
   * @param {string[]} metrics
   * @param {Wanted} wanted
   */
  show(metrics, wanted) {
    fill(this.#count, metrics.length.toLocaleString("en"));
    this.charts.show(this.pager.page(this.element.open ? metrics : []), wanted);
  }
}

export class Grid {
  /** @type {Map<string, Section>} */
  #sections = new Map();
  #redraw = () => {};
  #list = h("div");
  #pager = new Pager(30, "section", () => this.#redraw());
  #notice = historyNotice();
  element = h("div", {}, this.#notice.element, this.#list, this.#pager.element);

  /**
   * @param {string[]} metrics
   * @param {Wanted} wanted
   */
  show(metrics, wanted) {
    this.#redraw = () => this.show(metrics, wanted);
    /** @type {Map<string, string[]>} */
    const groups = new Map();
    for (const metric of metrics) {
      const prefix = metric.slice(0, Math.max(metric.indexOf("/"), 0));
      if (!groups.get(prefix)?.push(metric)) groups.set(prefix, [metric]);
    }
    const shown = this.#pager.page([...groups.keys()]).map((prefix, index) => {
      const [title, redraw] = [prefix || "Metrics", () => this.#redraw()];
      const section =
        this.#sections.get(prefix) ??
        new Section(title, index < OPEN_SECTIONS, redraw, this.#notice.show);
      return /** @type {const} */ ([prefix, section]);
    });
    this.#sections = new Map(shown);
    place(
      this.#list,
      shown.map(([, section]) => section.element),
    );
    for (const [prefix, section] of shown) section.show(groups.get(prefix) ?? [], wanted);
  }
}
