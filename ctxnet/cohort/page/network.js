// The panels of a network report.
const { genes, modules, nEdges, gap } = data.view;
const sampleEnds = unpacked(Uint16Array, data.view.sampleEnds);
const sampleWeights = unpacked(Int16Array, data.view.sampleWeights);
const FULL_WIDTH = 7; // pixels
const WHOLE_RING = 60; // up to so many genes all keep their places, whatever is shown

// [source, target, weight, its weight in all samples], strongest first.
function edgesOf({ grouping, level, sample }) {
  if (sample < 0) return level < 0 ? data.view.cohort : data.view.groups[grouping.name][grouping.levels[level]];
  const places = Array.from({ length: nEdges }, (_, k) => sample * nEdges + k).filter((k) => sampleWeights[k]);
  return places.map((k) => [sampleEnds[2 * k], sampleEnds[2 * k + 1], sampleWeights[k] / data.view.steps, null]);
}

const edgesNote = ({ sample }) => `The ${nEdges} strongest ${data.view.edgeName} of ${sample < 0 ? "these samples' mean network" : `this sample${data.view.sampleLimit}`}.`;

function ring(edges) {
  const used = new Set(edges.flatMap(([source, target]) => [source, target]));
  const shown = [...genes.keys()].filter((gene) => genes.length <= WHOLE_RING || used.has(gene));
  const present = [...new Set(shown.map((gene) => modules[gene]))];
  const slots = shown.length + gap * present.length;
  return new Map(shown.map((gene, k) => [gene, (2 * Math.PI * (k + gap * present.indexOf(modules[gene]))) / slots]));
}

// Bent toward the centre, so that an edge between neighbours does not hide in the ring.
function chord(first, second) {
  const pull = 0.8 - 0.7 * Math.abs(Math.sin((first - second) / 2));
  const along = (wave) => Array.from({ length: 13 }, (_, k) => k / 12).map((t) => (1 - t) ** 2 * wave(first) + t * (1 - t) * pull * (wave(first) + wave(second)) + t ** 2 * wave(second));
  return { x: along(Math.cos), y: along(Math.sin) };
}

function network(choice) {
  const edges = edgesOf(choice);
  const angles = ring(edges);
  const { scale } = data.view;
  const stroke = (weight) => ({ color: signColour(weight), width: (FULL_WIDTH * Math.abs(weight)) / scale });
  const lines = edges.toReversed().map(([source, target, weight]) => ({
    ...chord(angles.get(source), angles.get(target)), mode: "lines", showlegend: false, opacity: 0.75, line: stroke(weight),
    hoverinfo: "text", text: text(`${genes[source]} ~ ${genes[target]}: ${weight.toFixed(2)}`),
  }));
  const keys = [scale, scale / 4, -scale].map((weight) => ({ x: [null], y: [null], mode: "lines", line: stroke(weight), name: (weight > 0 ? "+" : "") + weight.toFixed(2) }));
  const places = [...angles.values()];
  const shades = [...angles.keys()].map((gene) => (modules[gene] % 2 ? "#999" : "#222"));
  const nodes = { x: places.map(Math.cos), y: places.map(Math.sin), mode: "markers", hoverinfo: "skip", showlegend: false, marker: { color: shades, size: 6 } };
  const annotations = [...angles].map(([gene, angle]) => {
    const name = genes[gene].length > 16 ? `${genes[gene].slice(0, 15)}…` : genes[gene];
    const radius = 1.06 + 0.021 * name.length;
    const degrees = (-180 * angle) / Math.PI + (Math.cos(angle) < 0 ? 180 : 0);
    return { x: radius * Math.cos(angle), y: radius * Math.sin(angle), text: text(name), textangle: degrees, showarrow: false, font: { size: 9 } };
  });
  const reach = 1.15 + 0.04 * Math.min(16, Math.max(0, ...[...angles.keys()].map((gene) => genes[gene].length)));
  const axis = { visible: false, range: [-reach, reach] };
  const layout = { annotations, xaxis: axis, yaxis: { ...axis, scaleanchor: "x" }, margin: { l: 0, r: 0, t: 0, b: 0 }, legend: { orientation: "h", y: 0 } };
  return { traces: [...lines, ...keys, nodes], layout, subject: choice.name, note: `${edgesNote(choice)} Genes of one module, which are joined mostly to each other, stand together.` };
}

function edgeTable(choice) {
  const rows = edgesOf(choice).map(([source, target, ...weights], k) => [k + 1, genes[source], genes[target], ...weights]);
  const columns = ["rank", "gene", "other gene", "edge", "in all samples"].slice(0, choice.sample < 0 ? 5 : 4);
  return { columns, rows: rows.map((row) => row.slice(0, columns.length)), subject: choice.name, note: `${edgesNote(choice)} ${data.view.edgeMeaning}` };
}

const makePanels = () => [
  figurePanel("network", "Network", network),
  tablePanel("edges", "Edges", edgeTable),
  mapPanel("Each point is a sample's network, on the two directions in which networks differ most."),
  contextPanel(),
  ...(data.survival ? [survivalPanel()] : []),
  ...data.listings.map(listingPanel),
  samplesPanel("Who is shown."),
];
