// Follows a session's events, across broken connections and server restarts.

import { ApiError } from "./client.js";

/** @import {Client} from "./client.js" */
/** @import {SessionEvent} from "./types.js" */

const FIRST_WAIT_MS = 250;
const MAX_WAIT_MS = 8000;

/** The server sends keep-alives, so a stream that is silent for this long is dead. */
const SILENCE_MS = 90_000;

/**
 * @typedef {object} Follower
 * @property {(event: SessionEvent) => void} event
 * @property {(live: boolean) => void} connection live once the history has been read and the stream is open
 */

/**
 * Gives follower each stored event once and in order, and the deltas between
 * them, until signal aborts. It rejects on a refusal that waiting won't mend.
 * @param {Client} client
 * @param {string} id
 * @param {Follower} follower
 * @param {AbortSignal} signal
 */
export async function follow(client, id, follower, signal) {
  let last = 0;
  let caughtUp = false;
  let wait = FIRST_WAIT_MS;

  /** @param {SessionEvent} event */
  const take = (event) => {
    last = event.seq ?? last;
    follower.event(event);
  };

  while (!signal.aborted) {
    try {
      // Unlike the stream, pages tell where the history ends, so it is drawn once.
      while (!caughtUp) {
        const { events } = await client.events(id, last, signal);
        events?.forEach(take);
        caughtUp = !events?.length;
      }
      const response = await client.stream(id, last, signal);
      follower.connection(true);
      wait = FIRST_WAIT_MS;
      for await (const line of lines(response)) {
        if (line.startsWith("data:")) take(JSON.parse(line.slice("data:".length)));
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof ApiError) {
        if (error.status >= 400 && error.status < 500 && error.status !== 429) throw error;
        wait = Math.max(wait, error.retryAfter * 1000);
      }
    }
    follower.connection(false);
    await new Promise((resolve) => setTimeout(resolve, wait));
    wait = Math.min(2 * wait, MAX_WAIT_MS);
  }
}

/**
 * Yields a body's whole lines. One that the connection cut short is dropped.
 * @param {Response} response
 */
async function* lines(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const hangUp = () => reader.cancel().catch(() => {}); // a broken stream has nothing to cancel
  let held = "";
  try {
    for (;;) {
      const watchdog = setTimeout(hangUp, SILENCE_MS);
      const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
      if (done) return;
      const pieces = value.split("\n");
      pieces[0] = held + pieces[0];
      held = pieces.pop() ?? "";
      yield* pieces;
    }
  } finally {
    await hangUp();
  }
}
