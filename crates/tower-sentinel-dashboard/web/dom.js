// Making elements and formatting figures. Text reaches the page only as text nodes.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves unchanged text alone, so that a selection in it survives and nothing is announced twice.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setChildren(node, children) {
  const isSame = children.length === node.children.length && children.every((child, at) => child.isEqualNode(node.children[at]));
  if (!isSame) node.replaceChildren(...children);
}

const plainNumber = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const shortNumber = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const formatCount = (count) => (count < 100000 ? plainNumber : shortNumber).format(count);

function formatTime(ms) {
  if (ms == null) return "–";
  const [value, unit] = ms >= 1000 ? [ms / 1000, "s"] : ms >= 1 || ms === 0 ? [ms, "ms"] : [ms * 1000, "µs"];
  return `${value >= 10 ? Math.round(value) : plainNumber.format(value)} ${unit}`;
}

