// Puts new HTML in place, and changes only what differs, so that the focus, a selection or a playing clip survives.

const KEPT_ATTRIBUTES = ["open", "aria-disabled"]; // the reader's doing, of which the server knows nothing

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// A row never turns into another's row, or a press meant for one job would reach the next.
const identity = (node) => `${node.nodeName} ${node.dataset?.id ?? node.id}`;

function counterpart(wanted, from) {
  for (let node = from; node; node = node.nextSibling) {
    if (identity(node) === identity(wanted)) return node;
    if (!(wanted instanceof Element)) break;
  }
}

function patchNode(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof Element)) return shown.replaceWith(wanted);
  for (const name of shown.getAttributeNames())
    if (!wanted.hasAttribute(name) && !KEPT_ATTRIBUTES.includes(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  patch(shown, wanted);
}

export function patch(shown, wanted) {
  let next = shown.firstChild;
  function removeUpTo(end) {
    while (next !== end) {
      const gone = next;
      next = gone.nextSibling;
      gone.remove();
    }
  }
  for (const node of [...wanted.childNodes]) {
    const match = counterpart(node, next);
    if (match) {
      removeUpTo(match);
      next = match.nextSibling;
      patchNode(match, node);
    } else shown.insertBefore(node, next);
  }
  removeUpTo(null);
}
