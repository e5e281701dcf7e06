// An image with its caption. A click shows it large.

import { h } from "./dom.js";

// An image is enlarged by a whole factor up to about this size, so that its pixels stay square.
const COMFORTABLE = { width: 520, height: 220 };

/**
 * @param {Picture} item
 * @param {string} name
 */
export function picture({ image: src, caption }, name) {
  const alt = caption ?? name;
  const onload = () => {
    const { naturalWidth: width, naturalHeight: height } = image;
    const factor = Math.floor(Math.min(COMFORTABLE.width / width, COMFORTABLE.height / height));
    image.classList.toggle("pixels", factor > 1);
    image.style.width = `${width * Math.max(factor, 1)}px`;
  };
  const image = h("img", { src, alt, onload });
  const onclick = () => {
    const large = h("img", { src, alt, class: image.className });
    /** @type {HTMLDialogElement} */
    const dialog = h(
      "dialog",
      { class: "enlarged", onclick: () => dialog.close(), onclose: () => dialog.remove() },
      large,
      caption && h("p", {}, caption),
    );
    document.body.append(dialog);
    dialog.showModal();
  };
  const button = h("button", { type: "button", title: "Enlarge", onclick }, image);
  return h("figure", { class: "picture" }, button, caption && h("p", {}, caption));
}
