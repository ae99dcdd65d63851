// A run's entries, grouped by call. Values are fetched only for what is on the screen.

import { callPath, get, paced, post, runPath } from "./api.js";
import { ask, fill, h, redraw, toast } from "./dom.js";
import { badge, clock, holdHref, reasons, tone, words } from "./parts.js";
import { json, shown } from "./text.js";

const LABELS = { RunStart: "Run started", RunEnd: "Run end", Execution: "Execution", Deadline: "Deadline" };
const AT_ONCE = 1000;

function outcome({ status, data }) {
  if (data.kind === "Intent" && status === "running" && data.decision === "ALLOW") return "allowed, and execution started";
  if (data.kind === "Intent" && status === "granted") return "allowed";
  if (status !== "none") return words(status);
  return { ALLOW: "", BLOCK: "refused", APPROVAL_REQUIRED: "stays open for its held calls" }[data.decision];
}

async function evidence(of, id) {
  const found = await get(`${runPath(of.runId)}/entries/${id}`, { scope: of.scope });
  return [
    reasons(found.reasons),
    found.erased && h("p.dim", "Its values were erased."),
    found.payload && json(found.payload),
    h("details", h("summary.dim", `Ledger entry ${id}`), json(JSON.stringify(found.entry))),
  ];
}

async function resolve(call) {
  const note = h("input", { placeholder: "What you found, for the record", "aria-label": "Note", maxlength: 2000 });
  const body = [h("p", "Check the target system first. Your answer goes into the ledger."), note];
  const outcome = await ask("Settle this outcome", body, ["failed", "It failed", "danger"], ["succeeded", "It succeeded", "primary"]);
  if (!outcome) return;
  post(`${callPath(call)}/resolution`, { scope: call.scope }, { outcome, note: note.value }).catch((e) => toast(e.message, true));
}

export function timeline(of, wantedCall, session, signal) {
  const [list, foot] = [h("ol.timeline"), h(".actions")];
  const [calls, steps, waiting] = [new Map(), new Map(), []];
  let room = AT_ONCE;
  let erased = false;
  const loaders = new WeakMap();
  const watcher = new IntersectionObserver((seen) => {
    for (const { target } of seen.filter((each) => each.isIntersecting)) watcher.unobserve(target), loaders.get(target)();
  });
  signal.addEventListener("abort", () => watcher.disconnect());

  function step(event) {
    const body = h(".evidence");
    const load = () => element.open && evidence(of, event.id).then((parts) => fill(body, parts), (e) => fill(body, e.message));
    const refused = event.data.decision === "BLOCK" && tone(event.status) !== "warn";
    const element = h(
      `details.step.${refused ? "bad" : tone(event.status)}`,
      { ontoggle: load },
      h(
        "summary",
        { "data-item": true },
        h("span.what", h("strong", LABELS[event.data.kind] ?? event.data.kind), " ", outcome(event), " ",
          h("span.dim", event.source && ["by ", shown(event.source)], event.data.code && ` · ${event.data.code}`)),
        clock(event.receivedAt),
      ),
      body,
    );
    steps.set(event.id, element);
    return element;
  }

  function group(event) {
    const call = { ...of, callId: event.correlationId };
    const [state, values, inner] = [h("span.state"), h(".values"), h("div")];
    const element = h("li.call", h(".line", h("strong.tool", shown(event.data.tool)), state), values, inner);
    const draw = (found) => [
      found.erased && h("p.dim", "Its values were erased."),
      found.args && brief("args", found.args),
      found.result && brief("result", found.result),
      found.state !== "held" && reasons(found.reasons.filter((each) => each.code !== "approval-required")),
      found.observed && h("p.dim", `Only observed. Enforced, it would have been: ${words(found.observed)}.`),
    ];
    loaders.set(element, paced(() => get(callPath(call), { scope: of.scope }).then((found) => redraw(values, found, draw), () => {})));
    list.append(element);
    if (call.callId === wantedCall) element.classList.add("wanted"), element.scrollIntoView({ block: "center" });
    return { call, element, state, inner };
  }

  function draw(event) {
    if (!event.data.tool) return list.append(h("li", step(event)));
    if (!calls.has(event.correlationId)) calls.set(event.correlationId, group(event));
    const { call, element, state, inner } = calls.get(event.correlationId);
    inner.append(step(event));
    if (event.status === "none") return;
    fill(
      state,
      event.status === "held" && h("a", { href: holdHref(call) }, "Review"),
      event.status === "unknown" && session.kinds.includes("admin") && h("button.small", { onclick: () => resolve(call) }, "Settle"),
      badge(event.status),
    );
    watcher.observe(element);
  }

  function flush() {
    while (waiting.length && steps.size < room) draw(waiting.shift());
    fill(foot, waiting.length > 0 && h("button", { onclick: () => ((room += AT_ONCE), flush()) }, `Show more (${waiting.length})`));
  }

  return {
    element: [list, foot],
    add: (event) => (waiting.push(event), flush()),
    /** Opens the entry that a finding cites. */
    async reveal(id) {
      const element = steps.get(id);
      if (!element) return ask(`Entry ${id}`, await evidence(of, id).catch((error) => error.message));
      element.open = true;
      element.scrollIntoView({ block: "center" });
      element.querySelector("summary").focus();
    },
    forgetValues() {
      if (erased) return;
      erased = true;
      for (const element of steps.values()) (element.open = false), fill(element.querySelector(".evidence"));
      for (const { element } of calls.values()) redraw(element.querySelector(".values"), null, () => []), watcher.observe(element);
    },
  };
}

function brief(label, text) {
  return h(".brief", h("span.dim", label), h("code", shown(text.slice(0, 240)), text.length > 240 && "…"));
}
