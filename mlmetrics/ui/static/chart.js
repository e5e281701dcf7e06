// The chart of a metric, or of its phases. It asks for its curves and draws them only in or near the window.

import { fill, h } from "./dom.js";
import { count, sentence } from "./format.js";
import { swatch } from "./parts.js";
import { plotly, Question } from "./source.js";
import * as state from "./state.js";
import { Tooltip } from "./tooltip.js";
import { CONFIG, fitted, layout, MARGIN, traces } from "./traces.js";

/**
 * @typedef {object} Wanted What every chart of a view shows.
 * @property {Map<string, Look>} looks The runs.
 * @property {string} version
 * @property {Query} [query] The x axis, the smoothing and the band.
 * @property {boolean} [log]
 */

const KEY_STEP = 0.02;
const KEYS = "Arrow keys show values, plus and minus zoom, and Escape resets.";

/** @type {Record<string, string>} */
const DASHES = { val: "solid", train: "dash", test: "dot", batch: "dashdot" };

/** @param {Panel} panel */
export function titleOf(panel) {
  return panel.map(([, metric]) => metric).join(", ");
}

/**
 * In the URL a zoom is the ends of x and of y, and then the chart's title, with commas between.
 * @param {string} zoom
 */
function zoomed(zoom) {
  return zoom.split(",").slice(4).join(",");
}

/**
 * Whether the URL has zoomed or expanded this chart.
 * @param {Panel} panel
 */
export function isNamed(panel) {
  return [...state.all("wide"), ...state.all("zoom").map(zoomed)].includes(titleOf(panel));
}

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
  /** @type {Drawn[]} */
  #lines = [];
  /** @type {(Curves | null)[]} */
  #answers = [];
  #isLog = false;
  // Where the cursor is: a share of the width, and the pointer's pixel from the top.
  #cursor = 0.5;
  /** @type {number | null} */
  #top = null;
  #tooltip = new Tooltip();
  #plot = /** @type {PlotElement} */ (/** @type {HTMLElement} */ (h("div", { class: "plot" })));
  #message = h("p", { class: "message" });
  #tools = h("span", { class: "tools" });
  #footer = h("div", { class: "footer" });

  /**
   * @param {Panel} panel
   * @param {(reason: string) => void} onNoHistory
   */
  constructor(panel, onNoHistory) {
    const title = titleOf(panel);
    this.panel = panel;
    this.title = title;
    this.questions = panel.map(() => {
      /** @type {Question<"curves">} */
      const question = new Question("curves", () => {
        onNoHistory(question.answer?.no_history ?? "");
        this.#draw();
      });
      return question;
    });
    this.area = h(
      "div",
      {
        class: "area",
        tabindex: 0,
        role: "group",
        "aria-label": `Chart of ${title}. ${KEYS}`,
        onpointermove: (/** @type {PointerEvent} */ event) => this.#point(event),
        onpointerleave: () => this.#tooltip.hide(),
        onblur: () => this.#tooltip.hide(),
        onkeydown: (/** @type {KeyboardEvent} */ event) => this.#press(event),
      },
      [this.#plot, this.#message, this.#tooltip.rule, this.#tooltip.element],
    );
    const caption = h("figcaption", {}, h("h3", { title }, title), this.#tools);
    const attributes = { class: "chart", "data-metric": title };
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
    this.element.classList.toggle("wide", state.all("wide").includes(this.title));
    if (!this.#visible) return;
    const [start, stop] = this.#zoom().x?.map(String) ?? [];
    const run = [...wanted.looks.keys()].sort();
    const x = this.#axis() === "step" ? "" : this.#axis();
    this.panel.forEach(([, name], index) => {
      this.questions[index].update({ ...wanted.query, x, name, run, start, stop }, wanted.version);
    });
    this.#showTools();
    this.#draw();
  }

  close() {
    for (const observer of this.observers) observer.disconnect();
    this.#visible = false;
    if (this.#plot.layout) Plotly.purge(this.#plot);
  }

  #zoom() {
    const own = state.all("zoom").find((text) => zoomed(text) === this.title) ?? "";
    const ends = own.split(",", 4).map(Number.parseFloat);
    /** @type {(from: number) => Range2 | null} */
    const range = (from) => (ends[from] < ends[from + 1] ? [ends[from], ends[from + 1]] : null);
    return { x: range(0), y: range(2) };
  }

  /**
   * @param {Range2 | null} x
   * @param {Range2 | null} y
   */
  #setZoom(x, y) {
    const others = state.all("zoom").filter((text) => zoomed(text) !== this.title);
    const ends = [x, y].flatMap(
      (range) => range?.map((end) => `${+end.toPrecision(10)}`) ?? ["", ""],
    );
    state.set({ zoom: x || y ? [...others, [...ends, this.title].join(",")] : others });
  }

  /** @param {Record<string, unknown>} change */
  #onRelayout(change) {
    const [x, y] = /** @type {const} */ (["x", "y"]).map((name) => {
      if (change[`${name}axis.autorange`]) return null;
      const moved = Object.keys(change).some((key) => key.startsWith(`${name}axis.range`));
      return (moved ? this.#plot.layout?.[`${name}axis`].range : this.#zoom()[name]) ?? null;
    });
    // Plotly has chosen ranges of its own, even if the zoom is as it was.
    this.#drawn = "";
    this.#setZoom(x, y);
    this.#draw();
  }

  #showTools() {
    const { x, y } = this.#zoom();
    const isWide = state.all("wide").includes(this.title);
    const reset = () => {
      this.area.focus();
      this.#setZoom(null, null);
    };
    const widen = () => state.set(state.including("wide", this.title, !isWide));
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
    const isPending = () => this.questions.some((question) => question.pending);
    if (!this.#plot.layout && !isPending()) await nextTurn();
    if (!this.#wanted || !this.#visible) return;
    this.element.setAttribute("aria-busy", String(isPending()));
    if (isPending()) return;
    const answers = this.questions.map((question) => question.answer);
    const error = this.questions.find((question) => question.error)?.error;
    const { looks, log: wantsLog = false } = this.#wanted;
    const [axis, zoom] = [this.#axis(), this.#zoom()];
    const { clientWidth: width, clientHeight: height } = this.area;
    const drawn = JSON.stringify([width, height, wantsLog, axis, zoom, [...looks], error]);
    const isSame = drawn === this.#drawn && answers.every((each, i) => each === this.#answers[i]);
    if (!width || isSame) return;
    [this.#drawn, this.#answers] = [drawn, answers];
    this.#lines = this.#linesOf(looks);
    const lines = this.#lines.map(({ line }) => line);
    const log = wantsLog && lines.some((line) => line.y.some((y) => y !== null && y > 0));
    this.#isLog = log;
    const against = axis === "time" || axis === "step" ? "" : ` together with ${axis}`;
    const nothing = error ? sentence(error) : `No selected run has points of this${against}.`;
    fill(this.#message, !lines.length && nothing);
    this.#plot.hidden = !lines.length;
    this.#showFooter(wantsLog);
    const y = zoom.y ?? fitted(this.#lines, zoom.x, log);
    const axes = { log, rising: !against, foot: y[0] };
    const layers = this.#lines.map(({ line, look }) => traces(line, look, axes));
    const data = [0, 1].flatMap((depth) => layers.flatMap((each) => each[depth]));
    const options = {
      width,
      height,
      log,
      axis,
      isBytes: this.title.endsWith("_bytes"),
      ...zoom,
      y,
    };
    const isFirst = !this.#plot.layout;
    await library.react(this.#plot, data, layout(lines, options), CONFIG);
    if (isFirst) this.#plot.on("plotly_relayout", (change) => this.#onRelayout(change));
    if (!this.#tooltip.element.hidden) this.#showValues(this.#cursor);
  }

  /**
   * Where phases share the chart, the colour is the run's and the dashes are the phase's.
   * @param {Map<string, Look>} looks
   * @returns {Drawn[]}
   */
  #linesOf(looks) {
    return this.panel.flatMap(([phase, metric], index) => {
      const { lines = [], limits = null } = this.#answers[index] ?? {};
      return lines.flatMap((line) => {
        const own = line.runs.map((key) => looks.get(key)).find(Boolean);
        if (!own || !line.x.length) return [];
        const look = phase ? { ...own, label: `${own.label} ${phase}`, dash: DASHES[phase] } : own;
        return { metric, line, look, limits };
      });
    });
  }

  /** @param {boolean} wantsLog */
  #showFooter(wantsLog) {
    const lines = this.#lines.map(({ line }) => line);
    const leftOut = Math.max(
      ...this.#answers.map((each) => each?.lines.reduce((n, l) => n + l.runs.length - l.n, 0) ?? 0),
    );
    const lacksPlace = wantsLog && lines.some((line) => line.y.some((y) => y !== null && y <= 0));
    const remarks = [
      ...this.panel.map(
        ([phase]) =>
          phase && [swatch({ label: "", colour: "currentColor", dash: DASHES[phase] }), phase],
      ),
      leftOut > 0 && `${count(leftOut, "run")} left out`,
      lacksPlace && (this.#isLog ? "values ≤ 0 left out" : "linear: no value is above 0"),
      this.#lines.some(({ limits }) => limits?.some((end) => end !== null)) && "spikes cut off",
      lines.some((line) => line.y.includes(null)) && "✕ NaN or inf",
      lines.some((line) => line.resumes.length) && "▲ resumed",
      lines.some((line) => line.alerts.length) && "▼ alert",
    ];
    fill(
      this.#footer,
      remarks.map((remark) => remark && h("span", {}, remark)),
      h("span", { class: "axis" }, this.#axis() === "time" ? "training time" : this.#axis()),
    );
  }

  #axis() {
    // System samples go on while the step stands still.
    const usual = this.title.startsWith("system/") ? "time" : "step";
    return String(this.#wanted?.query?.x ?? "") || usual;
  }

  #width() {
    return this.area.clientWidth - MARGIN.l - MARGIN.r;
  }

  /** @param {number} share Of the width. */
  #showValues(share) {
    const [start, stop] = this.#plot.layout?.xaxis.range ?? [0, 0];
    if (!this.#lines.length || share < 0 || share > 1) return this.#tooltip.hide();
    this.#cursor = share;
    const [low, high] = this.#plot.layout?.yaxis.range ?? [0, 1];
    const height = this.area.clientHeight - MARGIN.t - MARGIN.b;
    this.#tooltip.show(this.#lines, {
      axis: this.#axis(),
      smoothed: Boolean(this.#wanted?.query?.smooth?.length),
      x: start + share * (stop - start),
      reach: (this.#top === null ? KEY_STEP / 2 : 3 / this.#width()) * (stop - start),
      top: this.#top,
      pixel: (x) => MARGIN.l + ((x - start) / (stop - start)) * this.#width(),
      level: (y) => {
        // A value that is not finite is marked along the top.
        if (y === null) return MARGIN.t;
        const scaled = this.#isLog ? Math.log10(Math.max(y, Number.MIN_VALUE)) : y;
        return MARGIN.t + ((high - scaled) / (high - low)) * height;
      },
    });
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const box = this.area.getBoundingClientRect();
    const left = event.clientX - box.left - MARGIN.l;
    this.#top = event.clientY - box.top;
    this.#showValues(event.buttons ? -1 : left / this.#width());
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const range = this.#plot.layout?.xaxis.range;
    if (!range || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = { ArrowLeft: -KEY_STEP, ArrowRight: KEY_STEP, Home: -1, End: 1 }[event.key];
    const scale = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    this.#top = null;
    if (move) this.#showValues(Math.min(Math.max(this.#cursor + move, 0), 1));
    else if (scale) {
      const at = range[0] + this.#cursor * (range[1] - range[0]);
      this.#setZoom([at + (range[0] - at) * scale, at + (range[1] - at) * scale], null);
    } else if (event.key === "Escape") this.#setZoom(null, null);
    else return;
    event.preventDefault();
  }
}
