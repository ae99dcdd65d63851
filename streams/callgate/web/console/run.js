// One run, live: its timeline beside its artifact.

import { follow, runPath } from "./api.js";
import { artifactCard } from "./artifact.js";
import { fill, h, redraw } from "./dom.js";
import { ago, badge, card, empty, facts, href, runHref } from "./parts.js";
import { shown } from "./text.js";
import { timeline } from "./timeline.js";

export function run({ root, query, session, signal }) {
  const of = { scope: query.scope, runId: query.run ?? "" };
  const [head, side, line] = [h("div"), h("div"), timeline(of, query.call, session, signal)];
  fill(root, head, h(".run-columns", card("Timeline", line.element), side));

  function status({ summary, artifact }) {
    of.scope = summary.scope;
    if (summary.erased) line.forgetValues();
    const parent = summary.parent && h("a.id", { href: runHref({ ...of, runId: summary.parent }) }, shown(summary.parent));
    redraw(head, { ...summary, eventCount: 0, eventTypes: [], connectionState: "" }, () => [
      h(
        ".heading",
        h("h1", h("a.dim", { href: href("runs") }, "Runs"), h("span.dim", " / "), h("span.id", shown(summary.runId))),
        badge(summary.completedAt ? (summary.status ?? "VERIFYING") : "LIVE"),
      ),
      h(
        ".card.about",
        summary.prompt && h("blockquote", shown(summary.prompt)),
        facts([
          ["Agent", shown(summary.principal)],
          ["On behalf of", shown(summary.onBehalfOf)],
          ["Purpose", shown(summary.purpose)],
          ["Target", shown(summary.incidentId ?? "")],
          ["Parent", parent],
          ["Scope", summary.scope],
          ["Calls", String(summary.callCount)],
          ["Started", ago(summary.startedAt)],
          ["Ended", summary.completedAt && ago(summary.completedAt)],
          ["Values", summary.erased && "erased"],
        ]),
      ),
    ]);
    redraw(side, artifact, () => artifactCard(artifact, line.reveal));
  }

  const link = (_, error) => error?.status < 500 && redraw(head, "", () => h(".card", empty("No such run", error.message)));
  follow(`${runPath(of.runId)}/events`, { scope: of.scope }, signal, { snapshot: status, status, event: line.add, link });
}
