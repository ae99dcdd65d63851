// Plots.

import { h } from "./dom.js";

export const SERIES = [["allowed", "good"], ["held", "warn"], ["blocked", "bad"]];

function sized(element, side, share) {
  element.style[side] = `${Math.min(share, 1) * 100}%`;
  return element;
}

/** The top of an axis: the least round number that is at least `value` and whose half is an integer. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value && top % 2 === 0);
}

export function columns(periods, daily) {
  const label = ({ start }) =>
    daily
      ? new Date(start).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" })
      : new Date(start).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  const top = ceiling(Math.max(...periods.map((each) => each.allowed + each.held + each.blocked)));
  const describe = (period) => `${label(period)}: ${SERIES.map(([name]) => `${period[name]} ${name}`).join(", ")}`;
  const column = (period) =>
    h(
      ".column",
      { title: describe(period) },
      SERIES.map(([name, tone]) => period[name] > 0 && sized(h(`.fill.${tone}`), "height", period[name] / top)),
    );
  const busy = periods.filter((each) => each.allowed + each.held + each.blocked);
  return h(
    ".plot",
    { role: "img", "aria-label": busy.map(describe).join("; ") || "No verdicts" },
    h(".y", [top, top / 2, 0].map((value) => h("span", value.toLocaleString([], { notation: "compact" })))),
    h(".area", periods.map(column)),
    h(".x", [0, 0.5, 1].map((at) => h("span", label(periods[Math.round(at * (periods.length - 1))])))),
  );
}

/** Rows of { label, value, share, tone }. */
export function bars(rows) {
  const bar = (row) =>
    h("li", h(".line", h("span", row.label), h("span.number", row.value)), h(".track", sized(h(`.fill.${row.tone}`), "width", row.share)));
  return h("ul.bars", rows.map(bar));
}
