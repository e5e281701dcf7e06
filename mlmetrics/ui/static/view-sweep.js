// A sweep: the ranking of its configurations, which params matter, and parallel coordinates.

import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { Parallel } from "./parallel.js";
import * as parts from "./parts.js";
import { ranking } from "./ranking.js";
import { Question, report } from "./source.js";
import * as state from "./state.js";

const KEY =
  "★ cannot be ruled out as the best, and ? has a single run. " +
  "A dot is a run, the tick their centre, and the bar its interval";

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

/** @param {Table} table */
function options({ params, metrics }) {
  return [
    parts.menu("Repeats over", "over", [["", "seed"], ...params.filter((name) => name !== "seed")]),
    parts.menu("Group by", "group_by", [["", "all that differ"], ...new Set([...params, "run"])]),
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
  const parallel = new Parallel();
  const lines = parts.card("Parallel coordinates", parallel.element);
  const comparison = new Question("compare", show);
  const importance = new Question("importance", show);
  const pager = new parts.Pager(15, "configuration");
  /** @type {Table} */
  let table;

  function show() {
    const { answer } = comparison;
    const over = answer?.over.length ? ` over ${answer.over.join(", ")}` : "";
    const about = answer && `${count(answer.groups.length, "configuration")}${over}`;
    ranked.setAttribute("aria-busy", String(comparison.pending));
    fill(
      ranked,
      h("h2", {}, "Ranking", h("span", { class: "muted" }, about)),
      answer
        ? [
            h("p", { class: "verdict" }, answer.verdict),
            ranking(answer, pager.page(answer.groups)),
            pager.element,
            parts.notes([...answer.notes, KEY]),
          ]
        : parts.waiting(comparison),
    );
    matter.setAttribute("aria-busy", String(importance.pending));
    const shares = importance.answer;
    fill(matter, h("h2", {}, "Importance"), shares ? bars(shares) : parts.waiting(importance));
    const params = table.params.filter((name) => answer?.group_by.includes(name));
    lines.hidden = !params.length;
    if (table.objective && params.length) parallel.show(table, table.objective.metric, params);
  }

  return {
    element: h("div", {}, controls, h("div", { class: "sweep" }, ranked, matter, lines)),
    update(latest) {
      table = latest;
      fill(controls, options(table));
      const scope = state.scope();
      comparison.update({ ...scope, ...state.pick("group_by", "stat", "at") }, table.version);
      importance.update(scope, table.ended);
      show();
    },
  };
}
