// Builds elements. Text only ever enters the page as text nodes, never as markup.
/* exported html, svg, byId, onResize */

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => HTMLElement} */
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => SVGElement} */
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/**
 * @template {Element} E
 * @param {string} id
 * @param {new () => E} type
 */
function byId(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${type.name} #${id}`);
}

/**
 * Calls `draw` now, and whenever the element's width changes.
 * @param {HTMLElement} element
 * @param {(width: number) => void} draw
 */
function onResize(element, draw) {
  let drawn = 0;
  const update = () => {
    if (element.clientWidth !== drawn && element.clientWidth > 0) draw((drawn = element.clientWidth));
  };
  new ResizeObserver(() => requestAnimationFrame(update)).observe(element);
  update();
}
