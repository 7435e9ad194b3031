// Shows HTML that Python rendered and escaped, and reports clicks on its data-pick elements.

export default function (component) {
  const { data, parentElement } = component;
  const report = createClickReporter(component);
  const root = (parentElement.view ??= parentElement.appendChild(document.createElement("div")));
  root.onclick = (event) => {
    const picked = event.target.closest("[data-pick]");
    // After the first click of a double click, another row's button may be in this place.
    if (picked && !(event.detail > 1 && picked.closest(".td-trash"))) report(picked.dataset.pick);
  };
  root.onkeydown = moveFocus;
  if (root.renderedHtml === data.html) return;
  root.renderedHtml = data.html;
  const target = document.createElement("template");
  target.innerHTML = data.html;
  patchChildren(root, target.content);
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// A matrix, a gallery or a table is one stop for Tab, and the arrow keys move inside it.
function moveFocus(event) {
  const buttons = [...(event.target.closest(".td-matrix, .td-gallery, .td-table")?.querySelectorAll("button") ?? [])];
  if (event.key === "Tab") buttons.at(event.shiftKey ? 0 : -1)?.focus({ preventScroll: true });
  if (!buttons.length || !ARROWS[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [right, down] = ARROWS[event.key];
  const from = event.target.getBoundingClientRect();
  const getDistance = (button) => {
    const { left, top } = button.getBoundingClientRect();
    const [x, y] = [left - from.left, top - from.top];
    const ahead = x * right + y * down;
    return ahead > 8 ? ahead + 50 * Math.abs(x * down + y * right) : Infinity;
  };
  const [nearest] = buttons.map((button) => [getDistance(button), button]).sort((a, b) => a[0] - b[0]);
  if (nearest[0] < Infinity) nearest[1].focus();
}

// Changes only what differs, so that focus, scrolling and a click under way all survive a live update.
function patchChildren(current, target) {
  const children = [...target.childNodes];
  while (current.childNodes.length > children.length) current.lastChild.remove();
  children.forEach((child, index) => {
    const existing = current.childNodes[index];
    if (!existing) current.append(child);
    else if (existing.nodeName !== child.nodeName) existing.replaceWith(child);
    else if (child.nodeType !== Node.ELEMENT_NODE) {
      if (existing.nodeValue !== child.nodeValue) existing.nodeValue = child.nodeValue;
    } else if (!existing.isEqualNode(child)) {
      for (const { name } of [...existing.attributes]) if (!child.hasAttribute(name)) existing.removeAttribute(name);
      for (const { name, value } of child.attributes) existing.setAttribute(name, value);
      patchChildren(existing, child);
    }
  });
}
