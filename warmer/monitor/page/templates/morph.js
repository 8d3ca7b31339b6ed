// Brings part of the page up to date in place, so that focus, selections, typed text and scrolling survive.
// What is inside `data-own` belongs to the script. `data-still` is left alone while somebody is using it.

function inUse(element) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(element, true);
  return selected || element.matches(":hover, :focus-within");
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html; // the server has escaped it
  return template.content;
}

function morph(old, next) {
  const identity = (node) => `${node.nodeName} ${node.id || node.dataset?.name || ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const wanted = [...next.childNodes].map((node) => {
    const match = spare.get(identity(node))?.shift();
    if (match) (node.nodeType === Node.TEXT_NODE ? morphText : morphElement)(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  let cursor = old.firstChild;
  for (const node of wanted) {
    // Moving a node would take its focus and selection, so those in its way go, and come back after it.
    if (node !== cursor && node.parentNode === old && node.nodeType === Node.ELEMENT_NODE && inUse(node)) {
      while (cursor !== node) {
        cursor = cursor.nextSibling;
        cursor.previousSibling.remove();
      }
    }
    if (node === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(node, cursor);
  }
}

function morphElement(old, next) {
  const scripted = (name) => name === "open" || name === "hidden";
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && !scripted(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.hasAttribute("data-own") && !(old.hasAttribute("data-still") && inUse(old))) morph(old, next);
}

// Word by word, since a selection survives only outside what is replaced.
function morphText(old, next) {
  if (old.data === next.data) return;
  const [before, after] = [old.data.split(" "), next.data.split(" ")];
  if (before.length !== after.length) return void (old.data = next.data);
  let offset = 0;
  after.forEach((word, place) => {
    if (word !== before[place]) old.replaceData(offset, before[place].length, word);
    offset += word.length + 1;
  });
}
