// Shows the workspace's diff. Files and lines are drawn a batch at a time, so
// its size decides only how often the reader asks for more.

import { button, disclosure, emptyState, explain, loading } from "../lib/controls.js";
import { fill, h, save } from "../lib/dom.js";
import { bytes, count, grouped } from "../lib/format.js";
import { parsePatch, rowsOf } from "../lib/patch.js";
import { exact, name } from "../lib/text.js";
import { changeMark } from "./entries.js";

/** @import {Client} from "../api/client.js" */
/** @import {FilePatch, Row} from "../lib/patch.js" */

/** Only so much of a diff is read to be shown. A download has all of it. */
const MAX_BYTES = 16 * 1024 * 1024;

const FILES_AT_ONCE = 100;
const LINES_AT_ONCE = 400;
const LINE_LENGTH = 1000;

/** Files start open until they have this many lines between them. */
const OPEN_LINES = 1200;

/**
 * @param {Client} client
 * @param {string} id
 * @param {AbortSignal} signal
 */
export function changesView(client, id, signal) {
  const summary = h("p", "diff-summary");
  const body = h("div", "stack");
  const refresh = button("Refresh", { icon: "retry", kind: "quiet" }, load);
  const download = button("Download patch", { icon: "download" }, async () => save(await client.diff(id), `${id}.patch`));
  let reading = new AbortController();

  async function load() {
    reading.abort();
    reading = new AbortController();
    const current = AbortSignal.any([signal, reading.signal]);
    fill(summary);
    fill(body, loading("Comparing the workspace"));
    try {
      const { text, cut } = await readStart(await client.diff(id, current));
      current.throwIfAborted();
      show(parsePatch(text), cut);
    } catch (error) {
      if (!current.aborted) fill(body, emptyState("alert", "The diff can't be loaded", explain(error)));
    }
  }

  /**
   * @param {FilePatch[]} files
   * @param {boolean} cut
   */
  function show(files, cut) {
    download.hidden = files.length === 0;
    if (files.length === 0) {
      fill(body, emptyState("file", "No changes", "The workspace is as it was at the start."));
      return;
    }
    const added = files.reduce((sum, file) => sum + file.added, 0);
    const removed = files.reduce((sum, file) => sum + file.removed, 0);
    fill(summary, h("strong", {}, `${count(files.length, "file")} changed`), tally(added, removed));

    let budget = OPEN_LINES;
    const list = batches(files.values(), files.length, FILES_AT_ONCE, "file", (file) => {
      const open = budget > 0;
      budget -= Math.min(file.lines.length, LINES_AT_ONCE);
      return drawFile(file, open);
    });
    const notice = `This is only the first ${bytes(MAX_BYTES)} of the diff. Download the patch for all of it.`;
    fill(body, cut && h("p", "notice", notice), h("div", "stack", list));
  }

  const toolbar = h("header", "spread", summary, h("div", "buttons", refresh, download));
  return { element: h("div", { class: "changes", tabindex: 0, role: "region", "aria-label": "Changes" }, toolbar, body), load };
}

/** @param {Response} response */
async function readStart(response) {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  let text = "";
  for (let size = 0; reader; ) {
    const { done, value } = await reader.read();
    if (done) break;
    text += decoder.decode(value, { stream: true });
    size += value.length;
    if (size > MAX_BYTES) {
      await reader.cancel();
      return { text: text.slice(0, text.lastIndexOf("\n")), cut: true };
    }
  }
  return { text, cut: false };
}

/**
 * Draws the first items, and a button that draws the next.
 * @template T
 * @param {Iterator<T>} items
 * @param {number} total
 * @param {number} size of a batch
 * @param {string} noun
 * @param {(item: T) => Node} draw
 */
function batches(items, total, size, noun, draw) {
  let left = total;
  const more = button("", { kind: "unfold" }, next);
  const start = new DocumentFragment();
  start.append(more);

  function next() {
    for (let i = 0; i < size && left > 0; i++, left--) more.before(draw(items.next().value));
    if (left === 0) more.remove();
    else fill(more, `Show more (${count(left, noun)} left)`);
  }
  next();
  return start;
}

/**
 * @param {FilePatch} file
 * @param {boolean} open
 */
function drawFile(file, open) {
  const summary = [
    changeMark(file.change),
    h("code", "path", name(file.path)),
    ...file.notes.map((note) => h("span", "hint", name(note))),
    file.lines.length > 0 && tally(file.added, file.removed),
  ];
  return disclosure({ class: "card file", open: open && file.lines.length > 0 }, summary, () =>
    file.lines.length > 0
      ? batches(rowsOf(file), file.lines.length, LINES_AT_ONCE, "line", drawRow)
      : h("p", "hint", "There are no lines to show."),
  );
}

/** @param {Row} row */
function drawRow({ kind, text, before, after }) {
  const code = h("code", {}, exact(text.slice(0, LINE_LENGTH)));
  if (text.length > LINE_LENGTH) {
    const label = `Show ${count(text.length - LINE_LENGTH, "more character")}`;
    code.append(button(label, { kind: "unfold" }, () => fill(code, exact(text))));
  }
  return h("div", `row ${kind}`, h("span", "number", before?.toString()), h("span", "number", after?.toString()), code);
}

/**
 * @param {number} added
 * @param {number} removed
 */
function tally(added, removed) {
  return h("span", "tally", h("span", "good", `+${grouped(added)}`), h("span", "bad", `−${grouped(removed)}`));
}
