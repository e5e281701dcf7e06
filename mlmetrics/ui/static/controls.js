// How the curves of a view are drawn: which metrics, the x axis, smoothing and the scale.

import { fill, h } from "./dom.js";
import { matcher } from "./format.js";
import * as parts from "./parts.js";
import { report } from "./source.js";
import * as state from "./state.js";

const WEIGHTS = report?.weights ?? [0, 0.3, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999];

export class Controls {
  #search = parts.search("Search metrics", "find");
  #weight = h("output");
  #slider = h("input", {
    type: "range",
    "aria-label": "Smoothing",
    max: WEIGHTS.length - 1,
    oninput: () => {
      const weight = WEIGHTS[this.#slider.valueAsNumber];
      state.set({ smooth: weight ? String(weight) : "" }, { replace: true });
    },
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
   * @param {string[]} metrics
   * @param {import("./dom.js").Child[]} more Further controls.
   * @returns The metrics that the search finds, and how to draw them.
   */
  update(metrics, ...more) {
    const weight = Number(state.get("smooth"));
    this.#search.update();
    this.#slider.value = String(WEIGHTS.findLastIndex((each) => each <= weight));
    this.#slider.setAttribute("aria-valuetext", String(weight));
    fill(this.#weight, weight || "off");
    const others = (report?.axes ?? metrics).filter((name) => !["step", "time"].includes(name));
    fill(
      this.#menus,
      parts.menu("X axis", "x", [["", "step"], ["time", "training time"], ...others], { zoom: "" }),
      parts.toggle("Log scale", "log", { zoom: "" }),
      !report && parts.toggle("Cut spikes", "clip"),
      more,
    );
    return {
      metrics: metrics.filter(matcher(state.get("find"))),
      query: state.pick("x", "smooth", ...(state.get("clip") ? ["clip", "log"] : [])),
      log: Boolean(state.get("log")),
    };
  }
}
