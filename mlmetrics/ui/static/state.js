// What is shown lives in the URL's fragment, so that reload, Back and a pasted link all work.

/** @type {(() => void)[]} */
const listeners = [];
let current = new URLSearchParams(location.hash.slice(1));

function changed() {
  current = new URLSearchParams(location.hash.slice(1));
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
 * The link to the present state with these changes. An empty value removes a name.
 * @param {Query} changes
 */
export function href(changes) {
  const next = new URLSearchParams(current);
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const each of Array.isArray(value) ? value : value ? [value] : []) next.append(name, each);
  }
  return `#${String(next).replaceAll("%2F", "/").replaceAll("%2C", ",")}`;
}

/**
 * @param {Query} changes
 * @param {{replace?: boolean}} [options] `replace` adds no entry to the history, as when typing.
 */
export function set(changes, { replace = false } = {}) {
  const url = href(changes);
  if (url === href({})) return;
  history[replace ? "replaceState" : "pushState"](null, "", url);
  changed();
}

/**
 * The link to a view, without what belongs to the page of one run or two.
 * @param {string} view
 * @param {Query} [changes]
 */
export function link(view, changes = {}) {
  return href({ view, id: "", zoom: "", ...changes });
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
