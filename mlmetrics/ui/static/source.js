// Where answers come from: the server, or in a report the answers that were stored in the page.

import { difference } from "./stored-diff.js";

/** @param {string} id */
async function unpacked(id) {
  const bytes = atob(document.getElementById(id)?.textContent ?? "");
  const packed = new Uint8Array(bytes.length).map((_, index) => bytes.charCodeAt(index));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream, { headers: { "Content-Type": "text/javascript" } });
}

/** @type {Stored | null} */
export const report = document.getElementById("stored-answers")
  ? await (await unpacked("stored-answers")).json()
  : null;

/** @type {Promise<PlotlyApi>} */
export const plotly = (async () => {
  const script = document.createElement("script");
  script.src = report
    ? URL.createObjectURL(await (await unpacked("stored-plotly")).blob())
    : "plotly.min.js";
  await new Promise((resolve, reject) => {
    script.onload = resolve;
    script.onerror = () => reject(new Error("The chart library could not be loaded."));
    document.head.append(script);
  });
  return globalThis.Plotly;
})();

/** The server did not answer at all. */
export class Unreachable extends Error {}

/**
 * The same text for the same question.
 * @param {string} name
 * @param {Query} query
 */
export function path(name, query) {
  const search = new URLSearchParams();
  for (const [key, value] of Object.entries(query)) {
    for (const each of [value].flat()) if (each) search.append(key, each);
  }
  search.sort();
  return `api/${name}?${search}`;
}

const stored = new Map(report?.answers.map(([name, query, answer]) => [path(name, query), answer]));

/**
 * @param {string} name
 * @param {Query} query
 * @returns {any}
 */
function lookUp(name, query) {
  const missing = { error: "This report does not hold that. Open the runs with mlmetrics ui" };
  if (name === "run") return stored.get(path(name, { id: query.id })) ?? missing;
  if (name === "diff") return lookUpDifference([query.id ?? []].flat()) ?? missing;
  if (name !== "curves") return stored.get(path(name, { ...query, since: "" })) ?? missing;
  // A report has one answer for all the runs, and no more detail for a zoom.
  const { run = [], job, name: metric, x, smooth, band } = query;
  /** @type {(more: Query) => Curves | undefined} */
  const curves = (more) =>
    /** @type {any} */ (stored.get(path(name, { name: metric, x, ...more })));
  const wanted = curves({ smooth, band, job: band && job });
  const raw = smooth?.length && !band ? curves({})?.lines : [];
  const lines = wanted?.lines
    ?.map((line, index) => ({ ...line, raw: raw?.[index] ?? null }))
    .filter((line) => line.runs.some((key) => run.includes(key)));
  return wanted ? { ...wanted, lines } : missing;
}

/** @param {string[]} keys */
function lookUpDifference(keys) {
  // A report has each pair of runs in one order, and not every pair.
  const held = [keys, keys.toReversed()].map((id) => stored.get(path("diff", { id })));
  const [a, b] = keys.map((id) => lookUp("run", { id }));
  if (held.some(Boolean) || keys.length !== 2 || a.error || b.error) return held.find(Boolean);
  return difference(a, b, (name, key) => lookUp("curves", { name, run: [key] }).lines?.[0]);
}

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
async function request(url, signal) {
  const response = await fetch(url, { signal }).catch((error) => {
    throw signal?.aborted ? error : new Unreachable("The server is not answering.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Rejects with an error whose message is for the user.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Query} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Name]>}
 */
export async function ask(name, query, signal) {
  const answer = report ? lookUp(name, query) : await request(path(name, query), signal);
  if (answer?.error) throw new Error(answer.error);
  return answer;
}

/**
 * A question that is asked again when it changes, or when the runs do. A new question cancels the
 * last. A new `version` waits for it, so that a slow answer is not cancelled for ever by live runs.
 * @template {keyof Answers} Name
 */
export class Question {
  /** @type {Answers[Name] | null} */
  answer = null;
  error = "";
  /** Whether the answer, if there is one, is to another question. */
  pending = false;
  #path = "";
  #version = "";
  /** @type {AbortController | null} */
  #asking = null;

  /**
   * @param {Name} name
   * @param {() => void} onAnswer
   */
  constructor(name, onAnswer) {
    this.name = name;
    this.onAnswer = onAnswer;
  }

  /**
   * @param {Query} query
   * @param {string} version
   */
  update(query, version) {
    const next = path(this.name, query);
    const stale = version !== this.#version;
    this.#version = version;
    if (next !== this.#path) {
      this.#asking?.abort();
      this.#path = next;
      this.pending = true;
      this.#ask(query);
    } else if (stale && !this.#asking) this.#ask(query);
  }

  /** @param {Query} query */
  async #ask(query) {
    const [asking, version] = [new AbortController(), this.#version];
    this.#asking = asking;
    const began = performance.now();
    const result = await ask(this.name, query, asking.signal).catch((/** @type {Error} */ e) => e);
    if (asking.signal.aborted) return;
    // The page says once that the server has gone, and keeps what it shows.
    if (result instanceof Unreachable) {
      this.#asking = null;
      this.#path = "";
      return;
    }
    this.pending = false;
    this.answer = result instanceof Error ? null : result;
    this.error = result instanceof Error ? result.message : "";
    this.onAnswer();
    // The server rests for as long as it worked, since it may share a machine with the training.
    await new Promise((resolve) => setTimeout(resolve, performance.now() - began));
    if (asking.signal.aborted) return;
    this.#asking = null;
    if (version !== this.#version) this.#ask(query);
  }
}
