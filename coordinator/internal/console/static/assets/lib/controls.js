// The buttons, forms and messages that the pages share.

import { fill, h } from "./dom.js";
import { capitalized } from "./format.js";
import { icon } from "./icons.js";
import { prose } from "./text.js";

/** @import {Child} from "./dom.js" */
/** @import {IconName} from "./icons.js" */

const TOAST_MS = 8000;

export function brand() {
  return h("span", "brand", h("img", { src: "assets/icon.svg", alt: "" }), "Berth");
}

/**
 * A button that is busy while its action runs, and reports a failure.
 * @param {string} label
 * @param {{icon?: IconName, kind?: string}} look kind is any of "primary", "danger", "quiet" and "bare"
 * @param {() => unknown} action
 */
export function button(label, look, action) {
  const element = h(
    "button",
    { type: "button", class: `button ${look.kind ?? ""}`, title: look.icon && label },
    look.icon && icon(look.icon),
    h("span", "label", label),
  );
  element.addEventListener("click", () => whileBusy(element, action).catch(toast));
  return element;
}

/**
 * A form that is busy while submit runs. A failure shows at its foot, and
 * leaves what was typed.
 * @param {string} className
 * @param {() => Promise<void>} submit
 * @param {...Child} children
 */
export function form(className, submit, ...children) {
  const failure = h("div", "failure");
  const element = h("form", className, ...children, failure);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    fill(failure);
    whileBusy(element, submit).catch((error) => fill(failure, problem(error)));
  });
  return element;
}

/**
 * Runs action unless one is running. Disabling the element would drop the focus.
 * @param {HTMLElement} element
 * @param {() => unknown} action
 */
async function whileBusy(element, action) {
  if (element.hasAttribute("aria-busy")) return;
  element.setAttribute("aria-busy", "true");
  try {
    await action();
  } finally {
    element.removeAttribute("aria-busy");
  }
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h("label", "field", h("span", "field-name", label), control, hint && h("span", "hint", hint));
}

/**
 * Has Enter submit the form of a text area, and Shift+Enter break the line.
 * @param {HTMLTextAreaElement} area
 */
export function submitOnEnter(area) {
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    area.form?.requestSubmit();
  });
  return area;
}

/** @param {unknown} error */
export function explain(error) {
  return prose(capitalized(error instanceof Error ? error.message : String(error)));
}

/** @param {unknown} error */
export function problem(error) {
  return h("p", { class: "problem", role: "alert" }, icon("alert"), h("span", {}, explain(error)));
}

/**
 * Reports a failure that has no place of its own on the page.
 * @param {unknown} error
 */
export function toast(error) {
  document.querySelector(".toast")?.remove();
  const element = document.body.appendChild(h("div", "toast", problem(error)));
  setTimeout(() => element.remove(), TOAST_MS);
}

/**
 * What stands in for content that is missing.
 * @param {IconName} picture
 * @param {string} title
 * @param {Child} text
 * @param {Child} [action]
 */
export function emptyState(picture, title, text, action) {
  return h("div", "empty", icon(picture), h("h2", {}, title), h("p", {}, text), action);
}

/** @param {string} label */
export function loading(label) {
  return h("p", { class: "loading", role: "status" }, h("span", "spinner"), label);
}

/**
 * A heading that opens on a body, which is made only once it is to be seen.
 * @param {{class: string, open?: boolean}} options
 * @param {Child} summary
 * @param {() => Child} body
 */
export function disclosure(options, summary, body) {
  const element = h("details", options, h("summary", {}, icon("chevron"), summary));
  const build = () => element.append(h("div", "body", body()));
  if (options.open) build();
  else element.addEventListener("toggle", build, { once: true });
  return element;
}

/**
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const head = columns.map((column) => h("th", { scope: "col" }, column));
  const body = rows.map((row) => h("tr", {}, ...row.map((cell) => h("td", {}, cell))));
  return h("div", "card table", h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/**
 * Asks before something that can't be undone. Escape declines.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  const dialog = h("dialog", { "aria-label": question }, h("h2", {}, question), h("p", {}, consequence));
  const decline = button("Keep it", {}, () => dialog.close());
  const accept = button(verb, { kind: "danger" }, () => dialog.close(verb));
  dialog.append(h("div", "buttons", decline, accept));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === verb);
    });
  });
}
