// Colours JavaScript. It is a scanner and no parser: a wrong guess costs a
// colour, and the text stays the same.

import { h } from "./dom.js";
import { exact } from "./text.js";

/** The rest of a longer script is left plain. */
const MAX_LENGTH = 32 * 1024;

const KEYWORDS = new Set(
  `async await break case catch class const continue default delete do else extends false finally for function if in
  instanceof let new null of return switch this throw true try typeof undefined var void while yield`.split(/\s+/),
);

// Every token may lack its end, so the scan never has to start over.
const TOKEN = new RegExp(
  [
    /(?<comment>\/\/.*|\/\*[^]*?(?:\*\/|$))/,
    /(?<string>"(?:[^"\\\n]|\\[^])*"?|'(?:[^'\\\n]|\\[^])*'?|`(?:[^`\\]|\\[^])*`?)/,
    /(?<number>\d[\w.]*)/,
    /[A-Za-z_$][\w$]*/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** @param {string} source */
export function highlight(source) {
  const fragment = new DocumentFragment();
  let done = 0;
  for (const match of source.slice(0, MAX_LENGTH).matchAll(TOKEN)) {
    const end = match.index + match[0].length;
    const kind = kindOf(match, source[end]);
    if (!kind) continue;
    fragment.append(exact(source.slice(done, match.index)), h("span", `token-${kind}`, exact(match[0])));
    done = end;
  }
  fragment.append(exact(source.slice(done)));
  return fragment;
}

/**
 * @param {RegExpExecArray} match
 * @param {string | undefined} next the character after it
 */
function kindOf(match, next) {
  if (KEYWORDS.has(match[0])) return "keyword";
  return ["comment", "string", "number"].find((group) => match.groups?.[group]) ?? (next === "(" && "call");
}
