// The approvals page: the list of held calls, and the details of the selected one.

import { callPath, get, post } from "./api.js";
import { fill, h, redraw, toast } from "./dom.js";
import { ago, badge, code, empty, facts, holdHref, left, plural, runHref } from "./parts.js";
import { json, shown } from "./text.js";

const keyOf = (call) => call && JSON.stringify([call.scope, call.runId, call.callId]);

export function approvals({ root, query, session, pulse }) {
  const [list, detail, count] = [h(".inbox-list"), h(".inbox-detail"), h("span.dim")];
  // The selection changes only when the person changes it, so that a click cannot approve a call that just arrived.
  let chosen = query.call && { scope: query.scope, runId: query.run, callId: query.call };
  let held = [];
  let pages = 1;
  let more = false;
  fill(root, h(".heading", h("h1", "Approvals"), count), h(".inbox", list, detail));

  function row(call) {
    const choose = (event) => {
      event.preventDefault();
      history.replaceState(null, "", holdHref(call));
      chosen = call;
      redraw(detail, null, () => h(".card.dim", "Loading…")); // the last call's buttons must go at once
      drawList();
      drawDetail().then(() => event.detail && detail.scrollIntoView({ block: "nearest" }));
    };
    const current = keyOf(call) === keyOf(chosen) && "true";
    return h(
      "a.hold",
      { href: holdHref(call), onclick: choose, "aria-current": current, "data-item": "opens", "data-key": keyOf(call) },
      h(".line", h("strong", shown(call.tool)), left(call.deadline)),
      h(".line.dim", h("span", shown(call.principal), !session.scope && ` · ${call.scope}`), ago(call.requestedAt)),
    );
  }

  function drawList() {
    count.textContent = held.length ? `${held.length}${more ? "+" : ""} waiting` : "";
    redraw(list, [held, keyOf(chosen), more], () => [
      held.map(row),
      more && h("button", { onclick: () => (pages++, update()) }, "Show more"),
      !held.length && h(".card", empty("Nothing is waiting", "A held call appears here as soon as it is held.")),
    ]);
  }

  async function drawDetail() {
    const wanted = chosen;
    if (!wanted) return;
    const call = await get(callPath(wanted), { scope: wanted.scope });
    if (wanted === chosen) redraw(detail, call, () => review(call, session, pulse().roles[call.scope] ?? [], update));
  }

  async function update() {
    const found = [];
    let cursor = "";
    for (let page = 0; page < pages && cursor !== null; page++) {
      const answer = await get("/api/calls", { scope: query.call ? "" : query.scope, cursor, limit: 100 });
      found.push(...answer.calls);
      cursor = answer.next;
    }
    [held, more] = [found.sort((a, b) => a.deadline.localeCompare(b.deadline)), cursor !== null];
    chosen ||= held[0];
    drawList();
    await drawDetail();
  }

  return update;
}

function review(call, session, roles, update) {
  const args = call.args && json(call.args);
  const odd = args?.querySelector(".odd") || /⟨U\+/.test(args?.textContent ?? "");
  const need = (each) =>
    h(
      "li",
      h("div", `Needs ${plural(each.quorum, "approval")} from `, h("strong", shown(each.role)), h("span.dim", " · ", shown(each.rule))),
      each.condition && h("div", "when ", code(each.condition)),
    );
  const vote = (each) =>
    h("li", badge(each.approve ? "approved" : "rejected"), " by ", shown(each.principal), each.note && [": ", shown(each.note)]);
  const earlier = (each) =>
    h("li", h("a", { href: runHref(each) }, shown(each.tool)), h("span.dim", each.code), badge(each.state));
  const unlisted = call.earlierCount - call.earlier.length;
  return h(
    "article.card.review",
    h(".line", h("h2.tool", shown(call.tool), " ", badge(call.state)), call.state === "held" && left(call.deadline)),
    facts([
      ["Agent", shown(call.principal)],
      ["On behalf of", shown(call.onBehalfOf)],
      ["Scope", call.scope],
      ["Run", h("a.id", { href: runHref(call) }, shown(call.runId))],
    ]),
    call.prompt && [h("h3", "The user asked"), h("blockquote", shown(call.prompt))],
    h("h3", "Exact arguments"),
    odd && h(".banner.warn", "These hold invisible or look-alike characters. Each is marked with its code point."),
    call.masked && h(".banner.warn", "A credential in them is masked here. The tool would get it whole."),
    args || h("p.dim", "The arguments were erased."),
    h(
      ".columns",
      h("div", h("h3", "Why it was held"), h("ul.needs", call.needs.map(need), call.votes.map(vote))),
      h(
        "div",
        h("h3", "Earlier in this run"),
        unlisted > 0 && h("a", { href: runHref({ ...call, callId: "" }) }, `${plural(unlisted, "call")} before these`),
        call.earlier.length ? h("ol.earlier", call.earlier.map(earlier)) : h("p.dim", "This is its first call."),
      ),
    ),
    answers(call, session, roles, update),
  );
}

function answers(call, session, roles, update) {
  const done = (text) => h(".answer", h("span.dim", text), h("a.button", { href: runHref(call) }, "Follow the run"));
  if (call.state !== "held") return done(`This call is no longer held. State: ${call.state.replace("_", " ")}.`);
  if (!session.kinds.includes("approver") || !call.needs.some((need) => roles.includes(need.role))) {
    return done(`Only somebody in ${call.needs.map((need) => need.role).join(" or ")} can answer, by their own link.`);
  }
  const note = h("input", { placeholder: "Note, for the record", "aria-label": "Note", maxlength: 2000, "data-key": "note" });
  const answer = (approve) => async () => {
    form.disabled = true;
    try {
      const { state } = await post(`${callPath(call)}/approval`, { scope: call.scope }, { hold: call.hold, approve, note: note.value });
      toast(state === "held" ? "Recorded. It needs more approvals." : [shown(call.tool), ` is ${state}.`]);
      await update();
    } catch (error) {
      toast(shown(error.message), true);
    }
    form.disabled = false;
  };
  const form = h(
    "fieldset.answer",
    note,
    h("button.danger", { onclick: answer(false), "aria-keyshortcuts": "r" }, "Reject"),
    h("button.primary", { onclick: answer(true), "aria-keyshortcuts": "a" }, "Approve"),
  );
  return form;
}
