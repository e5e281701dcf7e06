// A logged table, which sorts by a click on a header and is searched by words.

import { fill, h } from "./dom.js";
import { byValue, count, matcher, NOTHING, number } from "./format.js";
import { picture } from "./media-image.js";

const PAGE = 50;

/**
 * What a cell is sorted and searched by. Null and NaN sort last.
 * @param {TableCell} cell
 */
function plain(cell) {
  if (cell === null || typeof cell !== "object")
    return typeof cell === "boolean" ? `${cell}` : cell;
  return "number" in cell ? Number(cell.number) : cell.caption;
}

/**
 * @param {number | string} a
 * @param {number | string} b
 */
function compare(a, b) {
  return typeof a === "number" && typeof b === "number"
    ? Number(a > b) - Number(a < b)
    : byValue(a, b);
}

export class MediaTable {
  /** @type {LoggedTable} */
  #table = { columns: [], rows: [] };
  /** @type {TableCell[][]} */
  #found = [];
  #column = "";
  #direction = 0;
  #limit = PAGE;
  #head = h("tr");
  #body = h("tbody");
  #status = h("span", { class: "muted", role: "status" });

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.search = h("input", {
      type: "search",
      placeholder: "Search rows",
      "aria-label": `Search ${name}`,
      oninput: () => this.#select(),
    });
    // More rows are added as the last ones come into view.
    const onscroll = () => {
      const { scrollTop, clientHeight, scrollHeight } = this.box;
      if (scrollTop + 2 * clientHeight < scrollHeight) return;
      this.#body.append(...this.#rows(this.#limit, this.#limit + PAGE));
      this.#limit += PAGE;
    };
    const table = h("table", { "aria-label": name }, h("thead", {}, this.#head), this.#body);
    /** @type {HTMLElement} */
    this.box = h("div", { class: "scroll", tabindex: 0, onscroll }, table);
    const top = h("div", { class: "row" }, this.search, this.#status);
    this.element = h("div", { class: "logged" }, top, this.box);
  }

  /** @param {LoggedTable} table */
  show(table) {
    this.#table = table;
    this.#select();
    return this.element;
  }

  #select() {
    const { columns, rows } = this.#table;
    const [matches, column] = [matcher(this.search.value), Number(this.#column.split(":")[0])];
    const direction = this.#column === `${column}:${columns[column]}` ? this.#direction : 0;
    this.#found = rows.filter((row) => !this.search.value || matches(row.map(plain).join(" ")));
    if (direction) {
      this.#found.sort((first, second) => {
        const [a, b] = [plain(first[column]), plain(second[column])];
        const [lacksA, lacksB] = [a, b].map((each) => each === null || Number.isNaN(each));
        return lacksA || lacksB
          ? Number(lacksA) - Number(lacksB)
          : direction * compare(a ?? 0, b ?? 0);
      });
    }
    fill(
      this.#head,
      columns.map((text, index) => this.#header(text, index, index === column ? direction : 0)),
    );
    const some = this.#found.length < rows.length ? `${number(this.#found.length)} of ` : "";
    fill(this.#status, some + count(rows.length, "row"));
    this.#limit = PAGE;
    this.#body.replaceChildren(...this.#rows(0, PAGE));
    this.box.scrollTop = 0;
  }

  /**
   * @param {string} text
   * @param {number} index
   * @param {number} direction
   */
  #header(text, index, direction) {
    const onclick = () => {
      [this.#column, this.#direction] = [`${index}:${text}`, [0, 1, -1][direction + 1]];
      this.#select();
    };
    const order = ["descending", null, "ascending"][direction + 1];
    const isNumber = typeof this.#table.rows[0]?.[index] === "number";
    const button = h("button", { type: "button", "data-key": index, onclick }, text);
    return h("th", { "aria-sort": order, class: isNumber && "number" }, button);
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  #rows(start, end) {
    const cell = (/** @type {TableCell} */ value) => {
      if (value && typeof value === "object" && "image" in value) {
        return h("td", {}, picture(value, this.name));
      }
      const shown = plain(value);
      if (typeof shown !== "number") return h("td", {}, shown ?? NOTHING);
      return h(
        "td",
        { class: "number", title: shown },
        Number.isInteger(shown) ? shown : number(shown),
      );
    };
    return this.#found.slice(start, end).map((row) => h("tr", {}, row.map(cell)));
  }
}
