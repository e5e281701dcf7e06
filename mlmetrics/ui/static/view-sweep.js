// A sweep: the ranking of its configurations, which params matter, and parallel coordinates.

import { fill, h, save } from "./dom.js";
import { count, sentence, shortened } from "./format.js";
import { Parallel } from "./parallel.js";
import * as parts from "./parts.js";
import { ranking } from "./ranking.js";
import { ask, Question, report } from "./source.js";
import * as state from "./state.js";

const MARKS = "★ cannot be ruled out as the best, and ? has a single seed.";
const DRAWING = "A dot is a run, the tick their centre, and the bar its interval.";

/** @param {Importances} importances */
function bars({ shares, notes, verdict }) {
  const rows = shares.map(([name, share]) =>
    h(
      "li",
      {},
      h("span", { class: "clip", title: name }, name),
      h("span", { class: "share" }, h("span", { style: `width:${100 * share}%` })),
      h("span", { class: "number" }, `${Math.round(100 * share)}%`),
    ),
  );
  return [h("ul", { class: "shares" }, rows), h("p", {}, verdict), parts.notes(notes)];
}

const PAPER = [
  ["Markdown", "md"],
  ["LaTeX", "tex"],
  ["CSV", "csv"],
];
const MOST_BASELINES = 200;

function question() {
  return { ...state.scope(), ...state.pick("group_by", "stat", "at", "tasks", "baseline") };
}

/** The table for a paper, as `mlmetrics compare --format` prints it. */
function downloads() {
  const status = h("span", { class: "muted" }, "Download the table");
  const buttons = PAPER.map(([name, suffix]) => {
    const onclick = () =>
      ask("paper", { ...question(), format: name.toLowerCase() }).then(
        ({ text }) => save(`comparison.${suffix}`, [text]),
        (error) => fill(status, sentence(error.message)),
      );
    return h("button", { type: "button", "data-key": suffix, onclick }, name);
  });
  return h("div", { class: "controls paper" }, status, buttons);
}

/**
 * @param {Table} table
 * @param {Group[]} groups
 */
function options({ params, metrics }, groups) {
  const chosen = state.get("baseline");
  /** @type {[string, string][]} */
  const baselines = groups
    .filter((group, index) => group.is_baseline || (group.n && index < MOST_BASELINES))
    .map((group) => [group.is_baseline ? chosen : group.test, shortened(group.name, 60)]);
  return [
    parts.menu("Repeats over", "over", [["", "seed"], ...params.filter((name) => name !== "seed")]),
    parts.menu("Group by", "group_by", [["", "all that differ"], ...new Set([...params, "run"])]),
    parts.menu("Tasks", "tasks", [["", "none"], ...new Set([...params, "job"])]),
    parts.menu("Baseline", "baseline", [["", "none"], ...baselines]),
    parts.menu("Statistic", "stat", [
      ["", "mean"],
      ["iqm", "interquartile mean"],
    ]),
    parts.menu("At the best step of", "at", [["", "the objective"], ...metrics], { by: "" }),
  ];
}

/** @returns {View} */
export function sweep() {
  const controls = h("div", { class: "controls", hidden: Boolean(report) });
  const ranked = h("section", { class: "card whole", "aria-label": "Ranking" });
  const matter = h("section", { class: "card", "aria-label": "Importance" });
  const paper = downloads();
  const parallel = new Parallel();
  const lines = parts.card("Parallel coordinates", parallel.element);
  const comparison = new Question("compare", show);
  const importance = new Question("importance", show);
  const pager = new parts.Pager(15, "configuration");
  /** @type {Table} */
  let table;

  function show() {
    const { answer } = comparison;
    fill(controls, options(table, answer?.groups ?? []));
    const over = answer?.over.length ? ` over ${answer.over.join(", ")}` : "";
    const on = answer?.tasks.length ? ` on ${count(answer.tasks.length, "task")}` : "";
    const about = answer && `${count(answer.groups.length, "configuration")}${over}${on}`;
    ranked.setAttribute("aria-busy", String(comparison.pending));
    fill(
      ranked,
      h("h2", {}, "Ranking", h("span", { class: "muted" }, about)),
      answer
        ? [
            h("p", { class: "verdict" }, answer.verdict),
            ranking(answer, pager.page(answer.groups)),
            pager.element,
            parts.notes([...answer.notes, answer.tasks.length ? MARKS : `${MARKS} ${DRAWING}`]),
            !report && paper,
          ]
        : parts.waiting(comparison),
    );
    matter.setAttribute("aria-busy", String(importance.pending));
    const shares = importance.answer;
    fill(matter, h("h2", {}, "Importance"), shares ? bars(shares) : parts.waiting(importance));
    const params = table.params.filter(
      (name) => answer?.group_by.includes(name) || name === state.get("tasks"),
    );
    lines.hidden = !params.length;
    if (table.objective && params.length) parallel.show(table, table.objective.metric, params);
  }

  return {
    element: h("div", {}, controls, h("div", { class: "sweep" }, ranked, matter, lines)),
    update(latest) {
      table = latest;
      comparison.update(question(), table.version);
      importance.update(state.scope(), table.ended);
      show();
    },
  };
}
