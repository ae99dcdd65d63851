// An artifact, as assurance made it. Nothing here judges anything.

import { h } from "./dom.js";
import { badge, card, empty, tone, words } from "./parts.js";
import { json, shown } from "./text.js";

const CHECKS = { policy: "Policy", execution: "Execution", recovery: "Recovery", evidence: "Evidence", contractVerification: "Contract" };
const SIGNS = { good: "✓", warn: "!", bad: "✕", quiet: "–" };

export function artifactCard(artifact, reveal) {
  if (!artifact) return card("Assurance", empty("No artifact yet", "It is made from the ledger when the run ends."));
  const cite = (entry) => h("button.cite", { onclick: () => reveal(entry), title: "Show this entry" }, `#${entry}`);
  const finding = (each) =>
    h(`li.${tone(each.status)}`, shown(each.message), " ", each.entries.slice(0, 50).map(cite));

  function check([field, name]) {
    const { status, summary, details = [], attempts, retries, maxRetries } = artifact[field];
    const text = summary || `Attempts: ${attempts}. Retries: ${retries}${maxRetries === null ? "" : ` of ${maxRetries}`}.`;
    const [passed, raised] = [true, false].map((pass) => details.filter((each) => (each.status === "PASS") === pass));
    return h(
      "li.check",
      h(`span.sign.${tone(status)}`, { "aria-hidden": "true" }, SIGNS[tone(status)]),
      h(
        "div",
        h(".line", h("strong", name), h("span.dim", words(status))),
        !raised.some((each) => each.message === text) && h("p.dim", shown(text)),
        raised.length > 0 && h("ul.findings", raised.map(finding)),
        passed.length > 0 && h("details", h("summary.dim", `${passed.length} passed`), h("ul.findings", passed.map(finding))),
      ),
    );
  }

  return h(
    "section.card.artifact",
    h(".line", h("h2", "Assurance"), badge(artifact.verdict)),
    h("p", shown(artifact.summary)),
    artifact.enforcement !== "enforced" && h(".banner.warn", "Not enforced: ", shown(artifact.enforcement)),
    artifact.supersedes !== null && h("p.dim", "Late evidence replaced an earlier artifact with this one."),
    h("ul.checks", Object.entries(CHECKS).map(check)),
    h("details", h("summary.dim", "The whole artifact"), json(JSON.stringify(artifact))),
  );
}
