// Views describe the page afresh each time, and `draw` changes only what differs, so that focus,
// selection and typed text outlive a refresh. A string can only ever become a text node.

/** @typedef {Record<string, unknown>} Attributes `key` identifies an item of a list. */
/** @typedef {{ tag: string, attributes: Attributes, children: (View | string)[] }} View */
/** @typedef {View | string | false | null | undefined} Child */

const SVG_TAGS = new Set(["svg", "path", "line"]);
/** Control codes but for tabs and line ends, and the marks that reorder a line. */
const INVISIBLE = /[^\P{Cc}\t\n\r]|\p{Bidi_Control}/gu;

/** @type {WeakMap<Node, Attributes>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, such as `p.note.wide`.
 * @param {Attributes} [attributes]
 * @param {...(Child | Child[])} children
 * @returns {View}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return {
    tag,
    attributes: { class: classes.join(" ") || null, ...attributes },
    // What is left out keeps its place, so that its siblings keep theirs.
    children: children.flat().map((child) => child || ""),
  };
}

/** Asks for the page to be drawn again. */
export function redraw() {
  dispatchEvent(new Event("weir-redraw"));
}

/** @param {Element} root @param {Child[]} children */
export function draw(root, children) {
  const focused = document.activeElement;
  drawChildren(root, h("div", {}, children).children);
  // An element loses the focus when it moves within its list.
  if (focused instanceof HTMLElement && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {Element} parent @param {(View | string)[]} children */
function drawChildren(parent, children) {
  const before = new Map([...parent.childNodes].map((node, index) => [drawn.get(node)?.key ?? index, node]));
  const nodes = children.map((child, index) => {
    if (typeof child === "string") return drawText(before.get(index), child);
    return drawElement(before.get(child.attributes.key ?? index), child);
  });
  const kept = new Set(/** @type {Node[]} */ (nodes));
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node | undefined} old @param {string} text */
function drawText(old, text) {
  const node = old instanceof Text ? old : new Text();
  const visible = text.replace(INVISIBLE, (code) => `\\u{${code.charCodeAt(0).toString(16)}}`);
  if (node.data !== visible) node.data = visible;
  return node;
}

/** @param {Node | undefined} old @param {View} view */
function drawElement(old, { tag, attributes, children }) {
  const namespace = `http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`;
  const element = old instanceof Element && old.localName === tag ? old : document.createElementNS(namespace, tag);
  const before = drawn.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (name !== "key" && before[name] !== attributes[name]) set(element, name, attributes[name]);
  }
  drawn.set(element, attributes);
  drawChildren(element, children);
  return element;
}

/** @param {Element} element @param {string} name @param {unknown} value */
function set(element, name, value) {
  // The content security policy allows handlers and styles only as properties.
  if (name.startsWith("on") || name === "style") Reflect.set(element, name, value ?? null);
  else if ((value ?? false) === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}
