// The charts of many metrics, in sections by prefix. A closed section holds no charts.

import { Chart, isNamed, titleOf } from "./chart.js";
import { fill, h, place } from "./dom.js";
import { sentence } from "./format.js";
import { Pager } from "./parts.js";
import * as state from "./state.js";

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
   * @param {Panel[]} panels
   * @param {Wanted} wanted
   */
  show(panels, wanted) {
    const shown = panels.map((panel) => {
      const kept = this.#charts.get(titleOf(panel));
      return kept && charts.has(kept) ? kept : new Chart(panel, this.onNoHistory);
    });
    this.#charts = new Map(shown.map((chart) => [chart.title, chart]));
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

/** Says once, for all the charts of a view, that the source keeps no history. */
export function historyNotice() {
  const element = h("p", { class: "notice", role: "status" });
  /** @param {string} reason */
  const show = (reason) => fill(element, reason && `Only the latest values. ${sentence(reason)}`);
  return { element, show };
}

class Section {
  #count = h("span", { class: "muted" });
  #isUsuallyOpen = true;

  /**
   * @param {string} title
   * @param {(reason: string) => void} onNoHistory
   */
  constructor(title, onNoHistory) {
    this.title = title;
    this.charts = new Charts(onNoHistory);
    this.pager = new Pager(24, "metric", `${title}/`);
    // In the URL, `toggled` has the sections that are not as they usually are.
    const onclick = (/** @type {Event} */ event) => {
      event.preventDefault();
      const isUnusual = this.element.open === this.#isUsuallyOpen;
      state.set(state.including("toggled", title, isUnusual), { replace: true });
    };
    const summary = h("summary", { onclick }, h("h2", {}, title), this.#count);
    const children = [summary, this.charts.element, this.pager.element];
    this.element = h("details", { class: "section" }, children);
  }

  /**
   * @param {Panel[]} panels
   * @param {Wanted} wanted
   * @param {boolean} isEarly
   */
  show(panels, wanted, isEarly) {
    this.#isUsuallyOpen = isEarly || panels.some(isNamed);
    this.element.open = this.#isUsuallyOpen !== state.all("toggled").includes(this.title);
    fill(this.#count, panels.length.toLocaleString("en"));
    this.charts.show(this.pager.page(this.element.open ? panels : [], isNamed), wanted);
  }
}

export class Grid {
  /** @type {Map<string, Section>} */
  #sections = new Map();
  #list = h("div");
  #pager = new Pager(30, "section");
  #notice = historyNotice();
  element = h("div", {}, this.#notice.element, this.#list, this.#pager.element);

  /**
   * @param {Panel[]} panels
   * @param {Wanted} wanted
   */
  show(panels, wanted) {
    /** @type {Map<string, Panel[]>} */
    const groups = new Map();
    for (const panel of panels) {
      const [[, metric], ...others] = panel;
      const prefix = metric.slice(0, Math.max(metric.indexOf("/"), 0));
      const title = others.length ? "Train with val" : prefix || "Metrics";
      if (!groups.get(title)?.push(panel)) groups.set(title, [panel]);
    }
    const shown = this.#pager
      .page([...groups.keys()], (title) => Boolean(groups.get(title)?.some(isNamed)))
      .map((title) => this.#sections.get(title) ?? new Section(title, this.#notice.show));
    this.#sections = new Map(shown.map((section) => [section.title, section]));
    place(
      this.#list,
      shown.map((section) => section.element),
    );
    shown.forEach((section, index) => {
      section.show(groups.get(section.title) ?? [], wanted, index < OPEN_SECTIONS);
    });
  }
}
