// Parallel coordinates: a line for each run through its params and its objective.

import { fill, h, svg } from "./dom.js";
import { byValue, count, isNumeric, number } from "./format.js";
import * as selection from "./selection.js";
import * as state from "./state.js";

const MOST_RUNS = 1000;
const MOST_PARAMS = 12;
const [TOP, BOTTOM, HEIGHT, SIDE] = [46, 336, 362, 76];

/**
 * The least and the greatest value that pass. Null, for a run without one, is below all others.
 * @typedef {[Value, Value]} Brush
 */

/**
 * @typedef {object} Axis
 * @property {string} name
 * @property {Value[]} values Each run's.
 * @property {number[]} shares Each run's height, from 0 to 1.
 * @property {[number, string][]} ticks
 * @property {(low: number, high: number) => Brush | null} brush The values between two heights.
 * @property {(brush: Brush) => Range2 | null} extent The heights of those values.
 * @property {boolean} [isLog]
 */

/**
 * @param {Value} value
 * @param {Brush} brush
 */
function isWithin(value, [low, high]) {
  if (value === null) return low === null;
  return high !== null && byValue(value, high) <= 0 && (low === null || byValue(low, value) <= 0);
}

/**
 * In the URL a brush is JSON: the axis's name, and two values.
 * @returns {Map<string, Brush>}
 */
function storedBrushes() {
  try {
    const stored = state.all("brush").map((text) => JSON.parse(text));
    return new Map(stored.map(([name, low = null, high = null]) => [name, [low, high]]));
  } catch {
    return new Map();
  }
}

/**
 * To two digits of `size`.
 * @param {number} value
 * @param {number} size
 */
function rounded(value, size) {
  const unit = 10 ** (Math.floor(Math.log10(size)) - 1);
  return Math.round(value / unit) * unit;
}

/**
 * An axis of numbers, on a log scale if most are far below the greatest. Nulls are at the bottom.
 * @param {string} name
 * @param {(number | null)[]} values
 * @param {string} absent
 * @returns {Axis}
 */
function scale(name, values, absent) {
  const known = values.flatMap((value) => value ?? []);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const median = known.toSorted((a, b) => a - b)[Math.floor(known.length / 2)];
  const isLog = low > 0 && high / low >= 20 && median < low + (high - low) / 4;
  const [to, from] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const floor = known.length < values.length ? 0.1 : 0;
  const share = (/** @type {number} */ value) =>
    floor + (1 - floor) * (low < high ? (to(value) - to(low)) / (to(high) - to(low)) : 0.5);
  const ticks = (low < high ? [0, 0.25, 0.5, 0.75, 1] : known.slice(0, 1).map(() => 0))
    .map((part) => from(to(low) + part * (to(high) - to(low))))
    .map((value, index) => (index % 4 ? rounded(value, isLog ? value : high - low) : value))
    .map(
      (value) =>
        /** @type {[number, string]} */ ([
          share(value),
          number(value)
            .replace(/(\.\d*?)0+$/, "$1")
            .replace(/\.$/, ""),
        ]),
    );
  if (floor) ticks.push([0, absent]);
  const shares = values.map((value) => (value === null ? 0 : share(value)));
  // An end that was dragged past the axis is that of the axis, so that rounding loses no run.
  const valueAt = (/** @type {number} */ at) => {
    const part = (at - floor) / (1 - floor);
    if (floor && part < 0) return null;
    if (part <= 0 || part >= 1) return part <= 0 ? low : high;
    return +from(to(low) + part * (to(high) - to(low))).toPrecision(8);
  };
  const heightOf = (/** @type {Value} */ value) =>
    value === null ? 0 : share(Math.min(Math.max(Number(value), low), high));
  return {
    ...{ name, values, isLog, shares, ticks },
    brush: (start, stop) => [valueAt(start), valueAt(stop)],
    extent: ([start, stop]) => [heightOf(start), heightOf(stop)],
  };
}

/**
 * @param {string} name
 * @param {(string | null)[]} values
 * @returns {Axis}
 */
function paramAxis(name, values) {
  const known = [...new Set(values.flatMap((value) => value ?? []))].sort(byValue);
  if (known.length > 8 && known.every(isNumeric)) {
    return scale(
      name,
      values.map((value) => (value === null ? null : Number(value))),
      "none",
    );
  }
  const levels = values.includes(null) ? [null, ...known] : known;
  const share = (/** @type {string | null} */ value) =>
    levels.length > 1 ? levels.indexOf(value) / (levels.length - 1) : 0.5;
  const labelled = levels.filter((_, index) => index % Math.ceil(levels.length / 16) === 0);
  /** @type {(some: (string | null)[]) => [string | null, string | null] | null} */
  const ends = (some) => (some.length ? [some[0], some[some.length - 1]] : null);
  return {
    ...{ name, values, shares: values.map(share) },
    ticks: labelled.map((value) => [share(value), value ?? "none"]),
    brush: (low, high) => ends(levels.filter((v) => low <= share(v) && share(v) <= high)),
    extent: (brush) => {
      const held = ends(levels.filter((value) => isWithin(value, brush)));
      return held && [share(held[0]), share(held[1])];
    },
  };
}

/**
 * @param {string} text
 * @param {number} most
 */
function shortened(text, most) {
  return text.length > most ? `…${text.slice(1 - most)}` : text;
}

/** @param {number} share */
const height = (share) => BOTTOM - share * (BOTTOM - TOP);

export class Parallel {
  #plot = h("div", { class: "scroll" });
  #caption = h("p", { class: "muted" });
  element = h("div", { class: "parallel" }, this.#plot, this.#caption);
  /** The ranges that the user has dragged along axes, by name. @type {Map<string, Brush>} */
  #brushes = new Map();
  /** @type {Axis[]} */
  #axes = [];
  /** @type {{name: string, from: number, to: number} | null} */
  #dragged = null;
  #redraw = () => {};

  constructor() {
    new ResizeObserver(() => requestAnimationFrame(() => this.#redraw())).observe(this.#plot);
    const share = (/** @type {PointerEvent} */ event) =>
      (BOTTOM - (event.clientY - this.#plot.getBoundingClientRect().top)) / (BOTTOM - TOP);
    this.#plot.addEventListener("pointerdown", (event) => {
      const name = event.target instanceof Element && event.target.getAttribute("data-axis");
      if (!name) return;
      this.#plot.setPointerCapture(event.pointerId);
      this.#dragged = { name, from: share(event), to: share(event) };
      this.#brushes.delete(name);
      this.#redraw();
    });
    this.#plot.addEventListener("pointermove", (event) => {
      if (!this.#dragged || Math.abs(this.#dragged.from - share(event)) < 0.01) return;
      this.#dragged.to = share(event);
      const { name, from, to } = this.#dragged;
      const axis = this.#axes.find((each) => each.name === name);
      const brush = axis?.brush(Math.min(from, to), Math.max(from, to));
      if (brush) this.#brushes.set(name, brush);
      else this.#brushes.delete(name);
      this.#redraw();
    });
    this.#plot.addEventListener("lostpointercapture", () => {
      this.#dragged = null;
      const texts = [...this.#brushes].map(([name, ends]) => JSON.stringify([name, ...ends]));
      state.set({ brush: texts });
      this.#redraw();
    });
  }

  /**
   * @param {Table} table
   * @param {string} metric
   * @param {string[]} params
   */
  show(table, metric, params) {
    this.#redraw = () => this.show(table, metric, params);
    if (!this.#dragged) this.#brushes = storedBrushes();
    const ended = table.rows.filter((row) => !row.live);
    const rows = ended.filter((_, index) => index % Math.ceil(ended.length / MOST_RUNS) === 0);
    const scores = rows.map((row) => (row.eligible ? row.score : null));
    const axes = params.slice(0, MOST_PARAMS).map((name) => {
      const column = table.params.indexOf(name);
      return paramAxis(
        name,
        rows.map((row) => row.params[column]),
      );
    });
    axes.push(scale(metric, scores, "no result"));
    this.#axes = axes;
    const width = Math.max(this.#plot.clientWidth, 110 * axes.length);
    const gap = (width - 2 * SIDE) / Math.max(axes.length - 1, 1);
    const passes = (/** @type {number} */ index) =>
      axes.every(({ name, values }) => {
        const brush = this.#brushes.get(name);
        return !brush || isWithin(values[index], brush);
      });
    const scored = rows.filter((_, index) => scores[index] !== null);
    const lines = rows.map((row, index) => {
      const points = axes.map((axis, at) => `${SIDE + at * gap},${height(axis.shares[index])}`);
      const rank = scored.indexOf(row) / Math.max(scored.length - 1, 1);
      const kind = `${passes(index) ? "" : "out"} ${rank < 0 ? "none" : ""}`;
      const stroke = rank >= 0 && selection.ramp(1 - rank);
      return svg(
        "a",
        { ...state.link("run", { id: row.key }), tabindex: -1, class: kind },
        svg("title", {}, `${row.label}: ${number(scores[index])}\n${row.configuration}`),
        svg("polyline", { points: points.join(" "), stroke }),
      );
    });
    const label = `Parallel coordinates of ${axes.map((axis) => axis.name).join(", ")}`;
    fill(
      this.#plot,
      svg(
        "svg",
        { width, height: HEIGHT, role: "group", "aria-label": label },
        svg("g", { class: "lines", "aria-hidden": "true" }, lines.reverse()),
        axes.map((axis, index) => this.#axis(axis, SIDE + index * gap, gap, axis === axes.at(-1))),
      ),
    );
    const kept = rows.filter((_, index) => passes(index)).map((row) => row.key);
    const curves = state.link("curves", selection.only(kept));
    const ranges = axes.flatMap(({ name }) => {
      const texts = this.#brushes
        .get(name)
        ?.map((end) => (typeof end === "number" ? number(end) : (end ?? "none")));
      return texts ? `${name} ${[...new Set(texts)].join(" to ")}` : [];
    });
    fill(
      this.#caption,
      scored.length < rows.length
        ? "Yellow is best, and dashed has no result. "
        : "Yellow is best. ",
      "Drag along an axis to narrow the runs, and click it to undo that. ",
      rows.length < ended.length && `These are ${rows.length} of ${count(ended.length, "run")}. `,
      params.length > MOST_PARAMS && `Only ${MOST_PARAMS} of ${params.length} params are drawn. `,
      ranges.length > 0 && `Narrowed to ${ranges.join(", ")}. `,
      kept.length < rows.length &&
        kept.length > 0 &&
        h("a", curves, `Show the curves of ${count(kept.length, "run")}`),
    );
  }

  /**
   * @param {Axis} axis
   * @param {number} x
   * @param {number} gap
   * @param {boolean} isLast
   */
  #axis({ name, isLog, ticks, extent }, x, gap, isLast) {
    const [dragged, held] = [this.#dragged, this.#brushes.get(name)];
    const shares = dragged?.name === name ? [dragged.from, dragged.to] : held && extent(held);
    const brush = shares?.map(height).sort((a, b) => b - a);
    const most = Math.floor(Math.min(gap, 2 * SIDE) / 7.5);
    const cut = name.length > most ? name.lastIndexOf(".") + 1 : 0;
    return svg(
      "g",
      { class: isLast ? "axis last" : "axis", transform: `translate(${x})` },
      svg("line", { y1: TOP, y2: BOTTOM }),
      brush &&
        svg("rect", {
          class: "brush",
          x: -7,
          width: 14,
          y: brush[1] - 4,
          height: brush[0] - brush[1] + 8,
        }),
      svg("text", { class: "prefix", y: 10 }, shortened(name.slice(0, cut), most)),
      isLog && svg("text", { class: "prefix", y: BOTTOM + 20 }, "log scale"),
      svg(
        "text",
        { class: "name", y: 25 },
        shortened(name.slice(cut), most),
        svg("title", {}, name),
      ),
      ticks.map(([at, text]) =>
        svg("text", { x: isLast ? 9 : -9, y: height(at) + 4 }, shortened(text, 10)),
      ),
      svg("rect", { "data-axis": name, x: -14, width: 28, y: TOP - 14, height: BOTTOM - TOP + 28 }),
    );
  }
}
