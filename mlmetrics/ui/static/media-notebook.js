// The panels of some runs' media in a notebook's frame, from the answers that are stored in it.

import { h } from "./dom.js";
import { MediaPanel } from "./media-panel.js";

/** @type {NotebookMedia} */
const stored = JSON.parse(document.getElementById("stored-media")?.textContent ?? "");

/** @type {(name: string, query: Query) => string} */
const keyOf = (kind, { id, name, step, first }) =>
  JSON.stringify([kind, id, name, step, first || ""]);
const answers = new Map(
  stored.answers.map(([name, query, answer]) => [keyOf(name, query), answer]),
);

/** @type {import("./media-panel.js").Ask} */
async function ask(name, query) {
  const answer = answers.get(keyOf(name, query));
  if (!answer) throw new Error("This cell does not hold that. Open the runs with mlmetrics ui");
  return answer;
}

const panels = stored.panels.map(({ name, kind, runs }) => {
  const panel = new MediaPanel(name, kind, ask);
  panel.update(runs);
  return panel.element;
});
const note = h("p", { class: "notes" }, stored.note);
document.body.append(h("main", {}, h("div", { class: "panels" }, panels), note));
