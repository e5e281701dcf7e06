// Keeps the table of runs up to date, and shows the view that the URL names.

import { h } from "./dom.js";
import { closeUnusedCharts } from "./grid.js";
import { Header } from "./header.js";
import * as scroll from "./scroll.js";
import * as selection from "./selection.js";
import { ask, path, report, Unreachable } from "./source.js";
import * as state from "./state.js";
import { curves } from "./view-curves.js";
import { diff } from "./view-diff.js";
import { empty } from "./view-empty.js";
import { media } from "./view-media.js";
import { overview } from "./view-overview.js";
import { run } from "./view-run.js";
import { runs } from "./view-runs.js";
import { sweep } from "./view-sweep.js";

const POLL_MS = 2000;
const VIEWS = new Map(Object.entries({ runs, curves, media, sweep, run, diff }));

const header = new Header();
const main = h("main", { tabindex: -1 }, h("p", { class: "empty loading" }, "Reading the runs…"));
const status = { refusal: "", offline: false };
/** @type {Table | null} */
let table = null;
/** @type {{make: () => View, view: View} | null} */
let shown = null;
// The question that `table` answers, and the one that was asked last.
let [answered, asked] = ["", ""];
let timer = 0;

function draw() {
  if (table && answered === asked) selection.follow(table);
  header.update(table, status);
  main.setAttribute("aria-busy", String(answered !== asked));
  // What is drawn may be of other runs than those that were asked for.
  main.hidden = (!table || answered !== asked) && Boolean(status.refusal);
  if (!table || answered !== asked) return;
  const named = VIEWS.get(state.get("view")) ?? overview;
  const isPage = named === run || named === diff;
  const make = table.rows.length || (isPage && table.total) ? named : empty;
  if (shown?.make !== make) {
    const hadFocus = main.contains(document.activeElement);
    shown = { make, view: make() };
    main.replaceChildren(shown.view.element);
    scrollTo(0, 0);
    if (hadFocus) main.focus({ preventScroll: true });
  }
  shown.view.update(table);
  closeUnusedCharts();
  scroll.restore();
  const subject = isPage ? state.all("id").join(" and ") : table.job.replace(/^\*$/, "");
  document.title = [subject, "mlmetrics"].filter(Boolean).join(" · ");
}

async function poll() {
  clearTimeout(timer);
  const question = path("runs", state.scope());
  asked = question;
  const since = question === answered ? table?.version : "";
  const result = await ask("runs", { ...state.scope(), since }).catch(
    (/** @type {Error} */ e) => e,
  );
  if (question !== asked) return;
  const before = JSON.stringify(status);
  status.offline = result instanceof Unreachable;
  status.refusal = result instanceof Error && !status.offline ? result.message : "";
  clearTimeout(timer);
  if (!report) timer = setTimeout(() => document.hidden || poll(), POLL_MS);
  if (result && !(result instanceof Error)) {
    [table, answered] = [result, question];
    // The job that was chosen for the user goes into the URL, so that a new job does not replace it.
    if (!state.get("job") && table.total) {
      answered = path("runs", { ...state.scope(), job: table.job });
      asked = answered;
      return state.set({ job: table.job }, { replace: true });
    }
  }
  if (result || before !== JSON.stringify(status)) draw();
}

document.body.append(header.element, main);
document.addEventListener("visibilitychange", () => document.hidden || report || poll());
state.onChange(() => {
  if (path("runs", state.scope()) !== asked) poll();
  draw();
});
poll();
draw();
