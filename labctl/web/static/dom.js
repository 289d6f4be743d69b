// Everything reaches the page as text nodes and attributes, so a name can never become markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

export function setNotice(id, text) {
  setText(id, text || "");
  byId(id).hidden = !text;
}

const drawn = new Map();

/** Builds an element's children only when their data have changed, which keeps selections and scrolling. */
export function redraw(id, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  byId(id).replaceChildren(...build(data));
}

export function setTable(id, rows, ifEmpty = "", classOf = () => "") {
  const line = (tag, cells, kind) => html("tr", { class: kind }, ...cells.map((cell) => html(tag, {}, cell)));
  redraw(id, rows, () =>
    rows.length
      ? [html("table", {}, line("th", Object.keys(rows[0]), ""), ...rows.map((row) => line("td", Object.values(row), classOf(row))))]
      : [html("p", { class: "note" }, ifEmpty)],
  );
}

export function age(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

export const threeDigits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
