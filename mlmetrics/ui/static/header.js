// The top of the page: the tabs, the theme, and the choice of runs and objective.

import { fill, h } from "./dom.js";
import { count, date, sentence } from "./format.js";
import { menu } from "./parts.js";
import { report } from "./source.js";
import * as state from "./state.js";

const TABS = { "": "Overview", runs: "Runs", curves: "Curves", media: "Media", sweep: "Sweep" };
const THEME = "mlmetrics-theme";

function themeButton() {
  const root = document.documentElement;
  /** @param {(storage: Storage) => void} use */
  const withStorage = (use) => {
    try {
      use(localStorage);
    } catch {
      // A browser may deny storage, and then the choice lasts until the page is closed.
    }
  };
  withStorage((storage) => {
    root.style.colorScheme = storage.getItem(THEME) ?? "";
  });
  const onclick = () => {
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = usual === "dark" ? "light" : "dark";
    root.style.colorScheme = root.style.colorScheme === other ? "" : other;
    withStorage((storage) => storage.setItem(THEME, root.style.colorScheme));
  };
  const label = "Switch between light and dark";
  return h("button", {
    type: "button",
    class: "quiet theme",
    title: label,
    "aria-label": label,
    onclick,
  });
}

/**
 * The tests of a filter. Commas separate them, except in quotes and brackets.
 * @param {string} text
 */
function tests(text) {
  const found = text.match(/(?:"[^"]*"|'[^']*'|\[[^\]]*\]|[^,])+/g) ?? [];
  return found.map((test) => test.trim()).filter(Boolean);
}

/** @param {Table} table */
function objectiveMenus({ objective, metrics }) {
  const usual = objective && !state.get("metric") ? objective.metric : "automatic";
  const found = objective && !state.get("mode") && objective.mode;
  const better = found ? { min: "lower", max: "higher" }[found] : "automatic";
  /** @type {[string, string][]} */
  const modes = [
    ["min", "lower"],
    ["max", "higher"],
  ];
  return [
    menu("Objective", "metric", [["", usual], ...metrics.filter((m) => m !== usual)], { mode: "" }),
    menu("Better", "mode", [["", better], ...modes.filter(([mode]) => mode !== found)]),
    menu("Value", "by", [["", "best"], "last"], { at: "" }),
  ];
}

/** @param {[string, string]} unapplied */
function unappliedTest([test, reason]) {
  const remove = h("a", state.anchor(state.including("where", test, false)), "Remove it");
  return h("p", { class: "notice bad" }, `${test} is not applied. ${sentence(reason)} `, remove);
}

export class Header {
  #tabs = h("nav", { "aria-label": "Views" });
  #where = h("span", { class: "location" });
  #live = h("span");
  #jobs = h("span", { class: "contents" });
  #objective = h("span", { class: "objective" });
  #problems = h("div", { class: "problems", role: "alert" });
  #shownFilter = "";
  /** @type {HTMLInputElement} */
  #filter = h("input", {
    type: "search",
    class: "filter",
    "aria-label": "Filter",
    placeholder: "Filter, such as lr<0.01, outcome=finished",
    spellcheck: "false",
    hidden: Boolean(report),
    onchange: () => state.set({ where: tests(this.#filter.value) }),
    oninput: () => this.#filter.value || state.set({ where: "" }),
  });
  #scope = h("div", { class: "scope" }, this.#jobs, this.#filter, this.#objective);
  element = h(
    "header",
    { class: "top" },
    h("div", { class: "bar" }, [
      h("span", { class: "brand" }, "mlmetrics"),
      this.#tabs,
      this.#where,
      this.#live,
      themeButton(),
    ]),
    this.#scope,
    this.#problems,
  );

  /**
   * @param {Table | null} table
   * @param {{refusal: string, offline: boolean}} status
   */
  update(table, { refusal, offline }) {
    const hasMedia = table?.media.length || state.get("view") === "media";
    const offered = Object.entries(TABS).filter(([view]) => view !== "media" || hasMedia);
    const tabs = offered.map(([view, text]) => {
      const current = state.get("view") === view && "page";
      return h("a", { ...state.link(view), "aria-current": current, "data-key": text }, text);
    });
    fill(this.#tabs, tabs);
    const [kind, text] = offline
      ? ["failed", "offline"]
      : refusal || table?.errors.length
        ? ["terminated", "retrying"]
        : ["running", "live"];
    const made = report && h("span", { class: "muted" }, `Report of ${date(report.made)}`);
    fill(this.#live, made ?? h("span", { class: `state ${kind}` }, text));
    const filter = state.all("where").join(", ");
    if (filter !== this.#shownFilter) this.#filter.value = filter;
    this.#shownFilter = filter;
    const gone =
      "The server is not answering. Start mlmetrics ui again, and open the URL that it prints";
    const errors = [offline ? gone : "", ...(table?.errors ?? [])].filter(Boolean);
    const warnings = [...(table?.warnings ?? []), ...(report?.notes ?? [])];
    const isLong = warnings.length > 1;
    fill(
      this.#problems,
      refusal &&
        h(
          "p",
          { class: "notice bad" },
          sentence(refusal),
          " ",
          h("a", state.anchor({ metric: "", mode: "", by: "", over: "" }), "Reset the objective"),
        ),
      table?.unapplied.filter(([test]) => state.all("where").includes(test)).map(unappliedTest),
      errors.map((error) => h("p", { class: "notice bad" }, sentence(error))),
      !isLong && warnings.map((warning) => h("p", { class: "notice" }, sentence(warning))),
      isLong &&
        h(
          "details",
          { class: "notice", open: this.#problems.querySelector("details")?.open },
          h("summary", {}, count(warnings.length, "warning")),
          warnings.map((warning) => h("p", {}, sentence(warning))),
        ),
    );
    const nothingToChoose = table?.total === 0 || (report && table?.jobs.length === 1);
    this.#scope.hidden =
      !refusal && (nothingToChoose || ["run", "diff"].includes(state.get("view")));
    if (!table) return;
    fill(this.#where, table.locations.join(", "));
    this.#where.title = table.locations.join("\n");
    /** @type {[string, string][]} */
    const jobs = table.jobs.map(([job, runs]) => [job, `${job} (${count(runs, "run")})`]);
    jobs.unshift(["*", `All jobs (${count(table.total, "run")})`]);
    fill(this.#jobs, jobs.length > 2 && menu("Job", "job", jobs, state.OF_A_JOB));
    fill(this.#objective, !report && objectiveMenus(table));
  }
}
