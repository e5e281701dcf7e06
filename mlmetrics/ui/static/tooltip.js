// The values of a chart's curves at one place on its x axis.

import { fill, h } from "./dom.js";
import { duration, number, reading, shortened } from "./format.js";
import { swatch } from "./parts.js";

const MOST_ROWS = 12;
// A point that is so many pixels from its neighbours is a spike.
const SPIKE = 12;
const ALERT_REACH = 8;

/**
 * @typedef {object} Place
 * @property {string} axis
 * @property {boolean} smoothed
 * @property {number} x
 * @property {number} reach How far along x a spike is picked up from.
 * @property {number | null} top The pointer's pixel, unless the keyboard is used.
 * @property {(x: number) => number} pixel
 * @property {(y: number | null) => number} level The pixel of a value.
 */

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

/**
 * The point within reach that stands out most, if one does. Many points share a pixel, so nobody
 * could aim at it.
 * @param {Line} line
 * @param {Place} place
 */
function spike(line, { x, reach, level }) {
  const near = [...line.x.keys()].filter((i) => Math.abs(line.x[i] - x) <= reach);
  let found = null;
  for (const { y } of near.length < 3 ? [] : [line, ...(line.band ?? [])]) {
    const levels = near.map((i) => level(y[i]));
    const usual = levels.toSorted((a, b) => a - b)[Math.floor(near.length / 2)];
    for (const [at, own] of levels.entries()) {
      const size = Math.abs(own - usual);
      if (size > (found?.size ?? SPIKE)) found = { index: near[at], size, usual };
    }
  }
  return found;
}

/**
 * @param {Points} points
 * @param {number} index
 */
function valueAt({ y, exact }, index) {
  return exact[index] ?? y[index];
}

export class Tooltip {
  rule = h("div", { class: "rule", hidden: true });
  element = h("div", { class: "tooltip", role: "status", hidden: true });

  /**
   * @param {Drawn[]} drawn
   * @param {Place} place
   */
  show(drawn, place) {
    const { axis, smoothed, x, top, pixel, level } = place;
    const spikes = drawn.map(({ line }) => spike(line, place));
    const sizes = spikes.map((each) => each?.size ?? 0);
    const tallest = sizes.indexOf(Math.max(...sizes));
    const xs = drawn.map(({ line }) => line.x[nearest(line.x, x)]);
    const at = drawn[tallest].line.x[spikes[tallest]?.index ?? -1] ?? xs[nearest(xs, x)];
    const found = drawn.map((each, i) => {
      const index = spikes[i]?.index ?? nearest(each.line.x, at);
      const own = level(each.line.y[index]);
      // The pointer is on a spike anywhere along its height.
      const ends = [own, spikes[i]?.usual ?? own].map((end) => end - (top ?? 0));
      const above = Math.max(Math.min(...ends), -Math.max(...ends), 0);
      const distance = Math.hypot(above, pixel(each.line.x[index]) - pixel(x));
      return { ...each, index, own, distance: top === null ? i : distance };
    });
    const shown = found.sort((a, b) => a.distance - b.distance).slice(0, MOST_ROWS);
    const text = axis === "time" ? duration : number;
    const rows = shown
      .toSorted((a, b) => a.own - b.own)
      .map((each) => {
        const { line, look, metric, index } = each;
        const edges = line.y[index] === null ? null : line.band;
        const band = edges?.map((e) => reading(metric, valueAt(e, index))).join(" to ");
        const runs = line.n > 1 && `mean of ${line.n}`;
        const elsewhere = text(line.x[index]) !== text(at) && `at ${text(line.x[index])}`;
        const about = [runs, band && `band ${band}`, elsewhere].filter(Boolean).join(", ");
        return h(
          "tr",
          { class: top !== null && found.length > 1 && each === shown[0] && "nearest" },
          h("td", {}, swatch(look), shortened(look.label, 56)),
          h("td", { class: "number" }, reading(metric, valueAt(line, index))),
          h("td", { class: "muted" }, about),
        );
      });
    const alerts = drawn
      .flatMap(({ line }) => line.alerts)
      .filter(([where]) => Math.abs(pixel(where) - pixel(x)) <= ALERT_REACH);
    const messages = [...new Set(alerts.map(([, message]) => message))].slice(0, 3);
    fill(
      this.element,
      h("strong", {}, `${axis} ${text(at)}${smoothed ? ", smoothed" : ""}`),
      h("table", {}, h("tbody", {}, rows)),
      found.length > MOST_ROWS && h("span", { class: "muted" }, `${found.length - MOST_ROWS} more`),
      messages.map((message) => h("p", { class: "alert" }, message)),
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
