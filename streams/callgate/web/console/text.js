// Showing text from agents and tools so that what a person reads is what the tool gets.

import { h } from "./dom.js";

const HIDDEN = /[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/u;
const BREAKS = { "\n": "↵", "\t": "⇥" };
const PLAIN = /^[ -~]*$/;
// Beyond this many marks in one text, the rest is written with escapes, so that the page stays quick.
const MOST_MARKS = 2000;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

function marked(character) {
  if (BREAKS[character]) return [h("span.break", BREAKS[character]), character === "\n" && "\n"];
  if (HIDDEN.test(character)) return h("mark.odd", { title: "An invisible character" }, codePoint(character));
  return h("span.foreign", { title: codePoint(character) }, character);
}

/**
 * Every character that is not ASCII is underlined. One that is invisible, or that could pass for ASCII, also has its
 * code point written out: a letter of an alphabet that has Latin look-alikes, a styled or wide form, a stray accent.
 */
export function shown(text) {
  if (PLAIN.test(text)) return text;
  const parts = [];
  let marks = 0;
  for (const [piece] of text.matchAll(/[ -~]+|[^ -~]+/gu)) {
    if (PLAIN.test(piece)) parts.push(piece);
    else if ((marks += piece.length) > MOST_MARKS) parts.push([...piece].map((c) => `⟨${codePoint(c)}⟩`).join(""));
    else for (const c of piece) parts.push(marked(c), deceives(c) && h("mark.odd", { title: "A look-alike" }, codePoint(c)));
  }
  return h("bdi", { dir: "ltr" }, parts);
}

function deceives(character) {
  if (HIDDEN.test(character)) return false;
  if (character.normalize("NFKC") !== character) return true;
  const accented = /^[A-Za-z]\p{M}/u.test(character.normalize("NFD")) || "ßæÆøØœŒ".includes(character);
  const unlike = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{Extended_Pictographic}\p{Sc}]/u;
  return !accented && !unlike.test(character);
}

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MOST_TOKENS = 20_000;

/** JSON text, indented. It is never parsed whole: that would round large numbers, and reorder keys. */
export function json(text) {
  const tokens = text.length < 500_000 ? (text.match(TOKEN) ?? []) : [];
  if (!tokens.length || tokens.length > MOST_TOKENS) return h("pre.json", { tabindex: 0 }, shown(text));
  const parts = [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  tokens.forEach((token, at) => {
    if (token === "{" || token === "[") depth++, parts.push(token, newLine());
    else if (token === "}" || token === "]") depth--, parts.push(newLine(), token);
    else if (token === ",") parts.push(token, newLine());
    else if (token === ":") parts.push(": ");
    else if (token[0] !== '"') parts.push(h("span.literal", token));
    else {
      // Quotes stay escaped, and a string's own line breaks are marked, so it cannot pose as further fields.
      const inner = JSON.parse(token).replace(/["\\]/g, "\\$&");
      parts.push(h(tokens[at + 1] === ":" ? "span.key" : "span.string", '"', shown(inner), '"'));
    }
  });
  return h("pre.json", parts);
}
