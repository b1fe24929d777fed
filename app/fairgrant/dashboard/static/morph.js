// Making the page match fresh HTML by the smallest changes, so that scroll, focus, selection and typing stay.

export function morph(old, fresh) {
  copyAttributes(old, fresh);
  // A chart's inside belongs to the library, and a field's to whoever is using it.
  if (old.matches("[data-chart], textarea, noscript")) return;
  // An edit form keeps the values with which it opened, so that saving it can tell what changed meanwhile.
  if (old.matches("select:focus, form:has([name=was])")) return;
  const following = old.matches("[data-tail]") && old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  morphChildren(old, fresh);
  if (following) old.scrollTop = old.scrollHeight;
}

function copyAttributes(old, fresh) {
  const isLocal = (name) => (name === "open" && old.matches("details")) || (name === "class" && old.dataset.chart);
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !isLocal(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isLocal(name)) old.setAttribute(name, value);
  }
}

// Not `node.id`, which on a form gives a field of that name.
const keyOf = (node) => node.getAttribute?.("id") ?? "";

function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map(keyOf));
  const keyed = new Map();
  for (const child of [...old.children].filter(keyOf)) {
    if (wanted.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = keyOf(child) ? keyed.get(keyOf(child)) : alike(next, child);
    if (match?.nodeName !== child.nodeName) {
      old.insertBefore(child, next);
      continue;
    }
    // Step over spare space rather than move an element, which would lose its focus and scroll position.
    while (next !== match && next?.nodeType === Node.TEXT_NODE) {
      const spare = next;
      next = next.nextSibling;
      spare.remove();
    }
    if (match === next) next = next.nextSibling;
    else old.insertBefore(match, next);
    if (match.nodeType === Node.ELEMENT_NODE) morph(match, child);
    else setText(match, child.data);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

// The node here, or the element just past a text, if it can stand for `child`.
function alike(node, child) {
  if (node?.nodeType === Node.TEXT_NODE && child.nodeType !== Node.TEXT_NODE) node = node.nextElementSibling;
  return node && !keyOf(node) ? node : null;
}

function setText(node, text) {
  if (node.data === text) return;
  const selection = getSelection();
  if (text.startsWith(node.data)) node.appendData(text.slice(node.data.length));
  else if (selection.isCollapsed || !selection.containsNode(node, true)) node.data = text;
}
