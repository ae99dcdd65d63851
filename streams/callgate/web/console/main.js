// Signing in, the frame around every page, and choosing the page.

import { follow, get, keepToken, paced, useToken } from "./api.js";
import { approvals } from "./approvals.js";
import { fill, h, redraw, toast } from "./dom.js";
import { frozenText } from "./freeze.js";
import { listenForKeys, showKeys } from "./keys.js";
import { overview } from "./overview.js";
import { empty, href, select, setClock } from "./parts.js";
import { policy } from "./policy.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { shown } from "./text.js";

const PAGES = { approvals, runs, run, overview, policy };
const TABS = { approvals: "Approvals", runs: "Runs", overview: "Overview", policy: "Policy" };
const [bar, banners, main] = ["bar", "banners", "page"].map((id) => document.getElementById(id));

let session, pulse, refresh, signedIn, shownPage;
let linked = true;

function place() {
  const [name, query] = location.hash.slice(2).split(/\?(.*)/s);
  return { name: Object.hasOwn(PAGES, name) ? name : "approvals", query: Object.fromEntries(new URLSearchParams(query)) };
}

function setTheme(theme) {
  if (theme) localStorage.setItem("callgate-theme", (document.documentElement.dataset.theme = theme));
}

function toggleTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme((document.documentElement.dataset.theme ?? (dark ? "dark" : "light")) === "dark" ? "light" : "dark");
}

function drawFrame() {
  const { name, query } = place();
  const tabName = name === "run" ? "runs" : name;
  const several = !session.scope && pulse.scopes.length > 1;
  const scope = several ? (query.scope ?? "") : "";
  const tab = ([page, label]) =>
    h(
      "a",
      { href: href(page, { scope }), "aria-current": page === tabName && "page", "data-key": page },
      label,
      page === "approvals" && pulse.held > 0 && h("span.count", pulse.held),
    );
  const scopes = [["", "All scopes"], ...pulse.scopes.map((each) => [each, each])];
  document.title = `${pulse.held ? `(${pulse.held}) ` : ""}${TABS[tabName]} · callgate`;
  redraw(bar, [name, scope, session, pulse.held, pulse.scopes, linked], () => [
    h("a.brand", { href: href("overview") }, h("img", { src: "/console/icon.svg", alt: "" }), "callgate"),
    h("nav", { "aria-label": "Pages" }, Object.entries(TABS).map(tab)),
    h(
      ".tools",
      several && select("Scope", scope, scopes, (scope) => (location.hash = href(tabName, { scope }))),
      h(`span.link.${linked ? "good" : "bad"}`, linked ? "Live" : "Offline"),
      h("span.who", shown(session.principal), h("span.dim", ` · ${session.scope || "all scopes"}`)),
      h("button.plain", { onclick: toggleTheme, "aria-label": "Light or dark", title: "Light or dark" }, "◐"),
      h("button.plain.wide-only", { onclick: showKeys, "aria-label": "Keys", title: "Keys" }, "?"),
      h("button.plain", { onclick: () => (keepToken(null), signOut()) }, "Sign out"),
    ),
  ]);
  redraw(banners, [pulse.freezes, pulse.indexing, linked], () => [
    !linked && h(".banner.warn", "The server cannot be reached. What you see may be out of date."),
    pulse.indexing && h(".banner.warn", "The index is behind the ledger, so recent calls may be missing."),
    pulse.freezes.map((freeze) => h(".banner.bad", h("strong", "Frozen: "), frozenText(freeze))),
  ]);
}

/** A page draws itself into `root`, and may return a function that brings it up to date. */
function showPage() {
  shownPage?.abort();
  const { signal } = (shownPage = new AbortController());
  const { name, query } = place();
  const root = h(`.page-${name}`);
  fill(main, root);
  const update = PAGES[name]({ root, query, session, signal, pulse: () => pulse });
  const failed = (error) => signal.aborted || toast(`Could not load: ${error.message}`, true);
  refresh = update && paced(() => signal.aborted || update().catch(failed), name === "overview" ? 1000 : 100);
  refresh?.();
  drawFrame();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function hear(news) {
  const changed = news.version !== pulse.version;
  pulse = news;
  setClock(news.time);
  drawFrame();
  if (changed) refresh?.();
}

function signOut(why = "Open your sign-in link. `callgate serve` prints it, and `callgate keys link NAME` makes one.") {
  signedIn?.abort();
  shownPage?.abort();
  session = null;
  document.title = "Sign in · callgate";
  for (const part of [bar, banners]) redraw(part, null, () => []);
  const hint = why.split("`").map((text, at) => (at % 2 ? h("code", text) : text));
  fill(main, h(".card.sign-in", h("img", { src: "/console/icon.svg", alt: "" }), empty("Sign in to callgate", hint)));
}

async function start() {
  const offered = new URLSearchParams(location.hash.slice(1)).get("token");
  if (offered) history.replaceState(null, "", sessionStorage.getItem("callgate-wanted") ?? href("approvals"));
  if (!useToken(offered ?? undefined)) return signOut();
  signOut("One moment…");
  try {
    [session, pulse] = await Promise.all([get("/api/session"), get("/api/pulse")]);
  } catch (error) {
    return signOut(`You are not signed in: ${error.message}`);
  }
  keepToken(useToken());
  sessionStorage.removeItem("callgate-wanted");
  setClock(pulse.time);
  signedIn = new AbortController();
  follow("/api/pulse/events", {}, signedIn.signal, { pulse: hear, link: (up) => session && ((linked = up), drawFrame()) });
  showPage();
}

// A link from a notice still leads to its call once its reader has signed in.
if (!useToken() && location.hash.startsWith("#/")) sessionStorage.setItem("callgate-wanted", location.hash);
addEventListener("hashchange", () => (session && !location.hash.startsWith("#token=") ? showPage() : start()));
addEventListener("signed-out", () => session && signOut("Your sign-in was revoked. Ask an admin for a new link."));
// A hidden tab has no stream, so it polls to keep the count of waiting calls in its title current.
setInterval(() => session && (document.hidden ? get("/api/pulse").then(hear, () => {}) : refresh?.()), 15_000);
setTheme(localStorage.getItem("callgate-theme"));
listenForKeys();
start();
