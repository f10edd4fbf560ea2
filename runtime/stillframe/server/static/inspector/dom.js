// Nothing in the inspector parses HTML: `make` appends strings as text nodes, so what users and models wrote stays text.

export const $ = (id) => document.getElementById(id);

// `make("p#id.a.b", attributes?, ...children)`. `key` tells an element from its siblings when the page is redrawn.
export function make(selector, ...children) {
  const [head, ...classes] = selector.split(".");
  const [tag, id] = head.split("#");
  const element = document.createElement(tag);
  if (id) element.id = id;
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (name === "key" || name === "onclick") element[name] = value;
    else if (name === "style")
      Object.assign(element.style, value); // the page's policy forbids the attribute
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export let redraw;
export const onRedraw = (handler) => (redraw = handler);

// Elements are changed in place and never replaced, so focus, scrolling, typed text and open folds all stay.
export const draw = (id, ...children) => patchChildren($(id), make("div", {}, ...children));

function named(parent) {
  const seen = new Map();
  return new Map(
    [...parent.childNodes].map((node) => {
      const name = `${node.nodeName}:${node.key ?? (node.id || node.classList?.[0] || "")}`;
      seen.set(name, (seen.get(name) ?? 0) + 1);
      return [`${seen.get(name)}:${name}`, node];
    }),
  );
}

function patchChildren(parent, fresh) {
  const [old, wanted] = [named(parent), named(fresh)];
  for (const [name, node] of old) if (!wanted.has(name)) node.remove();
  let next = parent.firstChild;
  for (const [name, model] of wanted) {
    const node = old.get(name) ?? model;
    if (node !== model) patch(node, model);
    // Moving an element would take the focus from it, so those before it move instead.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (name === "style") node.style.cssText = model.style.cssText;
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.onclick = model.onclick;
  patchChildren(node, model);
}
