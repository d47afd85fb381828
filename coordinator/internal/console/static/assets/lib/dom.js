// Makes elements. A string always becomes a text node, and is never parsed.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * Makes an element. A function under "onclick" listens for "click", and an
 * attribute or a child that is false or undefined is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] a string is the class
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * Returns a function that fills element, but only when its data has changed.
 * That keeps the focus and the selection through updates that bring no news.
 * @template T
 * @param {Element} element
 * @param {(data: T) => Child} draw
 * @returns {(data: T) => void}
 */
export function redrawer(element, draw) {
  let drawn = "";
  return (data) => {
    const json = JSON.stringify([data]);
    if (json !== drawn) fill(element, draw(data));
    drawn = json;
  };
}

/**
 * Has the browser save a response as a file, whatever type it claims to be.
 * @param {Response} response
 * @param {string} name
 */
export async function save(response, name) {
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} title */
export function setTitle(title) {
  document.title = `${title} · Berth`;
}
