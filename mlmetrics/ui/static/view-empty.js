// What to do when there is no run to show.

import { fill, h } from "./dom.js";
import * as state from "./state.js";

const code = (/** @type {string} */ text) => h("code", {}, text);

/** @param {string} location */
function isServer(location) {
  return /^https?:/.test(location);
}

/**
 * How to get a run to a location.
 * @param {string} location
 */
function example(location) {
  if (isServer(location)) {
    const sinks = [code("pushgateway"), " or ", code("remote-write")];
    return h(
      "p",
      {},
      "Training sends runs there with the sink ",
      sinks,
      ", and ",
      code("mlmetrics export"),
      " sends those on disk.",
    );
  }
  const init = location === ".mlmetrics" ? "" : `mlmetrics.init(dir=${JSON.stringify(location)})\n`;
  const isPath = !/^mlflow=|:\/\//.test(location);
  return isPath && h("pre", {}, `import mlmetrics\n\n${init}mlmetrics.log("loss", 0.42, step=1)`);
}

/** @param {Table} table */
function advice({ total, errors, locations, job, jobs }) {
  if (total) {
    const everything = state.anchor({ where: "", job: "*" });
    const isKnown = job === "*" || jobs.some(([name]) => name === job);
    return [
      h("h1", {}, isKnown ? "No run passes the filter" : `The job ${job} has no runs`),
      h("a", everything, "Show all runs"),
    ];
  }
  if (errors.length) {
    const server = locations.find(isServer);
    const check = server ? "the address, and that its server is up" : "the location";
    return [
      h("h1", {}, "The runs cannot be read"),
      h("p", {}, `Check ${check}. This page keeps trying.`),
      server &&
        h("p", {}, "To test the connection and the credentials of a Pushgateway or a Prometheus:"),
      server &&
        h(
          "pre",
          {},
          `mlmetrics doctor --to pushgateway=${server}\nmlmetrics doctor --prometheus ${server}`,
        ),
    ];
  }
  return [
    h("h1", {}, "No runs yet"),
    h(
      "p",
      {},
      "A run that is logged to ",
      code(locations.join(" or ")),
      " appears here by itself.",
    ),
    example(locations[0]),
    h("p", {}, "For runs or event files elsewhere, use ", code("mlmetrics ui LOCATION"), "."),
  ];
}

/** @returns {View} */
export function empty() {
  const element = h("div", { class: "card blank" });
  return { element, update: (table) => fill(element, advice(table)) };
}
