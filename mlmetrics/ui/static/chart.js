// One metric's chart. It asks for its curves and draws them only in or near the window.

import { fill, h } from "./dom.js";
import { count, sentence } from "./format.js";
import { plotly, Question } from "./source.js";
import * as state from "./state.js";
import { Tooltip } from "./tooltip.js";
import { CONFIG, layout, MARGIN, traces } from "./traces.js";

/**
 * @typedef {object} Wanted What every chart of a view shows.
 * @property {Map<string, Look>} looks The runs.
 * @property {string} version
 * @property {Query} [query] The x axis, the smoothing and the band.
 * @property {boolean} [log]
 */

const KEYS = "Arrow keys show values, plus and minus zoom, and Escape resets.";

let lastTurn = Promise.resolve();

/** New charts are drawn one at a time, so that the first shows at once and the page responds. */
function nextTurn() {
  lastTurn = lastTurn.then(() => new Promise((resolve) => setTimeout(resolve)));
  return lastTurn;
}

export class Chart {
  /** @type {Wanted | null} */
  #wanted = null;
  #visible = false;
  #drawn = "";
  /** @type {[Line, Look][]} */
  #lines = [];
  /** @type {Curves | null} */
  #curves = null;
  // Where the keyboard's cursor is, as a share of the width.
  #cursor = 0.5;
  #tooltip = new Tooltip();
  #plot = /** @type {PlotElement} */ (/** @type {HTMLElement} */ (h("div", { class: "plot" })));
  #message = h("p", { class: "message" });
  #tools = h("span", { class: "tools" });
  #footer = h("div", { class: "footer" });

  /**
   * @param {string} metric
   * @param {(reason: string) => void} onNoHistory
   */
  constructor(metric, onNoHistory) {
    this.metric = metric;
    this.question = new Question("curves", () => {
      onNoHistory(this.question.answer?.no_history ?? "");
      this.#draw();
    });
    this.area = h(
      "div",
      {
        class: "area",
        tabindex: 0,
        role: "group",
        "aria-label": `Chart of ${metric}. ${KEYS}`,
        onpointermove: (/** @type {PointerEvent} */ event) => this.#point(event),
        onpointerleave: () => this.#tooltip.hide(),
        onblur: () => this.#tooltip.hide(),
        onkeydown: (/** @type {KeyboardEvent} */ event) => this.#press(event),
      },
      [this.#plot, this.#message, this.#tooltip.rule, this.#tooltip.element],
    );
    const caption = h("figcaption", {}, h("h3", { title: metric }, metric), this.#tools);
    const attributes = { class: "chart", "data-metric": metric };
    this.element = h("figure", attributes, caption, this.area, this.#footer);
    const seen = (/** @type {IntersectionObserverEntry[]} */ entries) => {
      this.#visible = Boolean(entries.at(-1)?.isIntersecting);
      if (this.#wanted) this.update(this.#wanted);
    };
    this.observers = [
      new IntersectionObserver(seen, { rootMargin: "500px" }),
      new ResizeObserver(() => this.#draw()),
    ];
    for (const observer of this.observers) observer.observe(this.area);
  }

  /** @param {Wanted} wanted */
  update(wanted) {
    this.#wanted = wanted;
    this.element.classList.toggle("wide", state.all("wide").includes(this.metric));
    if (!this.#visible) return;
    const [start, stop] = this.#zoom().x?.map(String) ?? [];
    const run = [...wanted.looks.keys()].sort();
    this.question.update({ ...wanted.query, name: this.metric, run, start, stop }, wanted.version);
    this.#showTools();
    this.#draw();
  }

  close() {
    for (const observer of this.observers) observer.disconnect();
    this.#visible = false;
    if (this.#plot.layout) Plotly.purge(this.#plot);
  }

  /** In the URL a zoom is the ends of x and of y, and then the metric, with commas between. */
  #zoom() {
    const parts = state.all("zoom").map((text) => text.split(","));
    const own = parts.find((each) => each.slice(4).join(",") === this.metric) ?? [];
    const ends = own.slice(0, 4).map(Number.parseFloat);
    /** @type {(from: number) => Range2 | null} */
    const range = (from) => (ends[from] < ends[from + 1] ? [ends[from], ends[from + 1]] : null);
    return { x: range(0), y: range(2) };
  }

  /**
   * @param {Range2 | null} x
   * @param {Range2 | null} y
   */
  #setZoom(x, y) {
    const others = state.all("zoom").filter((t) => t.split(",").slice(4).join(",") !== this.metric);
    const ends = [x, y].flatMap(
      (range) => range?.map((end) => `${+end.toPrecision(10)}`) ?? ["", ""],
    );
    state.set({ zoom: x || y ? [...others, [...ends, this.metric].join(",")] : others });
  }

  /** @param {Record<string, unknown>} change */
  #onRelayout(change) {
    const [x, y] = /** @type {const} */ (["x", "y"]).map((name) => {
      if (change[`${name}axis.autorange`]) return null;
      const moved = Object.keys(change).some((key) => key.startsWith(`${name}axis.range`));
      return (moved ? this.#plot.layout?.[`${name}axis`].range : this.#zoom()[name]) ?? null;
    });
    this.#setZoom(x, y);
  }

  #showTools() {
    const { x, y } = this.#zoom();
    const isWide = state.all("wide").includes(this.metric);
    const reset = () => {
      this.area.focus();
      this.#setZoom(null, null);
    };
    const widen = () => {
      const others = state.all("wide").filter((name) => name !== this.metric);
      state.set({ wide: isWide ? others : [...others, this.metric] });
    };
    const button = { type: "button", class: "quiet" };
    const size = isWide ? "Shrink" : "Expand";
    fill(
      this.#tools,
      (x || y) && h("button", { ...button, onclick: reset }, "Reset zoom"),
      h("button", { ...button, class: "quiet size", "data-key": "size", onclick: widen }, size),
    );
  }

  async #draw() {
    if (!this.#visible) return;
    const library = await plotly;
    if (!this.#plot.layout && !this.question.pending) await nextTurn();
    const { answer, error, pending } = this.question;
    if (!this.#wanted || !this.#visible) return;
    this.element.setAttribute("aria-busy", String(pending));
    if (pending) return;
    const { looks, log = false } = this.#wanted;
    const axis = this.#axis();
    const { clientWidth: width, clientHeight: height } = this.area;
    const units = { axis, isBytes: this.metric.endsWith("_bytes") };
    const options = { width, height, log, ...units, ...this.#zoom() };
    const drawn = JSON.stringify([options, [...looks], error]);
    if (!width || (drawn === this.#drawn && answer === this.#curves)) return;
    [this.#drawn, this.#curves] = [drawn, answer];
    this.#lines = (answer?.lines ?? []).flatMap((line) => {
      const look = line.runs.map((key) => looks.get(key)).find(Boolean);
      return look && line.x.length ? [/** @type {[Line, Look]} */ ([line, look])] : [];
    });
    const lines = this.#lines.map(([line]) => line);
    const against = axis === "time" || axis === "step" ? "" : ` together with ${axis}`;
    const nothing = error ? sentence(error) : `No selected run has points of this${against}.`;
    fill(this.#message, !lines.length && nothing);
    this.#plot.hidden = !lines.length;
    const leftOut = answer?.lines.reduce((sum, line) => sum + line.runs.length - line.n, 0);
    fill(
      this.#footer,
      Boolean(leftOut) && h("span", {}, `${count(leftOut ?? 0, "run")} left out`),
      answer?.limits?.some((end) => end !== null) && h("span", {}, "spikes cut off"),
      lines.some((line) => line.y.includes(null)) && h("span", {}, "✕ NaN or infinite"),
      lines.some((line) => line.resumes.length) && h("span", {}, "▲ resumed"),
      h("span", { class: "axis" }, axis === "time" ? "training time" : axis),
    );
    const layers = this.#lines.map(([line, look]) => traces(line, look, { log, rising: !against }));
    const data = [0, 1].flatMap((depth) => layers.flatMap((each) => each[depth]));
    const isFirst = !this.#plot.layout;
    await library.react(this.#plot, data, layout(lines, answer?.limits, options), CONFIG);
    if (isFirst) this.#plot.on("plotly_relayout", (change) => this.#onRelayout(change));
    if (!this.#tooltip.element.hidden) this.#showValues(this.#cursor);
  }

  #axis() {
    return String(this.#wanted?.query?.x ?? "") || "step";
  }

  #width() {
    return this.area.clientWidth - MARGIN.l - MARGIN.r;
  }

  /** @param {number} share Of the width. */
  #showValues(share) {
    const [start, stop] = this.#plot.layout?.xaxis.range ?? [0, 0];
    if (!this.#lines.length || share < 0 || share > 1) return this.#tooltip.hide();
    this.#cursor = share;
    this.#tooltip.show(this.#lines, {
      metric: this.metric,
      axis: this.#axis(),
      smoothed: Boolean(this.#wanted?.query?.smooth?.length),
      x: start + share * (stop - start),
      pixel: (x) => MARGIN.l + ((x - start) / (stop - start)) * this.#width(),
    });
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const left = event.clientX - this.area.getBoundingClientRect().left - MARGIN.l;
    this.#showValues(event.buttons ? -1 : left / this.#width());
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const range = this.#plot.layout?.xaxis.range;
    if (!range || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = { ArrowLeft: -0.02, ArrowRight: 0.02, Home: -1, End: 1 }[event.key];
    const scale = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (move) this.#showValues(Math.min(Math.max(this.#cursor + move, 0), 1));
    else if (scale) {
      const at = range[0] + this.#cursor * (range[1] - range[0]);
      this.#setZoom([at + (range[0] - at) * scale, at + (range[1] - at) * scale], null);
    } else if (event.key === "Escape") this.#setZoom(null, null);
    else return;
    event.preventDefault();
  }
}
