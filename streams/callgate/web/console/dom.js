// Building elements. A string only ever becomes a text node.

function build(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const [first] = parts;
  const attributes = first && Object.getPrototypeOf(first) === Object.prototype ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, parts);
}

/** h("a.button", {href}, "text", [more], cond && child) */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, parts);
}

/** Replaces the children. An element with a `data-key` keeps the focus across it. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  return element;
}

const drawn = new WeakMap();

/** Draws only if the data has changed, so that a live page leaves selections and open parts alone. */
export function redraw(element, data, draw) {
  const mark = JSON.stringify(data);
  if (drawn.get(element) !== mark) fill(element, draw(data));
  drawn.set(element, mark);
}

let toastTimer;

export function toast(message, failed = false) {
  const place = document.getElementById("toast");
  fill(place, h(failed ? ".toast.bad" : ".toast", message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(place), failed ? 10_000 : 4000);
}

/** A modal question. Resolves to the value of the button that was chosen, or "". */
export function ask(title, body, ...choices) {
  return new Promise((resolve) => {
    const choose = (value) => () => dialog.close(value);
    const dialog = h(
      "dialog",
      { "aria-label": title, onclose: () => (dialog.remove(), resolve(dialog.returnValue)) },
      h("h2", title),
      body,
      h(
        ".actions",
        h("button", { onclick: choose(""), autofocus: true }, choices.length ? "Cancel" : "Close"),
        choices.map(([value, label, tone]) => h(`button.${tone}`, { onclick: choose(value) }, label)),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
