// Shows one end of a long text, until the reader asks for all of it.

import { button } from "../lib/controls.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";

const LINES = 14;
const CHARACTERS = 2000;

/** @param {string} text */
function head(text) {
  return text.slice(0, CHARACTERS).split("\n", LINES).join("\n");
}

/** @param {string} text */
export function tail(text) {
  return text.slice(-CHARACTERS).split("\n").slice(-LINES).join("\n");
}

/**
 * @param {string} text
 * @param {"head" | "tail"} end the one to show
 * @param {(text: string) => Node} draw
 * @param {string} [code] the class of the pre that holds text, if it is code
 */
export function folded(text, end, draw, code) {
  const whole = text.replace(/\n$/, "");
  const part = end === "head" ? head(whole) : tail(whole);
  const body = code ? h("pre", code, draw(part)) : h("p", {}, draw(part));
  if (part === whole) return body;

  const lines = whole.split("\n").length;
  const more = lines > LINES ? `Show all ${count(lines, "line")}` : "Show all";
  const toggle = button(more, { kind: "unfold" }, () => {
    const open = toggle.ariaExpanded !== "true";
    toggle.ariaExpanded = String(open);
    fill(toggle, open ? "Show less" : more);
    fill(body, draw(open ? whole : part));
  });
  toggle.ariaExpanded = "false";
  return h("div", "fold", end === "head" ? [body, toggle] : [toggle, body]);
}
