// A histogram over time, as a heat map: a column for each step, darker where more values are.

import { fill, h } from "./dom.js";
import { number } from "./format.js";

const WIDTH = 720;

/**
 * A few round numbers from `low` to `high`.
 * @param {number} low
 * @param {number} high
 */
function ticks(low, high) {
  const rough = high / 5 - low / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  const all = Array.from({ length: 6 }, (_, index) => (first + index) * gap);
  return rough > 0 ? all.filter((tick) => tick <= high) : [low];
}

/** @param {number} value */
function label(value) {
  const size = Math.abs(value);
  const isPlain = size === 0 || (size >= 1e-3 && size < 1000);
  return isPlain ? String(Number(value.toPrecision(10))) : number(value);
}

/**
 * Where each step's column begins and ends, from 0 to 1. It reaches halfway to its neighbours.
 * @param {number[]} steps
 */
function columnsOf(steps) {
  const last = steps.length - 1;
  const start = steps[0] - (last ? steps[1] - steps[0] : 1) / 2;
  const end = steps[last] + (last ? steps[last] - steps[last - 1] : 1) / 2;
  const at = (/** @type {number} */ step) => (step - start) / (end - start);
  return { at, bounds: [0, ...steps.slice(1).map((step, i) => at((step + steps[i]) / 2)), 1] };
}

/**
 * @param {MediaSeries} series
 * @param {HeatMap} map
 * @param {string} colour
 */
export function heatMap({ steps, total }, { low, high, columns, about, nonfinite }, colour) {
  if (!steps.length) return h("p", { class: "muted" }, "None of its histograms can be read.");
  const height = Math.max(1, ...columns.map((column) => column.length));
  const canvas = h("canvas", { width: WIDTH, height, role: "img", "aria-label": about.at(-1) });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const { at, bounds } = columnsOf(steps);
  pen.fillStyle = colour;
  columns.forEach((column, index) => {
    const [left, right] = [index, index + 1].map((i) => Math.round(bounds[i] * WIDTH));
    column.forEach((share, row) => {
      // A power below one keeps the tails visible.
      pen.globalAlpha = (share / 100) ** 0.6;
      pen.fillRect(left, height - 1 - row, Math.max(right - left, 1), 1);
    });
  });
  const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(2)}%`;
  const values = ticks(low, high).map((tick) => {
    const bottom = percent((tick / 2 - low / 2) / (high / 2 - low / 2) || 0);
    return h("span", { class: "y", style: `bottom:${bottom}` }, label(tick));
  });
  const times = ticks(steps[0], steps[steps.length - 1])
    .filter(Number.isInteger)
    .map((tick) => h("span", { class: "x", style: `left:${percent(at(tick))}` }, number(tick)));
  const marks = steps.flatMap((step, index) => {
    const attributes = { class: "nonfinite", style: `left:${percent(at(step))}` };
    return nonfinite[index]
      ? [h("span", { ...attributes, title: "Not all values are finite" })]
      : [];
  });
  const reading = h("p", { class: "muted reading" });
  const read = (index = steps.length - 1) =>
    fill(reading, `Step ${number(steps[index])}: ${about[index]}`);
  const onpointermove = (/** @type {PointerEvent} */ event) => {
    const box = canvas.getBoundingClientRect();
    const share = (event.clientX - box.left) / box.width;
    read(
      Math.max(
        bounds.slice(0, -1).findLastIndex((bound) => bound <= share),
        0,
      ),
    );
  };
  read();
  const listeners = { onpointermove, onpointerleave: () => read() };
  const some = total > steps.length && `${steps.length} of ${number(total)} steps are drawn.`;
  return h(
    "div",
    { class: "heat" },
    h("div", { class: "axes", ...listeners }, canvas, values, times, marks),
    reading,
    some && h("p", { class: "muted" }, some),
  );
}
