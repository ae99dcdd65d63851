// The overview page: verdicts over time, the rules that fire, and the use of limits.

import { get } from "./api.js";
import { bars, columns, SERIES } from "./charts.js";
import { fill, h, redraw } from "./dom.js";
import { ago, card, href, runHref, select } from "./parts.js";
import { shown } from "./text.js";

const WINDOWS = [["1h", "Last hour"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];

const none = (text) => h("p.dim", text);

function tile(label, count, tone, link) {
  return h(`${link ? "a" : ""}.card.tile`, { href: link }, h("span.dim", label), h(`strong.${count ? tone : "quiet"}`, count.toLocaleString()));
}

function ranking(counts, tone, otherwise) {
  const row = ({ name, count }) => ({ label: shown(name), value: count.toLocaleString(), share: count / counts[0].count, tone });
  return counts.length ? bars(counts.map(row)) : none(otherwise);
}

function limit(use) {
  const last = use.runId && h("a", { href: runHref(use) }, "last charge");
  return {
    label: [shown(use.name), h("span.dim", ` · key ${use.key.slice(0, 6)} · `), last],
    value: `${use.used} of ${use.maximum}`,
    share: use.share,
    tone: use.share >= 0.9 ? "bad" : use.share >= 0.7 ? "warn" : "busy",
  };
}

export function overview({ root, query }) {
  const [scope, window, body] = [query.scope, query.window ?? "1h", h(".board")];
  const change = (window) => (location.hash = href("overview", { scope, window }));
  fill(root, h(".heading", h("h1", "Overview"), h(".filters", select("Period", window, WINDOWS, change))), body);

  return async () => {
    const asked = [get("/api/overview", { scope, window }), get("/api/calls", { scope, state: "unknown", limit: 10 })];
    redraw(body, await Promise.all(asked), ([seen, unknown]) => {
      const total = (name) => seen.periods.reduce((sum, period) => sum + period[name], 0);
      const unsettled = (call) =>
        h("li", h("a", { href: runHref(call), "data-item": true }, shown(call.tool)), h("span.dim", shown(call.principal)), ago(call.requestedAt));
      return [
        h(
          ".tiles",
          tile("Waiting for approval", seen.states.held ?? 0, "warn", href("approvals", { scope })),
          tile("Unknown outcomes", seen.states.unknown ?? 0, "bad"),
          tile("Allowed in this period", total("allowed"), "ink"),
          tile("Blocked in this period", total("blocked"), "ink"),
        ),
        h(
          "section.card.whole",
          h(".line", h("h2", "Verdicts"), h(".legend", SERIES.map(([name, tone]) => h(`span.link.${tone}`, name)))),
          columns(seen.periods, window.endsWith("d")),
        ),
        card("Limits nearest their ceiling", seen.limits.length ? bars(seen.limits.map(limit)) : none("No limit is in use.")),
        card("Unknown outcomes", unknown.calls.length ? h("ul.earlier", unknown.calls.map(unsettled)) : none("Every started call has reported.")),
        card("Rules that fire", ranking(seen.rules, "busy", "No rule fired in this period.")),
        card("Why calls were blocked", ranking(seen.refusals, "bad", "No call was blocked in this period.")),
      ];
    });
  };
}
