// The answer first: the best configuration, whether its lead is noise, what runs and what failed.

import { fill, h } from "./dom.js";
import { count, NOTHING, number, reading } from "./format.js";
import { Charts, historyNotice } from "./grid.js";
import * as parts from "./parts.js";
import { direction, ranking } from "./ranking.js";
import * as selection from "./selection.js";
import { Question } from "./source.js";
import * as state from "./state.js";

const MOST_LISTED = 6;
const LEADS = {
  clear: "More than noise",
  noise: "May be noise",
  unknown: "Noise unknown",
};

/** @param {Comparison} comparison */
function answer({ groups: [best], group_by, objective, stat, confidence, lead, verdict, notes }) {
  const ends = best.interval?.map((end) => number(end, best.sd)).join(" to ");
  const of = best.n > 1 ? `${stat} of ${best.n} runs` : "one run";
  const params = group_by.map((name, index) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, best.params[index] ?? NOTHING)),
  );
  return [
    lead === "alone"
      ? h("h2", {}, "Result")
      : h("h2", {}, "Best configuration", h("span", { class: `lead ${lead}` }, LEADS[lead])),
    h(
      "dl",
      { class: "figures" },
      params,
      h(
        "div",
        { class: "result" },
        h("dt", {}, `${objective.by} ${objective.metric}`),
        h("dd", {}, number(best.mean, best.sd)),
        h("dd", { class: "muted" }, of, ends && `, ${100 * confidence}% interval ${ends}`),
      ),
    ),
    h("p", { class: "verdict" }, verdict),
    parts.notes(notes),
  ];
}

/**
 * Until configurations can be compared, as while the first runs train, the run that leads.
 * @param {Table} table
 * @param {{error: string}} question
 */
function meanwhile({ rows, leader, objective }, question) {
  const row = question.error && rows.find((each) => each.key === leader);
  if (!row || !objective) return [h("h2", {}, "Best configuration"), parts.waiting(question)];
  const value = h("dd", {}, reading(objective.metric, row.score));
  return [
    h("h2", {}, "Best so far"),
    h(
      "dl",
      { class: "figures" },
      h("div", {}, h("dt", {}, "run"), h("dd", {}, parts.runLink(row))),
      h("div", { class: "result" }, h("dt", {}, `${objective.by} ${objective.metric}`), value),
    ),
    parts.waiting(question),
  ];
}

/**
 * @param {string} title
 * @param {Row[]} rows
 * @param {(row: Row) => import("./dom.js").Child} detail
 */
function list(title, rows, detail) {
  const items = rows.slice(0, MOST_LISTED).map((row) => {
    const first = h("div", { class: "row" }, parts.runLink(row, row.legend), parts.stateBadge(row));
    return h("li", {}, first, h("div", { class: "muted detail" }, detail(row)));
  });
  const href = state.link("runs", { sort: "state", order: "" });
  const card = parts.card(
    title,
    items.length > 0 && h("ul", { class: "list" }, items),
    rows.length > MOST_LISTED &&
      h("a", { href }, `${count(rows.length - MOST_LISTED, "run")} more`),
  );
  card.firstElementChild?.append(h("span", { class: "muted" }, rows.length || "none"));
  return card;
}

/**
 * @param {Table} table
 * @param {Row} row
 */
function running({ objective }, row) {
  const value = objective && row.score !== null && reading(objective.metric, row.score);
  const total = row.total_steps && ` of ${number(row.total_steps)}`;
  const step = h("span", {}, parts.progress(row), total || " steps");
  return h("div", { class: "row" }, step, value && `${objective.metric} ${value}`);
}

/** @returns {View} */
export function overview() {
  const best = h("section", { class: "card answer", "aria-label": "Best configuration" });
  const leaders = h("section", { class: "card", "aria-label": "Leading configurations" });
  const [lists, legend, heading] = [h("div", { class: "contents" }), h("div"), h("h2")];
  const notice = historyNotice();
  const charts = new Charts(notice.show);
  const curves = h("section", { class: "card" }, heading, notice.element, charts.element, legend);
  const question = new Question("compare", showComparison);

  /** @type {Table} */
  let table;

  function showComparison() {
    const comparison = question.answer;
    leaders.hidden = !comparison || comparison.groups.length < 2;
    best.setAttribute("aria-busy", String(question.pending));
    if (!comparison) return fill(best, meanwhile(table, question));
    const link = { href: state.link("sweep"), "data-key": "sweep" };
    const all = h("a", link, `All ${number(comparison.groups.length)}`);
    fill(best, answer(comparison));
    fill(
      leaders,
      h("h2", {}, "Leading configurations", all),
      ranking(comparison, comparison.groups.slice(0, 5), { brief: true }),
    );
  }

  return {
    element: h(
      "div",
      { class: "overview" },
      best,
      curves,
      h("div", { class: "stack" }, leaders, lists),
    ),
    update(latest) {
      table = latest;
      question.update(state.scope(), table.version);
      showComparison();
      const [looks, chosen] = [selection.looks(table), selection.rows(table)];
      const shown = chosen.length < table.rows.length ? `${chosen.length} of ` : "";
      const about = `${shown}${count(table.rows.length, "run")}`;
      const link = h("a", { href: state.link("curves"), "data-key": "curves" }, "All curves");
      const better = table.objective ? `, ${direction(table.objective)}` : "";
      fill(heading, "Curves", h("span", { class: "muted" }, about + better), link);
      const metric = table.objective?.metric ?? table.metrics[0];
      curves.hidden = !metric;
      charts.show(metric ? [metric] : [], { looks, version: selection.version(chosen) });
      fill(legend, parts.legend(looks.values()));
      const newest = table.rows.toSorted((a, b) => b.started - a.started);
      const failed = newest.filter((row) => ["failed", "diverged"].includes(row.outcome));
      const live = newest.filter((row) => row.state === "running");
      fill(
        lists,
        list("Running", live, (row) => running(table, row)),
        list("Failed", failed, (row) => row.reason),
      );
    },
  };
}
