// The tenant's sessions as last seen, for every part of the page to share.

/** @import {Client} from "./client.js" */
/** @import {Session} from "./types.js" */

const POLL_MS = 5000;

/** Dispatches "change" when any of its fields may have changed. */
export class SessionList extends EventTarget {
  /** @type {Session[] | undefined} Newest first, once they are loaded. */
  sessions;
  /** Whether there are older sessions to load. */
  more = false;
  /** @type {unknown} Why the last refresh failed, if it did. */
  error;

  #client;
  #pages = 1;
  #started = 0;
  #shown = 0;

  /**
   * @param {Client} client
   * @param {AbortSignal} signal ends the polling
   */
  constructor(client, signal) {
    super();
    this.#client = client;
    const poll = () => document.hidden || this.refresh();
    const timer = setInterval(poll, POLL_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    document.addEventListener("visibilitychange", poll, { signal });
    this.refresh();
  }

  /** Loads the list again. A refresh that a later one overtakes is dropped. */
  async refresh() {
    const turn = ++this.#started;
    const outcome = await this.#load().catch((error) => ({ error }));
    if (turn < this.#shown) return;
    this.#shown = turn;
    Object.assign(this, { error: undefined }, outcome);
    this.dispatchEvent(new Event("change"));
  }

  loadMore() {
    this.#pages++;
    return this.refresh();
  }

  async #load() {
    /** @type {Session[]} */
    const sessions = [];
    let after = "";
    for (let i = 0; i < this.#pages && (i === 0 || after); i++) {
      const page = await this.#client.sessions(after);
      sessions.push(...(page.sessions ?? []));
      after = page.next;
    }
    return { sessions, more: Boolean(after) };
  }
}
