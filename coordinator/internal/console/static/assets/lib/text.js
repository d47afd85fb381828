// Spells out the characters that a browser would obey or hide, so that what is
// read is what is there.

import { h } from "./dom.js";

/** Controls, and the marks that make text read in another order than it runs. */
const STEERING = /(?:(?![\t\n])[\p{Cc}\u202a-\u202e\u2066-\u2069])+/gu;

/** Those, and all else that draws nothing or passes for a space. */
const UNSEEN = /(?:(?![\t\n ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}])+/gu;

/** @type {Record<string, string | undefined>} */
const NAMES = { "\0": "NUL", "\t": "TAB", "\n": "LF", "\r": "CR", "\x1b": "ESC" };

/** Beyond this many marks in one text, the rest get no element of their own. */
const MAX_MARKS = 500;

/**
 * For sentences, where the joiners of emoji and of many scripts belong.
 * @param {string} text
 */
export function prose(text) {
  return mark(text.replaceAll("\r\n", "\n"), STEERING);
}

/**
 * For code, arguments and diffs, where every character counts.
 * @param {string} text
 */
export function exact(text) {
  return mark(text, UNSEEN);
}

/**
 * For a path or a name, which must stay on one line.
 * @param {string} text
 */
export function name(text) {
  return exact(text.replace(/[\t\n]/g, spell));
}

/**
 * For a title, where there can be no elements.
 * @param {string} text
 */
export function oneLine(text) {
  return text.replace(/\s+/g, " ").replace(STEERING, spell).trim();
}

/**
 * @param {string} text
 * @param {RegExp} pattern
 */
function mark(text, pattern) {
  const fragment = new DocumentFragment();
  let done = 0;
  let marks = 0;
  for (const match of text.matchAll(pattern)) {
    if (++marks > MAX_MARKS) break;
    fragment.append(text.slice(done, match.index), h("span", "unseen", spell(match[0])));
    done = match.index + match[0].length;
  }
  fragment.append(text.slice(done).replace(pattern, spell));
  return fragment;
}

/** @param {string} characters */
function spell(characters) {
  return Array.from(characters, (character) => {
    const code = character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return `‹${NAMES[character] ?? `U+${code}`}›`;
  }).join("");
}
