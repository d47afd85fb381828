// The admin's page, which lists tenants and creates them.

import { brand, button, emptyState, explain, field, form, loading, table } from "../lib/controls.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { bytes, compact, dateTime, grouped } from "../lib/format.js";

/** @import {Client} from "../api/client.js" */
/** @import {Tenant} from "../api/types.js" */

/**
 * @param {Client} client
 * @param {() => void} signOut
 */
export function tenantsPage(client, signOut) {
  setTitle("Tenants");
  const name = h("input", { name: "name", required: true, autocomplete: "off", spellcheck: "false", "data-focus": true });
  const sessions = h("input", { name: "max_sessions", type: "number", min: 1, placeholder: "No limit" });
  const keys = h("div", { class: "stack", role: "status" });
  const list = h("div", {}, loading("Loading tenants"));

  async function load() {
    const content = await client.tenants().then(
      ({ tenants }) => drawTenants(tenants ?? []),
      (error) => emptyState("alert", "The tenants can't be loaded", explain(error), button("Try again", {}, load)),
    );
    fill(list, content);
  }

  async function create() {
    const tenant = await client.createTenant({ name: name.value.trim(), max_sessions: sessions.valueAsNumber || undefined });
    name.form?.reset();
    keys.prepend(newKey(tenant));
    await load();
  }

  load();
  const submit = h("button", "button primary", "Create tenant");
  const fields = h("div", "inline-fields", field("Name", name), field("Session limit", sessions), submit);
  const purpose = "The admin key manages tenants. To run sessions, sign in with a tenant's key.";
  return h(
    "div",
    "admin",
    h("header", "spread", brand(), button("Sign out", { icon: "leave", kind: "quiet" }, signOut)),
    h(
      "main",
      "page",
      h("header", {}, h("h1", {}, "Tenants"), h("p", "hint", purpose)),
      form("card stack", create, fields),
      keys,
      list,
    ),
  );
}

/** @param {Tenant} tenant */
function newKey({ name, key = "" }) {
  const copy = button("Copy", {}, async () => {
    await navigator.clipboard.writeText(key);
    fill(copy, "Copied");
  });
  return h(
    "div",
    "card new-key",
    h("p", {}, h("strong", {}, `The API key for ${name}.`), " Copy it now: it is never shown again."),
    // Browsers offer the clipboard only over HTTPS and on loopback.
    h("div", "spread", h("code", {}, key), isSecureContext && copy),
  );
}

/** @param {Tenant[]} tenants */
function drawTenants(tenants) {
  if (tenants.length === 0) return emptyState("shield", "No tenants yet", "Create one to get a key that can start sessions.");
  const none = "No limit";
  const rows = tenants.map((tenant) => [
    tenant.name,
    tenant.max_sessions ? grouped(tenant.max_sessions) : none,
    tenant.max_tasks ? grouped(tenant.max_tasks) : none,
    tenant.max_tokens ? compact(tenant.max_tokens) : none,
    tenant.max_disk ? bytes(tenant.max_disk) : none,
    dateTime(tenant.created),
  ]);
  return table(["Name", "Sessions", "Tasks at once", "Tokens a day", "Disk", "Created"], rows);
}
