// The list of runs.

import { get } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { ago, badge, empty, href, runHref, select, words } from "./parts.js";
import { shown } from "./text.js";

const STATUSES = ["OPEN", "COMPLETED", "RECOVERED", "FAILED", "EXHAUSTED", "BLOCKED"];

export function runs({ root, query, session }) {
  const go = (change) => (location.hash = href("runs", { ...query, cursor: "", ...change }));
  const field = (name, label, more) =>
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      value: query[name] ?? "",
      onchange: (event) => go({ [name]: event.target.value.trim() }),
      ...more,
    });
  const choice = (name, options) =>
    select(name, query[name] ?? "", [["", `Any ${name}`], ...options.map((each) => [each, words(each)])], (value) => go({ [name]: value }));
  const body = h("div");
  const filters = [field("id", "Run id", { "aria-keyshortcuts": "/" }), field("principal", "Agent")];
  filters.push(choice("status", STATUSES), choice("verdict", ["PASS", "WARN", "FAIL"]));
  fill(root, h(".heading", h("h1", "Runs"), h(".filters", filters)), body);

  const row = (run) =>
    h(
      "tr",
      h("td.grow", h("a.id", { href: runHref(run), "data-item": true, "data-key": run.scope + run.runId }, shown(run.runId))),
      h("td", shown(run.principal), !session.scope && h("span.dim", ` · ${run.scope}`)),
      h("td.number", run.callCount),
      h("td", badge(run.completedAt ? (run.status ?? "VERIFYING") : "LIVE")),
      h("td", run.verdict && badge(run.verdict)),
      h("td.dim", ago(run.startedAt)),
    );
  const heads = ["Run", "Agent", "Calls", "Status", "Verdict", "Started"].map((name) => h(name === "Calls" ? "th.number" : "th", name));

  return async () => {
    const page = await get("/api/runs", query);
    const hint = page.next ? "None of the runs searched so far matches. Older ones may." : "Runs appear here as agents start them.";
    redraw(body, page, () => [
      h(".card.flush", page.runs.length ? h("table", h("thead", h("tr", heads)), h("tbody", page.runs.map(row))) : empty("No runs", hint)),
      h(
        ".actions",
        query.cursor && h("a.button", { href: href("runs", { ...query, cursor: "" }) }, "Newest"),
        page.next && h("a.button", { href: href("runs", { ...query, cursor: page.next }) }, "Older"),
      ),
    ]);
  };
}
