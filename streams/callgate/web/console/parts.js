// Small pieces that several pages share.

import { search } from "./api.js";
import { h } from "./dom.js";
import { shown } from "./text.js";

const TONES = {
  good: "PASS ALLOW COMPLETED RECOVERED NOT_REQUIRED succeeded approved",
  warn: "WARN APPROVAL_REQUIRED held unknown withheld",
  bad: "FAIL BLOCK FAILED BLOCKED EXHAUSTED blocked rejected failed revoked",
  busy: "LIVE VERIFYING running granted",
};

export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].split(" ").includes(word)) ?? "quiet";
export const words = (word) => word.toLowerCase().replaceAll("_", " ");
export const badge = (word) => h(`span.badge.${tone(word)}`, words(word));
export const code = (text) => h("code", shown(text));
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const empty = (title, hint) => h(".empty", h("strong", title), h("p", hint));
export const card = (title, ...body) => h("section.card", h("h2", title), body);

export const href = (page, query = {}) => `#/${page}${search(query)}`;
export const runHref = (of, more) => href("run", { scope: of.scope, run: of.runId, call: of.callId, ...more });
export const holdHref = (call) => href("approvals", { scope: call.scope, run: call.runId, call: call.callId });

export function facts(pairs) {
  return h("dl.facts", pairs.map(([name, value]) => value && h("div", h("dt", name), h("dd", value))));
}

export function select(label, value, options, change) {
  const choices = options.map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select", { "aria-label": label, "data-key": label, onchange: (e) => change(e.target.value) }, choices);
}

export function reasons(list) {
  const item = (reason) => [
    h("p.reason", code(reason.code), " ", shown(reason.message), reason.rule && h("span.dim", " · ", shown(reason.rule))),
    reason.exception && [h("p.dim", "To allow this case, add to the policy:"), h("pre.json", shown(reason.exception))],
  ];
  return list.map(item);
}

// Deadlines are the server's, so they are counted down by its clock.
let skew = 0;
export const setClock = (time) => (skew = Date.parse(time) - Date.now());

function span(seconds) {
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${String(seconds % 60).padStart(2, "0")}s`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

function tick(element) {
  const ahead = Math.round((Date.parse(element.dateTime) - Date.now() - skew) / 1000);
  if (element.classList.contains("left")) {
    element.textContent = ahead > 0 ? `${span(ahead)} left` : "expired";
    element.classList.toggle("soon", ahead < 120);
  } else element.textContent = ahead > -10 ? "just now" : `${span(-ahead).split(" ")[0]} ago`;
  return element;
}

setInterval(() => document.querySelectorAll("time.left, time.ago").forEach(tick), 1000);

export const left = (time) => tick(h("time.left", { datetime: time, title: time }));
export const ago = (time) => tick(h("time.ago", { datetime: time, title: time }));

export function clock(time) {
  const style = { hourCycle: "h23", hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 };
  return h("time.clock", { datetime: time, title: time }, new Date(time).toLocaleTimeString([], style));
}
