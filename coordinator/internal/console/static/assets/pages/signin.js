// The page that asks for a key.

import { brand, field, form, problem } from "../lib/controls.js";
import { h, setTitle } from "../lib/dom.js";

/**
 * @param {(key: string) => Promise<void>} signIn
 * @param {string} [reason] why the last key was dropped
 */
export function signInPage(signIn, reason) {
  setTitle("Sign in");
  const key = h("input", { name: "key", type: "password", required: true, autocomplete: "off", "data-focus": true });
  const card = form(
    "card stack",
    () => signIn(key.value.trim()),
    h("header", {}, h("h1", {}, "Sign in"), h("p", "hint", "Run coding agents in sandboxes, and watch them work.")),
    field("API key", key, "A tenant's or the admin's. It stays in this tab."),
    h("button", "button primary", "Sign in"),
  );
  if (reason) card.querySelector(".failure")?.append(problem(reason));
  return h("main", "signin", brand(), card);
}
