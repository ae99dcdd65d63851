// The controls that set and lift a freeze.

import { post } from "./api.js";
import { ask, h, redraw, toast } from "./dom.js";
import { card, code } from "./parts.js";

export function frozenText({ scope, principal, tool }) {
  return [tool ? code(tool) : "every tool", " for ", principal ? code(principal) : "everyone", " in ", scope ? code(scope) : "every scope"];
}

async function change(freeze, frozen) {
  const effect = frozen ? " stops at once, approved calls too." : " can run again.";
  const choice = frozen ? ["yes", "Freeze", "danger"] : ["yes", "Lift the freeze", "primary"];
  if (!(await ask(frozen ? "Freeze calls?" : "Lift this freeze?", h("p", "Calling ", frozenText(freeze), effect), choice))) return;
  const { scope, ...what } = freeze;
  await post("/api/freeze", { scope }, { ...what, frozen }).catch((error) => toast(error.message, true));
}

export function freezeCard(session, scope) {
  const isAdmin = session.kinds.includes("admin");
  const list = h("div");
  const [principal, tool] = ["Agent", "Tool"].map((name) => h("input", { "aria-label": name, placeholder: `Every ${name.toLowerCase()}` }));
  const submit = (event) => {
    event.preventDefault();
    change({ scope, principal: principal.value.trim(), tool: tool.value.trim() }, true);
  };
  const form = h("form.stack", { onsubmit: submit }, h("label", "Agent", principal), h("label", "Tool", tool), h("button.danger", "Freeze…"));
  const row = (freeze) =>
    h(".line.frozen", h("span", frozenText(freeze)), isAdmin && h("button.small", { onclick: () => change(freeze, false) }, "Lift"));
  return {
    element: card("Freeze", list, isAdmin ? form : h("p.dim", "Only an admin can freeze.")),
    show: (freezes) => redraw(list, freezes, () => (freezes.length ? freezes.map(row) : h("p.dim", "Nothing is frozen."))),
  };
}
