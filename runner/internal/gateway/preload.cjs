// NODE_OPTIONS loads this into every Node process of a sandbox. It makes fetch
// obey NODE_USE_ENV_PROXY in the versions that lack that setting. It must also
// load in versions that have no fetch, so it uses no recent syntax.
"use strict";

/**
 * @typedef {import("net").Socket} Socket
 * @typedef {{protocol: string, hostname: string, port: string, servername?: string}} Origin
 * @typedef {(error: Error | null, socket?: Socket) => void} Connected
 */

// Node's fetch keeps its default dispatcher here, and shares it with the undici package.
const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

/** @returns {boolean} whether this Node obeys NODE_USE_ENV_PROXY by itself */
function hasNativeSupport() {
  return parseInt(process.versions.node, 10) >= 24 || process.allowedNodeEnvironmentFlags.has("--use-env-proxy");
}

/**
 * @param {string} name in lower case
 * @returns {string} the variable in either case, or ""
 */
function variable(name) {
  return process.env[name] || process.env[name.toUpperCase()] || "";
}

/**
 * @param {Origin} origin
 * @returns {string} the URL of the proxy for the origin's scheme, or ""
 */
function proxyFor(origin) {
  return variable(origin.protocol === "https:" ? "https_proxy" : "http_proxy");
}

/**
 * @param {Origin} origin
 * @returns {string} its host and port
 */
function authorityOf(origin) {
  const host = origin.hostname.includes(":") && !origin.hostname.startsWith("[") ? `[${origin.hostname}]` : origin.hostname;
  return `${host}:${origin.port || (origin.protocol === "https:" ? 443 : 80)}`;
}

/**
 * @param {Origin} origin
 * @returns {boolean} whether NO_PROXY lists the origin, or a domain above it
 */
function isExempt(origin) {
  const names = ["." + origin.hostname, "." + authorityOf(origin)];
  return variable("no_proxy")
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean)
    .some((entry) => entry === "*" || names.some((name) => name.endsWith("." + entry.replace(/^\*?\./, ""))));
}

/**
 * Opens a tunnel through the proxy, with TLS in it for an HTTPS origin.
 * @param {Origin} origin
 * @param {Connected} done is called once
 */
function connectThroughProxy(origin, done) {
  const path = authorityOf(origin);
  const request = require("http").request(proxyFor(origin), { method: "CONNECT", path, headers: { host: path }, agent: false });
  request.once("error", done);
  request.once("connect", (response, socket) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      done(new Error(`the proxy answered ${response.statusCode} for ${path}`));
    } else if (origin.protocol === "https:") {
      startTLS(origin, socket, done);
    } else {
      done(null, socket);
    }
  });
  request.end();
}

/**
 * @param {Origin} origin
 * @param {Socket} socket
 * @param {Connected} done is called once
 */
function startTLS(origin, socket, done) {
  const host = origin.hostname;
  const servername = require("net").isIP(host) ? undefined : host;
  const secure = require("tls").connect({ socket, host, servername, ALPNProtocols: ["http/1.1"] });
  secure.once("error", done);
  secure.once("secureConnect", () => {
    secure.removeListener("error", done);
    done(null, secure);
  });
}

// Replaces the default dispatcher. A program that sets its own still gets that.
function install() {
  // Node exports no dispatcher class. Its first use of Response makes the default one.
  void globalThis.Response;
  const direct = globalThis[DISPATCHER];
  if (!direct || direct.constructor.name !== "Agent") {
    return; // an earlier preload has chosen another, or this is not Node
  }
  class ProxyAgent extends direct.constructor {
    dispatch(options, handler) {
      const origin = new URL(options.origin);
      return proxyFor(origin) && !isExempt(origin) ? super.dispatch(options, handler) : direct.dispatch(options, handler);
    }
  }
  globalThis[DISPATCHER] = new ProxyAgent({ connect: connectThroughProxy });
}

if (process.env.NODE_USE_ENV_PROXY === "1" && typeof fetch === "function" && !hasNativeSupport()) {
  install();
}
