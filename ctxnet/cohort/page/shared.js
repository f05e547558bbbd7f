// What all panels use. A panel is a function that shows a choice: { grouping, level, sample, rows, name }.
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const everyone = data.samples.map((_, row) => row);

const unpacked = (Type, letters) => new Type(Uint8Array.from(atob(letters), (letter) => letter.charCodeAt(0)).buffer);
const count = (number) => number.toLocaleString("en");
const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const brief = (value) => (Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(3))));
const colour = (level) => data.colours.groups[level % data.colours.groups.length];
const signColour = (value) => (value > 0 ? data.colours.positive : data.colours.negative);
// Past the palette's end, another style tells groups apart.
const styleOf = (level, styles) => styles[Math.floor(level / data.colours.groups.length) % styles.length];
// Plotly reads tags in its labels, and names must stay text.
const text = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function make(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addSection(id, title, format) {
  const section = make("section", element("views"), { id: `${id}-section` });
  const button = make("button", section, { type: "button", textContent: format, ariaLabel: `Download ${title} as ${format}` });
  const heading = make("h2", section, { textContent: title });
  const note = make("p", section, { id: `${id}-note`, className: "note" });
  return { section, button, heading, note };
}

function download(name, extension, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  const stem = name.replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 100);
  Object.assign(document.createElement("a"), { href, download: `${stem}.${extension}` }).click();
}
