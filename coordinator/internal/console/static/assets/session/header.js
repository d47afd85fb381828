// A session's title, state, actions and tabs.

import { button, confirmed } from "../lib/controls.js";
import { h, redrawer, setTitle } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { statusBadge, titleOf } from "./status.js";

/** @import {Session} from "../api/types.js" */
/** @import {IconName} from "../lib/icons.js" */
/** @import {App} from "../pages/shell.js" */

/**
 * @typedef {object} SessionAction
 * @property {string} label
 * @property {IconName} icon
 * @property {(session: Session) => boolean} [offered] by default, it always is
 * @property {(app: App, id: string) => Promise<void>} run
 */

/** @type {SessionAction[]} */
const ACTIONS = [{ label: "Delete", icon: "trash", run: deleteSession }];

const TABS = ["activity", "changes", "details"];

/**
 * @param {App} app
 * @param {string} id
 * @param {(tab: string) => void} onTab
 */
export function headerView(app, id, onTab) {
  const title = h("h1", "clip");
  const state = h("span", { role: "status" });
  const showTitle = redrawer(title, (/** @type {string} */ text) => text);
  const showState = redrawer(state, statusBadge);
  const actions = ACTIONS.map((action) => button(action.label, { icon: action.icon, kind: "quiet" }, () => action.run(app, id)));
  const tabs = TABS.map((name) =>
    h("button", { type: "button", class: "tab", name, onclick: () => select(name) }, capitalized(name)),
  );

  /** @param {string} name */
  function select(name) {
    for (const tab of tabs) tab.ariaPressed = String(tab.name === name);
    onTab(name);
  }

  /**
   * @param {Session} session
   * @param {string} status
   */
  function update(session, status) {
    showTitle(titleOf(session));
    showState(status);
    setTitle(status === "needs approval" ? `Approval needed: ${titleOf(session)}` : titleOf(session));
    ACTIONS.forEach((action, i) => (actions[i].hidden = action.offered?.(session) === false));
  }

  const element = h(
    "header",
    "session-header",
    h("div", "session-title", title, state, h("div", "buttons session-actions", actions)),
    h("div", { class: "tabs", role: "group", "aria-label": "Views" }, tabs),
  );
  return { element, select, update };
}

/** @type {SessionAction["run"]} */
async function deleteSession({ client, list, drafts }, id) {
  if (!(await confirmed("Delete this session?", "Its history and its files are removed for good.", "Delete"))) return;
  await client.deleteSession(id);
  drafts.delete(id);
  if (location.hash === `#/sessions/${id}`) location.replace("#/");
  await list.refresh();
}
