// One name's media, side by side for several runs. It asks only for what is in view.
// A notebook shows it without the rest of the page, so it knows neither the URL nor the server.

import { fill, h, place } from "./dom.js";
import { count, number, sentence, shortened } from "./format.js";
import { heatMap } from "./media-histogram.js";
import { picture } from "./media-image.js";
import { MediaTable } from "./media-table.js";

/** @typedef {(name: "media" | "item", query: Query) => Promise<any>} Ask */

/**
 * Calls `onChange` when the element comes near the window, and when it leaves.
 * @param {HTMLElement} element
 * @param {(isVisible: boolean) => void} onChange
 */
function whenVisible(element, onChange) {
  /** @type {IntersectionObserverCallback} */
  const seen = (entries) => onChange(entries[entries.length - 1].isIntersecting);
  new IntersectionObserver(seen, { rootMargin: "200px" }).observe(element);
}

/**
 * Asks one question at a time, so a slider that is dragged skips the steps that it has passed.
 * @template Answer
 */
class Latest {
  /** @type {Answer | null} */
  answer = null;
  /** @type {Query} */
  query = {};
  error = "";
  #asked = "";
  /** @type {(() => void) | null} */
  #next = null;
  #isBusy = false;

  /**
   * @param {(query: Query) => Promise<Answer>} ask
   * @param {() => void} onAnswer
   */
  constructor(ask, onAnswer) {
    this.ask = ask;
    this.onAnswer = onAnswer;
  }

  /**
   * @param {Query} query
   * @param {string} version
   */
  async update(query, version) {
    const text = JSON.stringify([query, version]);
    this.#next = this.#isBusy ? () => this.update(query, version) : null;
    if (this.#isBusy || text === this.#asked) return;
    [this.#asked, this.#isBusy] = [text, true];
    try {
      [this.answer, this.error] = [await this.ask(query), ""];
    } catch (error) {
      [this.answer, this.error] = [null, /** @type {Error} */ (error).message];
    }
    [this.query, this.#isBusy] = [query, false];
    const next = /** @type {(() => void) | null} */ (this.#next);
    next?.();
    this.onAnswer();
  }
}

/** What one run has of the name. */
class Cell {
  #label = h("div", { class: "label" });
  #body = h("div", { class: "body" });
  #pages = h("div", { class: "pages" });
  element = h("div", { class: "cell" }, this.#label, this.#body, this.#pages);
  #isVisible = false;
  #first = 0;
  /** @type {number | undefined} */
  #step;
  #drawn = "";
  /** @type {MediaTable[]} */
  #tables = [];

  /**
   * @param {MediaRun} run
   * @param {string} name
   * @param {Ask} ask
   * @param {() => void} onSteps
   */
  constructor(run, name, ask, onSteps) {
    this.run = run;
    this.query = { id: run.key, name };
    /** @type {Latest<MediaSeries>} */
    this.series = new Latest((query) => ask("media", query), onSteps);
    /** @type {Latest<MediaItems>} */
    this.items = new Latest(
      (query) => ask("item", query),
      () => this.#draw(),
    );
    whenVisible(this.element, (isVisible) => {
      this.#isVisible = isVisible;
      this.#load();
    });
  }

  /** @param {number} wanted A run that lacks this step shows the last one before it. */
  show(wanted) {
    const step = this.series.answer?.steps.findLast((each) => each <= wanted);
    if (step !== this.#step) this.#first = 0;
    this.#step = step;
    this.#load();
    this.#draw();
  }

  #load() {
    const series = this.series.answer;
    if (!this.#isVisible || !series || series.map || this.#step === undefined) return;
    const query = { ...this.query, step: String(this.#step), first: String(this.#first || "") };
    // Only the last step can gain items, unless the run resumes, which changes its steps.
    const isLast = this.#step === series.steps.at(-1);
    this.items.update(query, isLast ? this.run.version : "");
  }

  #draw() {
    const [{ answer: series, error }, { answer, query }] = [this.series, this.items];
    const page = series && !series.map && this.#step !== undefined ? answer : null;
    const dot = h("span", { class: "dot", style: `background:${this.run.colour}` });
    const name = h("span", { class: "clip", title: this.run.label }, shortened(this.run.label, 48));
    const step = page && h("span", { class: "muted" }, `step ${number(Number(query.step))}`);
    fill(this.#label, dot, name, step);
    this.#drawPages(page, Number(query.first));
    const content = JSON.stringify([series?.map, this.run.colour, page, error, this.items.error]);
    if (content + Boolean(series) + (this.#step === undefined) === this.#drawn) return;
    this.#drawn = content + Boolean(series) + (this.#step === undefined);
    if (series?.map) {
      place(this.#body, [heatMap(series, series.map, this.run.colour)]);
    } else if (page) {
      place(
        this.#body,
        page.items.map((item, index) => this.#item(item, index)),
      );
    } else {
      const absent = series?.steps.length ? "Nothing by this step" : "None of it is held here";
      const why = error || (series && (this.#step === undefined ? absent : this.items.error));
      place(this.#body, [h("p", { class: "muted" }, why ? sentence(why) : "Loading…")]);
    }
  }

  /**
   * @param {MediaItems | null} page
   * @param {number} first
   */
  #drawPages(page, first) {
    const end = first + (page?.items.length ?? 0);
    if (!page || (!first && end >= page.total)) return this.#pages.replaceChildren();
    /** @type {(text: string, to: number, disabled: boolean) => HTMLElement} */
    const button = (text, to, disabled) => {
      const onclick = () => {
        this.#first = to;
        // A shorter page would leave the whole cell above the window.
        if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
        this.#load();
      };
      return h("button", { type: "button", class: "quiet", disabled, onclick }, text);
    };
    this.#pages.replaceChildren(
      button("Previous", Math.max(first - page.size, 0), !first),
      h("span", { class: "muted" }, `${first + 1} to ${end} of ${number(page.total)}`),
      button("Next", end, end >= page.total),
    );
  }

  /**
   * @param {MediaItem} item
   * @param {number} index
   */
  #item(item, index) {
    if ("fault" in item) return h("p", { class: "notice bad" }, sentence(item.fault));
    if ("image" in item) return picture(item, this.query.name);
    if ("columns" in item) {
      // The same one, so that its order and its search hold from step to step.
      this.#tables[index] ??= new MediaTable(this.query.name);
      return this.#tables[index].show(item);
    }
    const rest = item.cut > 0 && h("p", { class: "muted" }, `${count(item.cut, "more character")}`);
    return h("div", { class: "text" }, h("pre", { tabindex: 0 }, item.text), rest);
  }
}

export class MediaPanel {
  /** @type {Map<string, Cell>} */
  #cells = new Map();
  #list = h("div", { class: "cells" });
  #shown = h("output");
  /** @type {number[]} */
  #steps = [];
  /** @type {number | null} */
  #wanted = null;
  #isVisible = false;
  #ask;

  /**
   * @param {string} name
   * @param {string} kind
   * @param {Ask} ask
   * @param {(step: number | null) => void} [onStep] Null is the last step, which it then follows.
   */
  constructor(name, kind, ask, onStep) {
    this.name = name;
    this.#ask = ask;
    const oninput = () => {
      const index = this.slider.valueAsNumber;
      this.#wanted = index === this.#steps.length - 1 ? null : this.#steps[index];
      this.#draw();
    };
    const onchange = () => onStep?.(this.#wanted);
    /** @type {HTMLInputElement} */
    this.slider = h("input", { type: "range", "aria-label": `Step of ${name}`, oninput, onchange });
    this.control = h("label", { class: "field" }, h("span", {}, "Step"), this.slider, this.#shown);
    this.control.hidden = true;
    const top = h("div", { class: "row" }, h("h3", { title: name }, name), this.control);
    const attributes = { class: `card media ${kind}`, "aria-label": name };
    this.element = h("section", attributes, top, this.#list);
    whenVisible(this.element, (isVisible) => {
      this.#isVisible = isVisible;
      this.#load();
    });
  }

  /**
   * @param {MediaRun[]} runs
   * @param {number | null} [step] Left out, the slider stays where it is.
   */
  update(runs, step) {
    if (step !== undefined) this.#wanted = step;
    const cells = runs.map((run) => {
      const cell =
        this.#cells.get(run.key) ?? new Cell(run, this.name, this.#ask, () => this.#draw());
      cell.run = run;
      return cell;
    });
    this.#cells = new Map(cells.map((cell) => [cell.run.key, cell]));
    this.element.classList.toggle("several", cells.length > 1);
    place(
      this.#list,
      cells.map((cell) => cell.element),
    );
    this.#load();
    this.#draw();
  }

  #load() {
    for (const cell of this.#isVisible ? this.#cells.values() : []) {
      cell.series.update(cell.query, cell.run.version);
    }
  }

  #draw() {
    const cells = [...this.#cells.values()];
    const own = cells.flatMap(({ series: { answer } }) =>
      answer && !answer.map ? answer.steps : [],
    );
    this.#steps = [...new Set(own)].sort((a, b) => a - b);
    const wanted = this.#wanted ?? Number.POSITIVE_INFINITY;
    const index = Math.max(
      this.#steps.findLastIndex((step) => step <= wanted),
      0,
    );
    const text = number(this.#steps[index]);
    this.control.hidden = this.#steps.length < 2;
    this.slider.max = String(this.#steps.length - 1);
    this.slider.value = String(index);
    this.slider.setAttribute("aria-valuetext", text);
    fill(this.#shown, text);
    for (const cell of cells) cell.show(this.#steps[index]);
  }
}
