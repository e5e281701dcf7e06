// What is shown lives in the URL's fragment, so that reload, Back and a pasted link all work.

import * as scroll from "./scroll.js";

/** Clears what may make no sense in another job. */
export const OF_A_JOB = Object.fromEntries(
  "run where metric mode over group_by tasks baseline at x colour band zoom brush step"
    .split(" ")
    .map((name) => [name, ""]),
);

/** @type {(() => void)[]} */
const listeners = [];
let current = new URLSearchParams(location.hash.slice(1));
// The name whose control is being typed in or dragged.
let editing = "";

function changed() {
  scroll.remember();
  current = new URLSearchParams(location.hash.slice(1));
  editing = "";
  for (const listener of listeners) listener();
}

addEventListener("hashchange", changed);

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** @param {string} name */
export function get(name) {
  return current.get(name) ?? "";
}

/** @param {string} name */
export function all(name) {
  return current.getAll(name);
}

/**
 * The URL of the present state with these changes. An empty value removes a name.
 * @param {Query} changes
 */
function href(changes) {
  const next = new URLSearchParams(current);
  for (const [name, value] of Object.entries(changes)) {
    const values = Array.isArray(value) ? value : value ? [value] : [];
    if (JSON.stringify(values) === JSON.stringify(all(name))) continue;
    next.delete(name);
    for (const each of values) next.append(name, each);
  }
  return `#${String(next).replaceAll("%2F", "/").replaceAll("%2C", ",")}`;
}

/**
 * @param {Query} changes
 * @param {{replace?: boolean}} [options] `replace` adds no entry to the history.
 */
export function set(changes, { replace = false } = {}) {
  const url = href(changes);
  if (url === href({})) return;
  if (replace) history.replaceState(history.state, "", url);
  else history.pushState(null, "", url);
  changed();
}

/**
 * Writes into the URL what the page chose while it drew, so that a pasted link chooses the same.
 * @param {Query} changes
 */
export function record(changes) {
  const url = href(changes);
  if (url === href({})) return;
  history.replaceState(history.state, "", url);
  current = new URLSearchParams(location.hash.slice(1));
}

/**
 * The listeners of a control that is typed in or dragged. Each use is one entry of the history.
 * @param {string} name
 * @param {() => string} value
 */
export function control(name, value) {
  return {
    oninput() {
      if (value() === get(name)) return;
      set({ [name]: value() }, { replace: editing === name });
      editing = name;
    },
    onchange() {
      editing = "";
    },
  };
}

/**
 * The attributes of a link that makes these changes. They apply to the state at the click, which
 * may be newer than the link.
 * @param {Query} changes
 */
export function anchor(changes) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    set(changes);
  };
  return { href: href(changes), onclick };
}

/**
 * The attributes of a link to a view, without what belongs to the one that is left.
 * @param {string} view
 * @param {Query} [changes]
 */
export function link(view, changes = {}) {
  return anchor({ view, id: "", zoom: "", more: "", toggled: "", ...changes });
}

/**
 * The change that adds a value to those of a name, or takes it out.
 * @param {string} name
 * @param {string} value
 * @param {boolean} wanted
 */
export function including(name, value, wanted) {
  if (all(name).includes(value) === wanted) return {};
  return { [name]: wanted ? [...all(name), value] : all(name).filter((each) => each !== value) };
}

/**
 * These names' values, as a query.
 * @param {string[]} names
 * @returns {Query}
 */
export function pick(...names) {
  return Object.fromEntries(names.map((name) => [name, all(name)]));
}

/** Which runs there are, and what they are judged by. */
export function scope() {
  return pick("job", "where", "metric", "mode", "by", "over");
}
