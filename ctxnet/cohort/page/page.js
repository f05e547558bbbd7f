// Draws the four views of whichever group or sample is picked.
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const packed = new Int8Array(Uint8Array.from(atob(data.packed), (letter) => letter.charCodeAt(0)).buffer);
const everyone = data.samples.map((_, row) => row);
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const EDGES_DRAWN = 60;
const MARKERS_DRAWN = 24;

// Plotly reads tags in its labels, and names must stay text.
const text = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const colour = (level) => data.colours.groups[level % data.colours.groups.length];
const round = (level, styles) => styles[Math.floor(level / data.colours.groups.length) % styles.length];
const signColour = (value) => (value > 0 ? data.colours.positive : data.colours.negative);
const brief = (value) => String(Number(value.toPrecision(3)));

function draw(id, traces, layout) {
  const shared = { margin: { l: 50, r: 10, t: 28, b: 45 }, hovermode: "closest", font: { family: "system-ui, sans-serif" } };
  // Buttons are listed so that none that uploads a chart can appear.
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]] };
  return Plotly.react(id, traces, { ...shared, ...layout }, config);
}

function meanFeatures(rows) {
  const width = data.features.length;
  const sums = new Float64Array(width);
  const counts = new Float64Array(width);
  for (const row of rows) {
    for (let column = 0; column < width; column++) {
      const value = packed[row * width + column];
      if (value !== data.gap) {
        sums[column] += value;
        counts[column]++;
      }
    }
  }
  return data.features.map((name, column) => ({ name, value: (data.step * sums[column]) / counts[column] }));
}

const cohort = meanFeatures(everyone);

function strongest(rows, count) {
  const features = meanFeatures(rows).map((feature, column) => ({ ...feature, usual: cohort[column].value }));
  return features.filter(({ value }) => !Number.isNaN(value)).sort((a, b) => Math.abs(b.value) - Math.abs(a.value)).slice(0, count);
}

function drawMap({ grouping, level, sample }) {
  const points = (rows) => ({ x: rows.map((row) => data.map[0][row]), y: rows.map((row) => data.map[1][row]), customdata: rows, mode: "markers" });
  const traces = [...grouping.levels, "unknown"].map((name, number) => {
    const rows = everyone.filter((row) => grouping.values[row] === (number < grouping.levels.length ? number : -1));
    const opacity = level < 0 || level === number ? 0.75 : 0.12;
    const marker = { color: colour(number), symbol: round(number, SYMBOLS), size: 5, opacity };
    return { ...points(rows), name: text(name), text: rows.map((row) => text(data.samples[row])), hoverinfo: "text+name", marker };
  });
  const ring = { symbol: "circle-open", size: 16, color: "black", line: { width: 3 } };
  if (sample >= 0) traces.push({ ...points([sample]), marker: ring, showlegend: false, hoverinfo: "skip" });
  const axis = { zeroline: false, showgrid: false, showticklabels: false };
  return draw("map", traces, { xaxis: axis, yaxis: axis, margin: { l: 0, r: 0, t: 28, b: 10 }, legend: { itemsizing: "constant" } });
}

function drawNetwork({ rows }) {
  const genes = [...new Set(data.features.flat())];
  const angle = (gene) => (2 * Math.PI * genes.indexOf(gene)) / genes.length;
  const at = (names, radius) => ({ x: names.map((gene) => radius * Math.cos(angle(gene))), y: names.map((gene) => radius * Math.sin(angle(gene))) });
  const edges = strongest(rows, EDGES_DRAWN);
  const lines = edges.map(({ name, value }) => ({ ...at(name, 1), mode: "lines", hoverinfo: "skip", opacity: 0.7, line: { color: signColour(value), width: (6 * Math.abs(value)) / (127 * data.step) } }));
  const middle = (axis) => lines.map((line) => (line[axis][0] + line[axis][1]) / 2);
  const labels = edges.map(({ name, value, usual }) => `${name.map(text).join(" ~ ")}: ${value.toFixed(2)} (all samples ${usual.toFixed(2)})`);
  const hovers = { x: middle("x"), y: middle("y"), text: labels, mode: "markers", hoverinfo: "text", marker: { opacity: 0 } };
  const nodes = { ...at(genes, 1), mode: "markers", hoverinfo: "skip", marker: { color: "#333", size: 6 } };
  const annotations = genes.map((gene) => {
    const { x, y } = at([gene], 1.05 + 0.017 * Math.min(gene.length, 14));
    const degrees = (-180 * angle(gene)) / Math.PI + (x[0] < 0 ? 180 : 0);
    return { x: x[0], y: y[0], text: text(gene), textangle: degrees, showarrow: false, font: { size: 10 } };
  });
  const axis = { visible: false, range: [-1.55, 1.55] };
  return draw("features", [...lines, hovers, nodes], { annotations, showlegend: false, xaxis: axis, yaxis: { ...axis, scaleanchor: "x" }, margin: { l: 0, r: 0, t: 0, b: 0 } });
}

function drawMarkers({ rows }) {
  const markers = strongest(rows, MARKERS_DRAWN).reverse();
  const x = markers.map(({ value }) => value);
  const bars = { type: "bar", orientation: "h", x, y: markers.map(({ name }) => text(name)), marker: { color: x.map(signColour) } };
  return draw("features", [bars], { xaxis: { title: { text: "standard deviations from the cohort's mean" }, autorangeoptions: { include: [-1, 1] } }, yaxis: { type: "category", automargin: true, dtick: 1 } });
}

function summary(column, rows) {
  const values = rows.map((row) => column.values[row]).filter((value) => value !== null && !(column.levels && value < 0));
  if (!values.length) return "missing";
  if (!column.levels) return brief(values.reduce((a, b) => a + b) / values.length);
  const counts = column.levels.map(() => 0);
  values.forEach((code) => counts[code]++);
  const most = counts.indexOf(Math.max(...counts));
  return column.levels[most] + (rows.length > 1 ? ` (${Math.round((100 * counts[most]) / values.length)}%)` : "");
}

function fillContext({ rows }) {
  const body = element("context").tBodies[0];
  body.replaceChildren();
  for (const column of data.context) {
    const line = body.insertRow();
    for (const cell of [column.name, summary(column, rows), summary(column, everyone)]) line.insertCell().textContent = cell;
  }
}

function drawSurvival({ grouping, level, sample }) {
  const traces = Object.entries(grouping.curves).map(([code, curve]) => ({
    ...curve, name: text(grouping.levels[code]), mode: "lines", opacity: level < 0 || level === Number(code) ? 1 : 0.2,
    line: { shape: "hv", width: level === Number(code) ? 3 : 1.5, color: colour(code), dash: round(code, DASHES) },
  }));
  const time = sample < 0 ? null : data.times[sample];
  const own = time === null ? "" : ` This sample ${data.events[sample] ? "had its event" : "was censored"} at ${time}.`;
  element("survival-note").textContent = grouping.test + own;
  const shapes = time === null ? [] : [{ type: "line", x0: time, x1: time, y0: 0, y1: 1, line: { dash: "dot", width: 1 } }];
  return draw("survival", traces, { shapes, showlegend: true, xaxis: { title: { text: "time" } }, yaxis: { title: { text: "share without an event" }, range: [0, 1.02] } });
}

const isNetwork = Array.isArray(data.features[0]);

async function update() {
  const grouping = data.groupings[element("grouping").value];
  const sample = data.samples.indexOf(element("sample").value.trim());
  if (sample >= 0) element("group").value = grouping.values[sample];
  const level = Number(element("group").value);
  const rows = sample >= 0 ? [sample] : everyone.filter((row) => level < 0 || grouping.values[row] === level);
  const unknown = sample < 0 && element("sample").value ? "No sample has that name. " : "";
  element("shown").textContent = sample >= 0 ? data.samples[sample] : `${unknown}${rows.length.toLocaleString("en")} samples`;
  const choice = { grouping, level, sample, rows };
  fillContext(choice);
  await Promise.all([drawMap(choice), (isNetwork ? drawNetwork : drawMarkers)(choice), data.times && drawSurvival(choice)]);
}

function listGroups() {
  const { levels } = data.groupings[element("grouping").value];
  element("group").replaceChildren(new Option("all samples", -1), ...levels.map((name, code) => new Option(name, code)));
  element("group").value = isNetwork ? -1 : 0;
}

element("features-title").textContent = isNetwork ? "Network" : "Markers";
element("features-note").textContent = isNetwork ? "The strongest edges: orange is positive and blue negative. Point at an edge's middle for its value." : "The markers that differ most in what is shown.";
element("grouping").append(...data.groupings.map(({ name }, number) => new Option(name, number)));
element("samples").append(...data.samples.map((name) => new Option(name)));
element("grouping").onchange = () => (listGroups(), update());
element("group").onchange = () => ((element("sample").value = ""), update());
element("sample").onchange = update;
listGroups();
update().then(() => {
  element("map").on("plotly_click", ({ points }) => ((element("sample").value = data.samples[points[0].customdata]), update()));
  document.body.dataset.ready = performance.now();
});
