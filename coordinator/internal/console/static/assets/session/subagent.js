// Draws a subagent, with its own thread inside.

import { disclosure } from "../lib/controls.js";
import { h, redrawer } from "../lib/dom.js";
import { markdown } from "../lib/markdown.js";
import { name, oneLine, prose } from "../lib/text.js";
import { drawTodos } from "./details.js";
import { folded } from "./fold.js";
import { statusBadge } from "./status.js";

/** @import {Ending} from "../api/types.js" */
/** @import {Subagent} from "./story.js" */
/** @import {View} from "./thread.js" */

/**
 * It is open while it works, and closes at its end unless it is being read.
 * @param {Subagent} entry
 * @param {() => Required<View>} newThread
 * @returns {View}
 */
export function drawSubagent(entry, newThread) {
  /** @type {Required<View> | undefined} */
  let thread;
  let working = !entry.ending;
  const state = h("span", "state");
  const todos = h("div");
  const report = h("div", "entries");
  const showState = redrawer(state, statusBadge);
  const showTodos = redrawer(todos, drawTodos);
  const showReport = redrawer(report, drawReport);

  const summary = [h("strong", {}, `Subagent ${entry.agent}`), h("span", "clip", oneLine(entry.task.slice(0, 200))), state];
  const element = disclosure({ class: "card subagent", open: working }, summary, () => {
    thread = newThread();
    thread.update(false);
    const who = h("span", "hint", name([entry.name, entry.model].filter(Boolean).join(" · ")));
    return [h("div", "brief", who, folded(entry.task, "head", prose)), todos, thread.element, report];
  });

  /** @param {boolean} following */
  function update(following) {
    showState(entry.ending?.status ?? "running");
    showTodos(entry.thread.todos);
    showReport(entry.ending);
    thread?.update(following);
    if (working && entry.ending && following) element.open = false;
    working = !entry.ending;
  }
  return { element, update };
}

/** @param {Ending | undefined} ending */
function drawReport(ending) {
  return [ending?.summary && markdown(ending.summary), ending?.error && h("p", "note bad", prose(ending.error))];
}
