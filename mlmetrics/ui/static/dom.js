// Builds elements. Text only ever becomes a text node or an attribute's value, never markup.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  return children
    .flat()
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function listens to the event that its name gives: `onclick`.
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * The tables that scroll, each by the label of its card, since cards come and go in a live run.
 * @param {Element} parent
 */
function scrollBoxes(parent) {
  /** @type {Map<string, Element>} */
  const boxes = new Map();
  for (const box of parent.querySelectorAll(".scroll")) {
    let key = box.closest("[aria-label]")?.getAttribute("aria-label") ?? "";
    while (boxes.has(key)) key += "+";
    boxes.set(key, box);
  }
  return boxes;
}

/**
 * As `fill`, for elements that have a state of their own and so must be these very ones.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} elements
 */
export function place(parent, elements) {
  for (const child of [...parent.children]) {
    if (!elements.some((element) => element === child)) child.remove();
  }
  elements.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index]);
  });
}

// A click is lost if its element is replaced while the button is down, as when leaving the filter
// redraws the page. So the fills around that element wait.
/** @type {Element | null} */
let pressed = null;
/** @type {Map<Element, (Child | Child[])[]>} */
const postponed = new Map();

addEventListener("mousedown", ({ target, button }) => {
  const clickable = "a, button, input[type=checkbox], label:has([type=checkbox]), summary";
  pressed = !button && target instanceof Element ? target.closest(clickable) : null;
});
for (const name of ["mouseup", "dragend", "contextmenu"]) {
  addEventListener(name, () =>
    setTimeout(() => {
      pressed = null;
      for (const [parent, children] of postponed) fill(parent, ...children);
    }),
  );
}

/**
 * Downloads these texts as one file.
 * @param {string} name
 * @param {string[]} texts
 */
export function save(name, texts) {
  const href = URL.createObjectURL(new Blob(texts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Gives `parent` these children. Those that have not changed stay, so a live update does not close
 * a menu or clear selected text. The focus returns to the element with the same `data-key`.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  if (parent.contains(pressed)) {
    postponed.set(parent, children);
    return;
  }
  postponed.delete(parent);
  const focused = document.activeElement;
  const key = parent.contains(focused) && focused?.getAttribute("data-key");
  const old = [...parent.childNodes];
  const places = new Map(
    [...scrollBoxes(parent)].map(([at, box]) => [at, { left: box.scrollLeft, top: box.scrollTop }]),
  );
  const fresh = nodes(children);
  if (fresh.some((node, index) => node.parentNode === parent && node !== old[index])) {
    parent.replaceChildren(...fresh);
  } else {
    fresh.forEach((node, index) => {
      if (!old[index]) parent.append(node);
      else if (!old[index].isEqualNode(node)) old[index].replaceWith(node);
    });
    for (const node of old.slice(fresh.length)) node.remove();
  }
  for (const [at, box] of scrollBoxes(parent)) {
    const place = places.get(at);
    if (place?.left || place?.top) box.scrollTo(place);
  }
  if (key && focused !== document.activeElement) {
    const again = parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (again instanceof HTMLElement) again.focus({ preventScroll: true });
  }
}
