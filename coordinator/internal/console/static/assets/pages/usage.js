// The tenant's usage report.

import { button, emptyState, explain, loading, table } from "../lib/controls.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { bytes, compact, count, duration, grouped } from "../lib/format.js";

/** @import {DayUsage, Tenant, Usage, UsageReport} from "../api/types.js" */
/** @import {App} from "./shell.js" */

const DAY_MS = 24 * 60 * 60 * 1000;

/** @param {App} app */
export function usagePage({ client, tenant }) {
  setTitle("Usage");
  const options = [7, 30, 90].map((n) => h("option", { value: n, selected: n === 30 }, `Last ${n} days`));
  const period = h("select", { "aria-label": "Period", onchange: load }, options);
  const body = h("div", "stack", loading("Loading the report"));

  async function load() {
    const length = Number(period.value);
    const days = Array.from({ length }, (_, i) => new Date(Date.now() - (length - 1 - i) * DAY_MS).toISOString().slice(0, 10));
    const content = await client.usage(tenant.name, days[0]).then(
      (report) => drawReport(report, tenant, days),
      (error) => emptyState("alert", "The report can't be loaded", explain(error), button("Try again", {}, load)),
    );
    if (Number(period.value) === length) fill(body, content);
  }
  load();
  const heading = h("div", {}, h("h1", {}, "Usage"), h("p", "hint", `All of ${tenant.name}'s sessions. Days are in UTC.`));
  return h("div", "page", h("header", "spread", heading, period), body);
}

/** @param {Usage} [usage] */
function tokensOf(usage) {
  return usage ? usage.input_tokens + usage.output_tokens + usage.embedding_tokens : 0;
}

/**
 * @param {UsageReport} report
 * @param {Tenant} tenant
 * @param {string[]} days the period, oldest first
 */
function drawReport(report, tenant, days) {
  const worked = report.days ?? [];
  const byDay = new Map(worked.map((usage) => [usage.day, usage]));
  const quotas = h(
    "div",
    "tiles",
    quota("Sessions", report.sessions, tenant.max_sessions, grouped),
    quota("Running tasks", report.running_tasks, tenant.max_tasks, grouped),
    quota("Tokens today", tokensOf(byDay.get(days[days.length - 1])), tenant.max_tokens, compact),
    quota("Disk", report.disk_bytes, tenant.max_disk, bytes),
  );
  if (worked.length === 0) {
    return [quotas, emptyState("chart", "No work in this period", "Tasks, scripts and tokens are counted here by day.")];
  }
  const rows = [...worked.toReversed(), { ...report.total, day: "Total" }].map((usage) => [
    usage.day,
    ...[usage.tasks, usage.scripts].map(grouped),
    duration(usage.script_ms),
    ...[usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.embedding_tokens].map(grouped),
  ]);
  const columns = ["Day", "Tasks", "Scripts", "Script time", "Tokens in", "Cached", "Tokens out", "Embedded"];
  return [quotas, chart(days, byDay), table(columns, rows)];
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number | undefined} limit
 * @param {(n: number) => string} format
 */
function quota(label, used, limit, format) {
  return h(
    "div",
    "card tile",
    h("span", "hint", label),
    h("p", {}, h("strong", {}, format(used)), h("span", "hint", limit ? ` of ${format(limit)}` : " no limit")),
    limit ? h("progress", { max: limit, value: used, class: used >= limit && "full", "aria-label": label }) : null,
  );
}

/**
 * @param {string[]} days
 * @param {Map<string, DayUsage>} byDay
 */
function chart(days, byDay) {
  const most = Math.max(...days.map((day) => tokensOf(byDay.get(day))));
  const bars = days.map((day) => {
    const tokens = tokensOf(byDay.get(day));
    const bar = h("span", { class: tokens > 0 && "used", title: `${day}: ${count(tokens, "token")}` });
    bar.style.height = `${(100 * tokens) / Math.max(most, 1)}%`;
    return bar;
  });
  return h(
    "figure",
    "card chart",
    h("figcaption", "spread", h("h2", {}, "Tokens by day"), h("span", "hint", `Peak ${compact(most)}`)),
    h("div", { class: "bars", role: "img", "aria-label": "The table below has the same figures." }, bars),
    h("div", "spread hint", h("span", {}, days[0]), h("span", {}, "Today")),
  );
}
