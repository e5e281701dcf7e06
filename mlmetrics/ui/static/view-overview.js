// The answer first: the best configuration, whether its lead is noise, what runs and what failed.

import { alone } from "./controls.js";
import { fill, h } from "./dom.js";
import { count, number, reading } from "./format.js";
import { Charts, historyNotice } from "./grid.js";
import { needsAttention } from "./health.js";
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

/**
 * @param {string} name
 * @param {import("./dom.js").Child} value
 */
function figure(name, value) {
  return h("div", {}, h("dt", {}, name), h("dd", {}, value));
}

/**
 * @param {Ranking} objective
 * @param {string} value
 * @param {string} [about]
 */
function result({ by, metric }, value, about) {
  const aside = about && h("dd", { class: "muted" }, about);
  return h("div", { class: "result" }, h("dt", {}, `${by} ${metric}`), h("dd", {}, value), aside);
}

/**
 * @param {Table} table
 * @param {Comparison} comparison
 */
function bestConfiguration({ rows }, comparison) {
  const { groups, group_by, objective, stat, confidence, lead } = comparison;
  const [best] = groups;
  const ends = best.interval?.map((end) => number(end, best.sd)).join(" to ");
  const interval = ends ? `, ${100 * confidence}% interval ${ends}` : "";
  const { length: tasks } = comparison.tasks;
  const basis = tasks ? `mean over ${count(tasks, "task")}` : `${stat} of ${best.n} runs`;
  const only = best.runs.length === 1 && rows.find((row) => row.key === best.runs[0]);
  const params = group_by.flatMap((name, i) =>
    best.params[i] === null ? [] : [[name, best.params[i]]],
  );
  const isLong = params.length > 3 || params.some(([, text]) => text.length > 24);
  // With a baseline, the verdict is about that and not about the lead.
  const isAboutLead = lead !== "alone" && !groups.some((group) => group.is_baseline);
  const badge = isAboutLead && h("span", { class: `lead ${lead}` }, LEADS[lead]);
  return [
    h("h2", {}, groups.length > 1 ? "Best configuration" : "Result", badge),
    h(
      "dl",
      { class: isLong ? "figures many" : "figures" },
      result(objective, number(best.mean, best.sd), best.n > 1 ? `${basis}${interval}` : ""),
      only && figure("run", parts.runLink(only)),
      params.map(([name, text]) => figure(name, text)),
    ),
    h("p", { class: "verdict" }, comparison.verdict),
    parts.notes(comparison.notes),
  ];
}

/**
 * The best single run stands in where there are no configurations to compare: while the first runs
 * train, and where runs have no params.
 * @param {Table} table
 * @param {Question<"compare">} question
 */
function answer(table, question) {
  const { answer: comparison, error } = question;
  const { rows, leader, objective } = table;
  const row = rows.find((each) => each.key === leader);
  const isUnsorted = comparison?.groups.length === 1 && rows.length > 1 && !comparison.over.length;
  if (row && objective && (error || isUnsorted)) {
    const value = result(objective, reading(objective.metric, row.score));
    return [
      h("h2", {}, row.live ? "Best so far" : "Best run"),
      h("dl", { class: "figures" }, value, figure("run", parts.runLink(row))),
      comparison ? parts.notes([comparison.verdict, ...comparison.notes]) : parts.waiting(question),
    ];
  }
  if (comparison) return bestConfiguration(table, comparison);
  return [h("h2", {}, "Best configuration"), parts.waiting(question)];
}

/**
 * The first five configurations, or where none is repeated the first five runs.
 * @param {Table} table
 * @param {Comparison | null} comparison
 */
function leading({ rows, objective }, comparison) {
  /** @type {(view: string, amount: number) => HTMLElement} */
  const all = (view, amount) =>
    h("a", { ...state.link(view), "data-key": view }, `All ${number(amount)}`);
  if (
    comparison &&
    comparison.groups.length > 1 &&
    comparison.groups.some((group) => group.n > 1)
  ) {
    return [
      h("h2", {}, "Leading configurations", all("sweep", comparison.groups.length)),
      ranking(comparison, comparison.groups.slice(0, 5), { brief: true }),
    ];
  }
  const best = rows.filter(parts.isRanked).slice(0, 5);
  if (!objective || best.length < 2) return [];
  const cells = best.map((row) => [
    parts.runLink(row, row.legend),
    parts.badge(row),
    reading(objective.metric, row.score),
  ]);
  return [
    h("h2", {}, "Leading runs", all("runs", rows.length)),
    parts.simpleTable(["run", "outcome", `>${objective.metric}`], cells),
  ];
}

/**
 * @param {string} title
 * @param {Row[]} rows
 * @param {(row: Row) => import("./dom.js").Child} detail
 * @param {Table["elsewhere"]} [elsewhere]
 */
function list(title, rows, detail, elsewhere = []) {
  const items = rows.slice(0, MOST_LISTED).map((row) => {
    const first = h("div", { class: "row" }, parts.runLink(row, row.legend), parts.badge(row));
    return h("li", {}, first, h("div", { class: "muted detail" }, detail(row)));
  });
  const link = state.link("runs", { sort: "outcome", order: "" });
  const card = parts.card(
    title,
    items.length > 0 && h("ul", { class: "list" }, items),
    rows.length > MOST_LISTED && h("a", link, `${count(rows.length - MOST_LISTED, "run")} more`),
    elsewhere.slice(0, MOST_LISTED).map(([job, runs]) => {
      const isShown = [job, "*"].includes(state.get("job"));
      const text = isShown ? `of ${job} that the filter hides` : `in the job ${job}`;
      const changes = isShown ? { where: "" } : { ...state.OF_A_JOB, job };
      const own = { ...state.anchor(changes), "data-key": `job ${job}` };
      return h("p", {}, h("a", own, `${count(runs, "run")} ${text}`));
    }),
  );
  const others = elsewhere.reduce((sum, [, runs]) => sum + runs, 0);
  const amount = others ? `${rows.length} here, ${others} elsewhere` : rows.length || "none";
  card.firstElementChild?.append(h("span", { class: "muted" }, amount));
  return card;
}

/**
 * @param {Table} table
 * @param {Row} row
 */
function running({ objective }, row) {
  const latest = row.broken[0] ?? row.score;
  const value = objective && latest !== null && reading(objective.metric, latest);
  const total = row.total_steps && ` of ${number(row.total_steps)}`;
  const step = h("span", {}, !total && "step ", parts.progress(row), total || "");
  return h("div", { class: "row" }, step, value && `${objective.metric} ${value}`);
}

/** @returns {View} */
export function overview() {
  const best = h("section", { class: "card answer", "aria-label": "Best configuration" });
  const urgent = h("section", { class: "card attention", "aria-label": "Needs attention" });
  const leaders = h("section", { class: "card", "aria-label": "Leaders" });
  const [lists, legend, heading] = [h("div", { class: "contents" }), h("div"), h("h2")];
  const notice = historyNotice();
  const charts = new Charts(notice.show);
  const curves = h("section", { class: "card" }, heading, notice.element, charts.element, legend);
  const question = new Question("compare", showComparison);

  /** @type {Table} */
  let table;

  function showComparison() {
    best.setAttribute("aria-busy", String(question.pending));
    fill(best, answer(table, question));
    fill(leaders, (question.answer || question.error) && leading(table, question.answer));
  }

  return {
    element: h(
      "div",
      { class: "overview" },
      urgent,
      best,
      curves,
      h("div", { class: "stack" }, leaders, lists),
    ),
    update(latest) {
      table = latest;
      question.update({ ...state.scope(), ...state.pick("tasks", "baseline") }, table.version);
      fill(urgent, needsAttention(table));
      showComparison();
      const [looks, chosen] = [selection.looks(table), selection.rows(table)];
      const shown = chosen.length < table.rows.length ? `${chosen.length} of ` : "";
      const about = `${shown}${count(table.rows.length, "run")}`;
      const link = h("a", { ...state.link("curves"), "data-key": "curves" }, "All curves");
      const better = table.objective ? `, ${direction(table.objective)}` : "";
      fill(heading, "Curves", h("span", { class: "muted" }, about + better), link);
      const metric = table.objective?.metric ?? table.metrics[0];
      curves.hidden = !metric;
      charts.show(metric ? [alone(metric)] : [], { looks, version: selection.version(chosen) });
      const logged = chosen.filter((row) => row.values[0] !== null);
      fill(legend, parts.legend(logged.flatMap((row) => looks.get(row.key) ?? [])));
      const newest = table.rows.toSorted((a, b) => b.started - a.started);
      const failed = newest.filter(
        (row) => parts.hasFailed(row) && !(row.live && row.outcome === "stalled"),
      );
      const live = newest.filter((row) => row.state === "running");
      fill(
        lists,
        list("Running", live, (row) => running(table, row), table.elsewhere),
        list("Failed", failed, (row) => row.reason),
      );
    },
  };
}
