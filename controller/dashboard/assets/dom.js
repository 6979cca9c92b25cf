// Elements are built, never parsed: a string given as a child is always text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => children.flat(Infinity)
  .filter((child) => child !== false && child != null)
  .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

// h("a.button.small", {href}, "text"). An attribute that is a function listens for the event of its name.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const put = (parent, ...children) => parent.replaceChildren(...nodes(children));

// patch is put that touches only what differs, so that a refresh keeps the selection and the focus. An element that
// stays keeps its first listeners.
export function patch(parent, ...children) {
  const wanted = nodes(children), present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((next, i) => {
    const old = present[i];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old.nodeName !== next.nodeName || next.nodeType === Node.TEXT_NODE) old.replaceWith(next);
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) old.setAttribute(name, value);
      patch(old, [...next.childNodes]);
    }
  });
}
