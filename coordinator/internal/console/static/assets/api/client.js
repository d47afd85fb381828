// The HTTP API. The key goes out as a bearer header, and in no other way.

/** @import {Identity, NewSession, Session, SessionEvent, Tenant, UsageReport} from "./types.js" */

/** A refusal by the server, or with status 0 a failure to reach it. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {number} [retryAfter] in seconds
   */
  constructor(status, message, retryAfter = 0) {
    super(message);
    this.status = status;
    this.retryAfter = retryAfter;
  }
}

/** @typedef {{body?: object, headers?: Record<string, string>, signal?: AbortSignal}} Options */

export class Client {
  #key;

  /** Called when the server no longer takes the key. */
  onUnauthorized = () => {};

  /** @param {string} key */
  constructor(key) {
    this.#key = key;
  }

  /** @returns {Promise<Identity>} */
  me() {
    return this.#json("GET", "me");
  }

  /** @returns {Promise<{tenants: Tenant[] | null}>} */
  tenants() {
    return this.#json("GET", "tenants");
  }

  /**
   * @param {{name: string, max_sessions?: number}} tenant
   * @returns {Promise<Tenant>}
   */
  createTenant(tenant) {
    return this.#json("POST", "tenants", { body: tenant });
  }

  /**
   * @param {string} tenant
   * @param {string} from the first day, as YYYY-MM-DD
   * @returns {Promise<UsageReport>}
   */
  usage(tenant, from) {
    return this.#json("GET", route`tenants/${tenant}/usage?from=${from}`);
  }

  /**
   * @param {string} after
   * @returns {Promise<{sessions: Session[] | null, next: string}>}
   */
  sessions(after) {
    return this.#json("GET", after ? route`sessions?after=${after}` : "sessions");
  }

  /**
   * @param {NewSession} spec
   * @returns {Promise<Session>}
   */
  createSession(spec) {
    return this.#json("POST", "sessions", { body: spec });
  }

  /**
   * @param {string} id
   * @returns {Promise<Session>}
   */
  session(id) {
    return this.#json("GET", route`sessions/${id}`);
  }

  /** @param {string} id */
  async deleteSession(id) {
    await this.#send("DELETE", route`sessions/${id}`);
  }

  /**
   * @param {string} id
   * @returns {Promise<Session>} the new session
   */
  fork(id) {
    return this.#json("POST", route`sessions/${id}/fork`);
  }

  /** @param {string} id */
  async hibernate(id) {
    await this.#send("POST", route`sessions/${id}/hibernate`);
  }

  /**
   * @param {string} id
   * @param {string} text
   */
  async message(id, text) {
    await this.#send("POST", route`sessions/${id}/messages`, { body: { text } });
  }

  /** @param {string} id */
  async cancel(id) {
    await this.#send("POST", route`sessions/${id}/cancel`);
  }

  /**
   * @param {string} id
   * @param {string} approval
   * @param {boolean} allow
   */
  async approve(id, approval, allow) {
    await this.#send("POST", route`sessions/${id}/approvals/${approval}`, { body: { allow } });
  }

  /**
   * @param {string} id
   * @param {number} after
   * @param {AbortSignal} signal
   * @returns {Promise<{events: SessionEvent[] | null}>}
   */
  events(id, after, signal) {
    return this.#json("GET", route`sessions/${id}/events?after=${after}`, { signal });
  }

  /**
   * Opens the stream of events. EventSource can't, since it sends no header.
   * @param {string} id
   * @param {number} after
   * @param {AbortSignal} signal
   */
  stream(id, after, signal) {
    const headers = { Accept: "text/event-stream", "Last-Event-ID": String(after) };
    return this.#send("GET", route`sessions/${id}/events`, { headers, signal });
  }

  /**
   * @param {string} id
   * @param {AbortSignal} [signal]
   */
  diff(id, signal) {
    return this.#send("GET", route`sessions/${id}/diff`, { signal });
  }

  /**
   * @param {string} id
   * @param {string} name
   */
  artifact(id, name) {
    return this.#send("GET", route`sessions/${id}/artifacts/${name}`);
  }

  /**
   * @template T
   * @param {string} method
   * @param {string} path
   * @param {Options} [options]
   * @returns {Promise<T>}
   */
  async #json(method, path, options) {
    return (await this.#send(method, path, options)).json();
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {Options} [options]
   */
  async #send(method, path, options) {
    const { body, headers: extra, signal } = options ?? {};
    const headers = new Headers({ ...extra, Authorization: `Bearer ${this.#key}` });
    if (body) headers.set("Content-Type", "application/json");
    // A browser may itself repeat a request whose connection broke.
    if (method === "POST") headers.set("Idempotency-Key", crypto.getRandomValues(new Uint32Array(4)).join("-"));

    const request = { method, headers, signal, body: JSON.stringify(body) };
    const response = await fetch(`v1/${path}`, { ...request, cache: "no-store" }).catch(() => {
      signal?.throwIfAborted();
      throw new ApiError(0, "The server can't be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401) this.onUnauthorized();
    throw await refusal(response);
  }
}

/**
 * Fills a path's template, with each value kept to its own segment.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
function route(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * Reads a problem document, or makes do with what a proxy sent in its place.
 * @param {Response} response
 */
async function refusal(response) {
  /** @type {{title?: string, detail?: string, errors?: {message: string}[]} | null} */
  const problem = await response.json().catch(() => null);
  const causes = problem?.errors?.map((cause) => cause.message) ?? [];
  const message = [problem?.detail || problem?.title || `The server answered ${response.status}.`, ...causes].join(": ");
  return new ApiError(response.status, message, Number(response.headers.get("Retry-After")) || 0);
}
