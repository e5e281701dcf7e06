// How the curves of a view are drawn: which metrics, the x axis, smoothing and the scale.

import { fill, h } from "./dom.js";
import { matcher } from "./format.js";
import * as parts from "./parts.js";
import { report } from "./source.js";
import * as state from "./state.js";

const WEIGHTS = report?.weights ?? [0, 0.3, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999];

/**
 * Less the batch records whose curve, in each of these runs, is drawn as that of the epochs.
 * @param {string[]} metrics
 * @param {Row[]} rows
 */
function withoutRepeats(metrics, rows) {
  const [first, ...others] = rows.filter((row) => row.step !== null);
  const repeats = (first?.repeats ?? []).filter(
    (name) =>
      metrics.includes(name.replace("batch_", "")) &&
      others.every((row) => row.repeats.includes(name)),
  );
  return metrics.filter((name) => !repeats.includes(name));
}

/**
 * @param {string[]} metrics
 * @param {Panel[]} shared
 * @returns {Panel[]}
 */
function panels(metrics, shared) {
  const holding = new Map(shared.flatMap((each) => each.map(([, name]) => [name, each])));
  return [...new Set(metrics.map((name) => holding.get(name) ?? alone(name)))];
}

/**
 * @param {string} metric
 * @returns {Panel}
 */
export function alone(metric) {
  return [["", metric]];
}

export class Controls {
  #search = parts.search("Search metrics", "find");
  #weight = h("output");
  /** @type {HTMLInputElement} */
  #slider = h("input", {
    type: "range",
    "aria-label": "Smoothing",
    max: WEIGHTS.length - 1,
    ...state.control("smooth", () => String(WEIGHTS[this.#slider.valueAsNumber] || "")),
  });
  #menus = h("span", { class: "contents" });
  element = h(
    "div",
    { class: "controls" },
    this.#search.element,
    h("label", { class: "field" }, h("span", {}, "Smoothing"), this.#slider, this.#weight),
    this.#menus,
  );

  /**
   * @param {Table} table
   * @param {string[]} metrics
   * @param {Row[]} rows The runs that are drawn.
   * @param {import("./dom.js").Child[]} more Further controls.
   * @returns The metrics that the search finds, the charts that they make, and how to draw them.
   */
  update({ overlays }, metrics, rows, ...more) {
    const weight = Number(state.get("smooth"));
    this.#search.update();
    this.#slider.value = String(WEIGHTS.findLastIndex((each) => each <= weight));
    this.#slider.setAttribute("aria-valuetext", String(weight));
    fill(this.#weight, weight || "off");
    const others = (report?.axes ?? metrics).filter((name) => !["step", "time"].includes(name));
    const logged = new Set(metrics);
    const shared = overlays
      .map((each) => Object.entries(each).filter(([, name]) => logged.has(name)))
      .filter((each) => each.length > 1);
    fill(
      this.#menus,
      parts.menu("X axis", "x", [["", "step"], ["time", "training time"], ...others], { zoom: "" }),
      parts.toggle("Log scale", "log", { zoom: "" }),
      !report && parts.toggle("Cut spikes", "clip"),
      shared.length > 0 && parts.toggle("Train with val", "overlay", { zoom: "" }),
      more,
    );
    const found = metrics.filter(matcher(state.get("find")));
    return {
      metrics: found,
      panels: panels(withoutRepeats(found, rows), state.get("overlay") ? shared : []),
      query: state.pick("x", "smooth", ...(state.get("clip") ? ["clip", "log"] : [])),
      log: Boolean(state.get("log")),
    };
  }
}
