// Makes elements. A string always becomes a text node, so no name from a recording can be markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string | ((event: any) => unknown) | null | undefined>} traits
 *   Its class, or its attributes and listeners.
 * @param {Child[]} children
 */
export function element(tag, traits, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof traits === "string" ? { class: traits } : traits)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value) made.setAttribute(name, value);
  }
  fill(made, ...children);
  return made;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * The security policy forbids the attribute `style`, but not this way to it.
 * @template {HTMLElement} Made @param {Made} made @param {Record<string, string>} properties
 */
export function styled(made, properties) {
  for (const [name, value] of Object.entries(properties)) made.style.setProperty(name, value);
  return made;
}

/** @param {string} label @param {() => unknown} click @param {string} [title] */
export function button(label, click, title) {
  return element("button", { type: "button", click, title, "aria-label": title }, label);
}

/**
 * Buttons of which one is pressed. `choose` is called for the first choice too.
 * @param {[string, string][]} options Each a key and its label.
 * @param {string | null} wanted
 * @param {(key: string) => unknown} choose
 */
export function choices(options, wanted, choose) {
  /** @param {string} key */
  const press = (key) => {
    buttons.forEach((one, index) => one.setAttribute("aria-pressed", String(options[index][0] === key)));
    choose(key);
  };
  const buttons = options.map(([key, label]) => button(label, () => press(key)));
  press((options.find(([key]) => key === wanted) ?? options[0])[0]);
  return element("div", { class: "choices", role: "group" }, ...buttons);
}

/** @param {unknown} error */
export function failure(error) {
  return element(
    "p",
    { class: "problem error", role: "alert" },
    error instanceof Error ? error.message : `${error}`,
  );
}

/**
 * Stands in for what is being worked out, so that each part of a view appears as soon as it can.
 * @param {string} doing @param {() => Promise<Child | Child[]>} make
 */
export function later(doing, make) {
  const waiting = element("p", { class: "waiting", "aria-busy": "true" }, doing);
  make().then(
    (made) => waiting.replaceWith(...[made].flat().flatMap((child) => (child ? [child] : []))),
    (error) => waiting.replaceWith(failure(error)),
  );
  return waiting;
}

/** One of gpuscope's own drawings, in which names are escaped. @param {string} svg */
export function drawing(svg) {
  const parsed = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
  // The drawing's own title would be the tooltip of all its background.
  parsed.querySelector(":scope > title")?.remove();
  return element("div", "drawing", document.importNode(parsed, true));
}

const tip = element("div", { class: "tip", role: "tooltip" });

/** @param {{clientX: number, clientY: number}} pointer @param {string} title @param {string} words */
export function showTip({ clientX, clientY }, title, words) {
  fill(tip, element("b", "", title), words);
  document.body.append(tip);
  const left = Math.max(4, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8));
  const top = clientY + tip.offsetHeight + 24 > innerHeight ? clientY - tip.offsetHeight - 10 : clientY + 16;
  styled(tip, { left: `${left}px`, top: `${top}px` });
}

export function hideTip() {
  tip.remove();
}

/** Whether a key is for a field or the browser, and is no shortcut. @param {KeyboardEvent} event */
export function isTyping({ target, ctrlKey, metaKey, altKey }) {
  const isInField = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  return isInField || ctrlKey || metaKey || altKey || document.querySelector("dialog[open]") !== null;
}
