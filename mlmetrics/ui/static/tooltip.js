// The values of a chart's curves at one place on its x axis.

import { fill, h } from "./dom.js";
import { duration, number, reading } from "./format.js";
import { swatch } from "./parts.js";

const MOST_ROWS = 12;

/**
 * @param {number[]} xs
 * @param {number} x
 */
function nearest(xs, x) {
  let best = 0;
  // Of two points at one step, the later counts.
  for (let i = 1; i < xs.length; i++) if (Math.abs(xs[i] - x) <= Math.abs(xs[best] - x)) best = i;
  return best;
}

export class Tooltip {
  rule = h("div", { class: "rule", hidden: true });
  element = h("div", { class: "tooltip", role: "status", hidden: true });

  /**
   * @param {[Line, Look][]} drawn
   * @param {{metric: string, axis: string, smoothed: boolean, x: number,
   *   pixel: (x: number) => number}} place
   */
  show(drawn, { metric, axis, smoothed, x, pixel }) {
    const found = drawn.map(([line, look]) => ({ line, look, index: nearest(line.x, x) }));
    const xs = found.map(({ line, index }) => line.x[index]);
    const at = xs[nearest(xs, x)];
    const text = axis === "time" ? duration : number;
    const height = (/** @type {typeof found[0]} */ each) => each.line.y[each.index] ?? -1e308;
    found.sort((a, b) => height(b) - height(a));
    const rows = found.slice(0, MOST_ROWS).map(({ line, look, index }) => {
      const runs = line.n > 1 ? `mean of ${line.n}` : "";
      const elsewhere = text(line.x[index]) === text(at) ? "" : `at ${text(line.x[index])}`;
      return h(
        "tr",
        {},
        h("td", {}, swatch(look), look.label),
        h("td", { class: "number" }, reading(metric, line.y[index] ?? "NaN")),
        h("td", { class: "muted" }, [runs, elsewhere].filter(Boolean).join(" ")),
      );
    });
    fill(
      this.element,
      h("strong", {}, `${axis} ${text(at)}${smoothed ? ", smoothed" : ""}`),
      h("table", {}, h("tbody", {}, rows)),
      found.length > MOST_ROWS && h("span", { class: "muted" }, `${found.length - MOST_ROWS} more`),
    );
    this.element.hidden = false;
    const box = this.rule.parentElement?.getBoundingClientRect() ?? new DOMRect();
    this.rule.hidden = pixel(at) < 0 || pixel(at) > box.width;
    this.rule.style.left = `${pixel(at)}px`;
    const { offsetWidth: wide, offsetHeight: high } = this.element;
    const cursor = box.left + pixel(x);
    const left = cursor + 24 + wide < innerWidth ? cursor + 16 : cursor - 16 - wide;
    this.element.style.left = `${Math.max(left, 4)}px`;
    this.element.style.top = `${Math.max(Math.min(box.top, innerHeight - high - 4), 4)}px`;
  }

  hide() {
    this.element.hidden = true;
    this.rule.hidden = true;
  }
}
