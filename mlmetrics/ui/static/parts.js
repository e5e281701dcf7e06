// The small pieces that several views show.

import { fill, h, svg } from "./dom.js";
import { count, NOTHING, number, sentence, shortened } from "./format.js";
import * as selection from "./selection.js";
import * as state from "./state.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} title
 * @param {(Child | Child[])[]} children
 */
export function card(title, ...children) {
  const heading = h("h2", {}, title);
  return h("section", { class: "card", "aria-label": title }, heading, ...children);
}

/** @param {Row} row */
export function hasFailed(row) {
  return !["running", "finished", "stopped", "pruned"].includes(row.outcome);
}

/**
 * Whether it has a score, and an outcome that lets it lead.
 * @param {Row} row
 */
export function isRanked(row) {
  return row.eligible && row.score !== null;
}

/** @param {Row} row */
export function badge(row) {
  return h("span", { class: `state ${row.outcome}`, title: row.reason }, row.outcome);
}

/**
 * @param {Row} row
 * @param {string} [text]
 * @param {number} [most] The characters that fit.
 */
export function runLink(row, text = row.label, most = 64) {
  const attributes = {
    class: "run",
    "data-key": `link ${row.key}`,
    title: `${row.legend}\n${row.key}`,
  };
  return h("a", { ...attributes, ...state.link("run", { id: row.key }) }, shortened(text, most));
}

/**
 * @param {Row} row
 * @param {Set<string>} chosen
 */
export function runCheckbox(row, chosen) {
  return h("input", {
    type: "checkbox",
    "aria-label": `Select ${row.label}`,
    "data-key": `select ${row.key}`,
    checked: chosen.has(row.key),
    disabled: !chosen.has(row.key) && chosen.size >= selection.MOST,
    onchange: () => selection.toggle(row.key),
  });
}

/** @param {Row} row */
export function progress(row) {
  if (!row.total_steps || (row.step ?? 0) >= row.total_steps) return number(row.step);
  const title = `${number(row.step ?? 0)} of ${count(row.total_steps, "step")}`;
  const bar = h("progress", { value: row.step ?? 0, max: row.total_steps, title });
  return h("span", { class: "progress" }, bar, number(row.step));
}

/** @type {Record<string, string>} */
const DASH_ARRAYS = { dash: "5 3", dot: "2 2", dashdot: "6 2 2 2" };

/** @param {Look | undefined} look */
export function swatch(look) {
  const dashes = look && DASH_ARRAYS[look.dash];
  return svg(
    "svg",
    { class: "swatch", viewBox: "0 0 16 8", "aria-hidden": "true" },
    look && svg("path", { d: "M0 4h16", stroke: look.colour, "stroke-dasharray": dashes }),
  );
}

/**
 * @param {Iterable<Look>} looks
 * @param {string} [title]
 */
export function legend(looks, title) {
  const distinct = new Map([...looks].map((look) => [look.label + look.colour + look.dash, look]));
  const items = [...distinct.values()].map((look) => h("li", {}, swatch(look), look.label));
  return h(
    "ul",
    { class: "legend", "aria-label": "Legend" },
    title && h("li", { class: "muted" }, title),
    items,
  );
}

/** @param {string[]} texts */
export function notes(texts) {
  const items = texts.map((text) => h("li", {}, sentence(text)));
  return items.length > 0 && h("ul", { class: "notes" }, items);
}

/**
 * What stands in for an answer that has not come, or could not be given.
 * @param {{error: string}} question
 */
export function waiting({ error }) {
  if (error) return h("p", { class: "muted" }, sentence(error));
  return h("p", { class: "muted loading", role: "status" }, "Loading…");
}

/**
 * A menu for one name of the state.
 * @param {string} label
 * @param {string} name
 * @param {(string | [string, string])[]} options Values, or values with their texts.
 * @param {Query} [also] What else a choice changes.
 */
export function menu(label, name, options, also = {}) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  const chosen = state.get(name);
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  const select = h(
    "select",
    {
      "aria-label": label,
      "data-key": name,
      onchange: () => state.set({ [name]: select.value, ...also }),
    },
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  return h("label", { class: "field" }, h("span", {}, label), select);
}

/**
 * A checkbox for one name of the state.
 * @param {string} label
 * @param {string} name
 * @param {Query} [also]
 */
export function toggle(label, name, also = {}) {
  const box = h("input", {
    type: "checkbox",
    "data-key": name,
    checked: Boolean(state.get(name)),
    onchange: () => state.set({ [name]: box.checked ? "1" : "", ...also }),
  });
  return h("label", { class: "field" }, box, label);
}

/**
 * A search box for one name of the state. `update` shows a value that came from the URL.
 * @param {string} label
 * @param {string} name
 */
export function search(label, name) {
  /** @type {HTMLInputElement} */
  const element = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    ...state.control(name, () => element.value),
  });
  const update = () => {
    if (element.value !== state.get(name)) element.value = state.get(name);
  };
  return { element, update };
}

/**
 * @param {string[]} headers A header that begins with ">" is that of a column of numbers.
 * @param {Child[][]} rows
 */
export function simpleTable(headers, rows) {
  const kind = (/** @type {number} */ index) => ({
    class: headers[index]?.[0] === ">" && "number",
  });
  const heads = headers.map((text, i) => h("th", kind(i), text.replace(/^>/, "")));
  const cells = (/** @type {Child[]} */ row) => row.map((c, i) => h("td", kind(i), c ?? NOTHING));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h(
    "div",
    { class: "scroll" },
    h("table", {}, heads.length > 0 && h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body)),
  );
}

/**
 * Says that the search for metrics, which is further down, hides some rows of a table.
 * @param {number} shown
 * @param {number} total
 */
export function hiddenBySearch(shown, total) {
  const text = `The search "${state.get("find")}" hides ${total - shown} of ${count(total, "metric")}. `;
  const link = h("a", state.anchor({ find: "" }), "Show all");
  return shown < total && h("p", { class: "muted" }, text, link);
}

/** Shows a long list a page at a time. In the URL, `more` has its `name` once for each click. */
export class Pager {
  element = h("div", { class: "more" });

  /**
   * @param {number} size
   * @param {string} noun
   * @param {string} [name]
   */
  constructor(size, noun, name = noun) {
    this.size = size;
    this.noun = noun;
    this.name = name;
  }

  /**
   * @template T
   * @param {T[]} items
   * @param {(item: T) => boolean} [isNamed] Such an item is shown, whatever page it is on.
   */
  page(items, isNamed = () => false) {
    const pages = 1 + state.all("more").filter((name) => name === this.name).length;
    const shown = items.filter((item, index) => index < pages * this.size || isNamed(item));
    const left = items.length - shown.length;
    const onclick = () => state.set({ more: [...state.all("more"), this.name] }, { replace: true });
    const text = `Show more (${count(left, this.noun)} left)`;
    fill(
      this.element,
      left > 0 && h("button", { type: "button", "data-key": "more", onclick }, text),
    );
    return shown;
  }
}
