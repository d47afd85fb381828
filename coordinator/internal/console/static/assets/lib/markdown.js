// Lays out the Markdown that models write: paragraphs, headings, lists, code and
// bold. Links, images and HTML stay as they were typed, so a message can neither
// load anything nor disguise where it leads.

import { h } from "./dom.js";
import { exact, prose } from "./text.js";

/** A longer message is shown as it is. */
const MAX_LENGTH = 64 * 1024;

const FENCE = /^\s*`{3,}/;
const FENCE_END = /^\s*`{3,}\s*$/;
const HEADING = /^#{1,6} +/;
const ITEM = /^ {0,8}(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_ROW = /^\|/;
const SPAN = /(`[^`\n]+`|\*\*[^*\n]+\*\*)/;

/** @param {string} text */
export function markdown(text) {
  if (text.length > MAX_LENGTH) return h("div", "markdown", h("p", {}, prose(text)));
  const lines = text.split(/\r?\n/);
  let at = 0;

  /** @param {(line: string) => boolean} belongs */
  const takeWhile = (belongs) => {
    const start = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(start, at);
  };

  const block = () => {
    const first = lines[at];
    if (FENCE.test(first)) {
      at++;
      const code = takeWhile((line) => !FENCE_END.test(line));
      at++;
      const language = first.replace(FENCE, "").trim();
      return h("pre", {}, language && h("small", {}, prose(language)), exact(code.join("\n")));
    }
    if (HEADING.test(first)) return h("h3", {}, spans(lines[at++].replace(HEADING, "")));
    if (ITEM.test(first)) return list(takeWhile((line) => ITEM.test(line)));
    if (TABLE_ROW.test(first)) return h("pre", {}, prose(takeWhile((line) => TABLE_ROW.test(line)).join("\n")));
    return h("p", {}, spans(takeWhile(isParagraph).join("\n")));
  };

  const root = h("div", "markdown");
  while (at < lines.length) {
    if (lines[at].trim()) root.append(block());
    else at++;
  }
  return root;
}

/** @param {string} line */
function isParagraph(line) {
  return line.trim() !== "" && ![FENCE, HEADING, ITEM, TABLE_ROW].some((pattern) => pattern.test(line));
}

/** @param {string[]} lines */
function list(lines) {
  const items = lines.map((line) => h("li", { value: ITEM.exec(line)?.[1] }, spans(line.replace(ITEM, ""))));
  return h(items[0].hasAttribute("value") ? "ol" : "ul", {}, items);
}

/** @param {string} text */
function spans(text) {
  return text.split(SPAN).map((piece, i) => {
    if (i % 2 === 0) return prose(piece);
    return piece.startsWith("`") ? h("code", {}, exact(piece.slice(1, -1))) : h("strong", {}, prose(piece.slice(2, -2)));
  });
}
