// The difference of two runs that a report did not store, from their pages and curves, which it did.

import { count, number } from "./format.js";

// A report's curves have six digits.
const TOLERANCE = 1e-5;

/**
 * @param {[string, string][]} first
 * @param {[string, string][]} second
 * @returns {[string, string | null, string | null][]}
 */
function changes(first, second) {
  const [a, b] = [new Map(first), new Map(second)];
  const names = [...new Set([...a.keys(), ...b.keys()])].sort();
  return names.flatMap((name) =>
    a.get(name) === b.get(name) ? [] : [[name, a.get(name) ?? null, b.get(name) ?? null]],
  );
}

/**
 * @param {RunDetail} detail
 * @returns {[string, string][]}
 */
function outcome({ row }) {
  return [
    ["outcome", row.outcome],
    ["last step", number(row.step)],
    ["reason", row.reason ?? ""],
  ];
}

/**
 * Where two whole curves part.
 * @param {Points[]} curves
 */
function compared(curves) {
  const [a, b] = curves.map(
    ({ x, y, exact }) => new Map(x.map((step, i) => [step, Number(exact[i] ?? y[i])])),
  );
  const shared = [...a.keys()].filter((step) => b.has(step)).sort((m, n) => m - n);
  const step = shared.find((each) => {
    const [u, v] = [Number(a.get(each)), Number(b.get(each))];
    return !Object.is(u, v) && !(Math.abs(u - v) <= TOLERANCE * Math.min(Math.abs(u), Math.abs(v)));
  });
  return { shared_steps: shared.length, parting: step === undefined ? null : { step } };
}

/**
 * @param {RunDetail} a
 * @param {RunDetail} b
 * @param {(metric: string, key: string) => Points | undefined} curveOf
 * @returns {Difference}
 */
export function difference(a, b, curveOf) {
  const held = [a, b].map(({ metrics }) => new Map(metrics.map((each) => [each.name, each])));
  let unknown = 0;
  const metrics = [...new Set(held.flatMap((each) => [...each.keys()]))].map((metric) => {
    const both = held.map((each) => each.get(metric));
    const [first, second] = both.map((each) => each?.best ?? each?.last ?? null);
    const whole = [a, b].flatMap(({ row }, i) => {
      const curve = curveOf(metric, row.key);
      return curve && curve.x.length === both[i]?.count ? curve : [];
    });
    const isComparable = both.every((each) => each && !each.timing);
    if (isComparable && whole.length < 2) unknown++;
    const curves =
      isComparable && whole.length === 2 ? compared(whole) : { shared_steps: null, parting: null };
    const mode = both.find((each) => each?.best != null)?.mode ?? null;
    return { metric, mode, a: first, b: second, ...curves };
  });
  const params = changes(a.params, b.params);
  const provenance = changes(a.provenance, b.provenance);
  /** @type {Difference["sections"]} */
  const sections = [
    ["Outcome", changes(outcome(a), outcome(b))],
    ["Params", params],
    ["Labels", changes(a.labels, b.labels)],
    ["Provenance", provenance],
  ];
  const causes = [
    params.length && count(params.length, "param"),
    provenance.length && count(provenance.length, "provenance field"),
  ].filter(Boolean);
  const setup = causes.length ? `differ in ${causes.join(" and ")}` : "have the same params";
  const step = Math.min(...metrics.flatMap(({ parting }) => parting?.step ?? []));
  const parts = `, and their curves part ${unknown ? "by" : "at"} step ${number(step)}`;
  const lack = `It has too few points to compare the curves of ${count(unknown, "metric")}`;
  return {
    rows: [a.row, b.row],
    sections: sections.filter(([, changed]) => changed.length),
    metrics,
    notes: [
      "This report compares these two runs' curves to five digits",
      ...(unknown ? [lack] : []),
    ],
    verdict: `The runs ${setup}${Number.isFinite(step) ? parts : ""}.`,
  };
}
