// The keyboard. No single key approves or rejects: it only takes the focus to the button.

import { ask, h } from "./dom.js";

const KEYS = [
  ["1 – 4", "Approvals, runs, overview, policy"],
  ["j, k", "Next or previous item"],
  ["a, r", "Go to Approve or Reject; Enter then answers"],
  ["/", "Filter"],
  ["?", "This list"],
];

export function showKeys() {
  ask("Keys", h("dl.keys", KEYS.map(([key, meaning]) => [h("dt", h("kbd", key)), h("dd", meaning)])));
}

function move(step) {
  const items = [...document.querySelectorAll("main [data-item]")];
  const focused = items.indexOf(document.activeElement);
  const at = focused < 0 ? items.findIndex((item) => item.getAttribute("aria-current")) : focused;
  const next = items[Math.max(0, Math.min(items.length - 1, at + step))];
  next?.focus();
  if (next?.dataset.item === "opens") next.click();
}

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input, select, textarea")) return void (event.key === "Escape" && event.target.blur());
    const target = document.querySelector(`main [aria-keyshortcuts="${CSS.escape(event.key)}"]`);
    if (target) target.focus();
    else if (/^[1-4]$/.test(event.key)) document.querySelectorAll("nav a")[event.key - 1]?.click();
    else if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
    else if (event.key === "?") showKeys();
    else return;
    event.preventDefault();
  });
}
