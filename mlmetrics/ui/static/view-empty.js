// What to do when there is no run to show.

import { fill, h } from "./dom.js";
import * as state from "./state.js";

const EXAMPLE = `import mlmetrics

mlmetrics.log("loss", 0.42, step=1)`;

/** @param {Table} table */
function advice({ total, errors, locations }) {
  if (total) {
    const everything = state.href({ where: "", job: "*" });
    return [h("h1", {}, "No run passes the filter"), h("a", { href: everything }, "Show all runs")];
  }
  if (errors.length) {
    const check = h("code", {}, "mlmetrics doctor");
    return [
      h("h1", {}, "The runs cannot be read"),
      h("p", {}, "Check the address, and that its server is up. This page keeps trying."),
      h("p", {}, check, " tests the connection and the credentials."),
    ];
  }
  return [
    h("h1", {}, "No runs yet"),
    h("p", {}, `A run that is logged to ${locations.join(" or ")} appears here by itself.`),
    h("pre", {}, EXAMPLE),
    h(
      "p",
      {},
      "For runs or event files elsewhere, use ",
      h("code", {}, "mlmetrics ui LOCATION"),
      ".",
    ),
  ];
}

/** @returns {View} */
export function empty() {
  const element = h("div", { class: "card blank" });
  return { element, update: (table) => fill(element, advice(table)) };
}
