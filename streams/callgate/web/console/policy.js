// Policy history, with what each version changed.

import { get } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { freezeCard } from "./freeze.js";
import { ago, empty, href } from "./parts.js";
import { shown } from "./text.js";

const LINES = { "+": "ins", "-": "del", "@": "span.hunk" };

function version(policy, at) {
  const diff = h("pre.diff", policy.diff.map((line) => h(LINES[line[0]] ?? "span", shown(line))));
  const whole = h("pre.diff", policy.text.split("\n").map((line) => h("span", shown(line) || " ")));
  return h(
    "details.card.version",
    { open: at === 0 },
    h(
      "summary",
      { "data-item": true },
      h("span.what", h("strong", `Version ${policy.version}`), " ", policy.inForce && h("span.badge.good", "in force"), " ",
        h("span.dim", policy.scope || "default for every scope", " · by ", shown(policy.admin), " · ", policy.digest.slice(0, 12))),
      ago(policy.appliedAt),
    ),
    policy.version === 1 ? whole : [policy.diff.length ? diff : h("p.dim", "The text is unchanged."), h("details", h("summary.dim", "The whole policy"), whole)],
  );
}

export function policy({ root, query, session, pulse }) {
  const scope = session.scope || query.scope || "";
  const [history, freezes] = [h("div"), freezeCard(session, scope)];
  const shownScope = scope || (pulse().scopes.includes("default") ? "default" : pulse().scopes[0]) || "default";
  fill(root, h(".heading", h("h1", "Policy"), h("span.dim", `of the scope ${shownScope}`)), h(".run-columns", history, freezes.element));

  return async () => {
    freezes.show(pulse().freezes);
    const page = await get("/api/policies", { scope: shownScope, skip: query.skip });
    redraw(history, page, () => [
      page.policies.map(version),
      !page.policies.length && h(".card", empty("No policy", ["Nothing is allowed until an admin runs ", h("code", "callgate policy apply")])),
      h(".actions", page.next && h("a.button", { href: href("policy", { scope: query.scope, skip: page.next }) }, "Older")),
    ]);
  };
}
