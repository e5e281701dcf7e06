// Back and Forward return to where the page was scrolled. The browser cannot do that itself, since
// a view is drawn only once its answers have come.

/** How far the window, and each list of runs, was scrolled. @type {Map<string, number[]>} */
const places = new Map();
/** @type {number[] | undefined} */
let wanted;
let entry = nameEntry();

/** A name for the present entry of the history. */
function nameEntry() {
  if (!history.state) history.replaceState(String(Math.random()), "");
  return String(history.state);
}

function boxes() {
  return [document.documentElement, ...document.querySelectorAll(".virtual")];
}

/** To be called when the URL has changed, before anything is drawn. */
export function remember() {
  const next = nameEntry();
  if (next === entry) return;
  places.set(entry, wanted ?? boxes().map((box) => box.scrollTop));
  entry = next;
  wanted = places.get(entry);
}

/** As far as the page allows so far. It is tried again as the page grows, until the user acts. */
export function restore() {
  if (!wanted) return;
  for (const [index, box] of boxes().entries()) box.scrollTop = wanted[index] ?? 0;
  if (wanted.every((top, i) => Math.abs((boxes()[i]?.scrollTop ?? -2) - top) < 2)) {
    wanted = undefined;
  }
}

history.scrollRestoration = "manual";
new ResizeObserver(restore).observe(document.body);
for (const name of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(name, () => (wanted = undefined), { capture: true, passive: true });
}
