// The panels of a cluster report.
const { features, step, gap } = data.view;
const markerValues = unpacked(Int8Array, data.view.values);
const SAMPLES_DRAWN = 1200;
const MARKERS_DRAWN = 60;
const BARS_DRAWN = 24;
const TRACKS_DRAWN = 3;

function valueOf(row, feature) {
  const value = markerValues[row * features.length + feature];
  return value === gap ? null : step * value;
}

// The level that is picked; or the fit's own, if the samples are grouped by an annotation.
const levelOf = (grouping) => (grouping.name in data.view.markers ? grouping : data.groupings[0]);

function markersOf({ grouping, level }) {
  const clusters = levelOf(grouping);
  const byCluster = data.view.markers[clusters.name];
  if (clusters === grouping && level >= 0) return byCluster[level];
  const each = Math.min(6, Math.max(1, Math.floor(MARKERS_DRAWN / byCluster.length)));
  return [...new Set(byCluster.flatMap((own) => own.slice(0, each)))];
}

function markerBars(choice) {
  const clusters = levelOf(choice.grouping);
  const isWhole = choice.rows.length === everyone.length; // whose means are zero
  const means = markersOf(choice).slice(0, BARS_DRAWN).reverse().map((feature) => {
    const cluster = data.view.markers[clusters.name].findIndex((own) => own.includes(feature));
    const rows = isWhole ? everyone.filter((row) => clusters.values[row] === cluster) : choice.rows;
    const values = rows.map((row) => valueOf(row, feature)).filter((value) => value !== null);
    return { name: features[feature] + (isWhole ? ` in ${cluster}` : ""), mean: values.reduce((a, b) => a + b, 0) / values.length };
  });
  const x = means.map(({ mean }) => mean);
  const bars = { type: "bar", orientation: "h", x, y: means.map(({ name }) => text(name)), marker: { color: x.map(signColour) }, showlegend: false };
  const layout = { xaxis: { title: { text: "standard deviations" }, autorangeoptions: { include: [-1, 1] } }, yaxis: { type: "category", automargin: true, dtick: 1 } };
  const note = x.length ? `How far the mean of ${isWhole ? "each one's cluster" : "what is shown"} lies from the cohort's, in up to ${BARS_DRAWN} markers.` : "No feature is a marker here.";
  return { traces: [bars], layout, subject: choice.name, note };
}

// Unlike the palette, these do not repeat within a track.
const trackColour = (code) => (code < data.colours.groups.length ? colour(code) : `hsl(${(137.5 * code) % 360}, 55%, ${35 + 15 * (code % 3)}%)`);

function track(grouping, rows, number) {
  const { levels } = grouping;
  const colorscale = levels.flatMap((_, code) => [[code / levels.length, trackColour(code)], [(code + 1) / levels.length, trackColour(code)]]);
  const z = [rows.map((row) => (grouping.values[row] < 0 ? null : grouping.values[row]))];
  const names = [rows.map((row) => text(`${data.samples[row]}: ${valueAt(grouping, row)}`))];
  const strip = { type: "heatmap", z, y0: number, yaxis: "y2", zmin: -0.5, zmax: levels.length - 0.5, colorscale, showscale: false, showlegend: false, text: names, hoverinfo: "text" };
  const group = { legendgroup: String(number), legendgrouptitle: { text: text(grouping.name) } };
  return [strip, ...levels.map((name, code) => ({ x: [null], y: [null], yaxis: "y2", mode: "markers", name: text(name), marker: { symbol: "square", size: 10, color: trackColour(code) }, ...group }))];
}

function heatMap(choice) {
  const clusters = levelOf(choice.grouping);
  const markers = markersOf(choice);
  const annotations = data.groupings.filter((one) => !(one.name in data.view.markers));
  const tracks = [...new Set([clusters, choice.grouping, ...annotations.slice(0, TRACKS_DRAWN)])];
  const second = tracks[1] ?? clusters;
  const ordered = everyone.toSorted((a, b) => clusters.values[a] - clusters.values[b] || second.values[a] - second.values[b]);
  const stride = Math.ceil(ordered.length / SAMPLES_DRAWN);
  const rows = ordered.filter((_, k) => k % stride === 0);
  const colorscale = [[0, data.colours.negative], [0.5, "#ffffff"], [1, data.colours.positive]];
  const colorbar = { orientation: "h", y: 0, yanchor: "top", thickness: 10, len: 0.6, title: { text: "standard deviations", side: "bottom" } };
  const z = markers.map((feature) => rows.map((row) => valueOf(row, feature)));
  const map = { type: "heatmap", z, zmin: -2.5, zmax: 2.5, colorscale, colorbar, showlegend: false, hovertemplate: "%{z:.1f}<extra></extra>" };
  const height = 14 * Math.max(markers.length, 12) + 18 * tracks.length + 110;
  const top = 1 - (18 * tracks.length) / (height - 110);
  const starts = [...rows.keys()].filter((k) => k && clusters.values[rows[k]] !== clusters.values[rows[k - 1]]);
  const shapes = starts.map((k) => ({ type: "line", x0: k - 0.5, x1: k - 0.5, yref: "paper", y0: 0, y1: 1, line: { width: 0.7 } }));
  const named = (names) => ({ tickvals: [...names.keys()], ticktext: names.map(text), range: [Math.max(names.length, 1) - 0.5, -0.5], automargin: true, ticks: "", showgrid: false, zeroline: false, tickfont: { size: 10 } });
  const layout = {
    height, shapes, showlegend: innerWidth > 700, legend: { font: { size: 10 } }, margin: { l: 10, r: 10, t: 40, b: 70 },
    xaxis: { visible: false, range: [-0.5, rows.length - 0.5] },
    yaxis: { ...named(markers.map((feature) => features[feature])), domain: [0, top - 0.01] },
    yaxis2: { ...named(tracks.map(({ name }) => name)), domain: [top, 1], anchor: "x" },
  };
  const thinned = stride > 1 ? ` One sample in ${stride} is drawn.` : "";
  const subject = clusters === choice.grouping && choice.level >= 0 ? groupName(clusters, choice.level) : clusters.name;
  return { traces: [...(markers.length ? [map] : []), ...tracks.flatMap((one, number) => track(one, rows, number))], layout, subject, note: `Top markers in rows, and samples in columns by cluster.${thinned} Point at a track for its value.` };
}

// Steps through the levels, from few clusters to many.
function levelSlider() {
  const levels = data.groupings.filter(({ name }) => name in data.view.markers).sort((a, b) => a.levels.length - b.levels.length);
  if (levels.length < 2) return () => {};
  const label = Object.assign(document.createElement("label"), { textContent: "Fewer or more clusters " });
  const slider = make("input", label, { id: "level", type: "range", min: 0, max: levels.length - 1 });
  element("grouping").parentNode.before(label);
  slider.onchange = () => {
    element("grouping").value = data.groupings.indexOf(levels[slider.value]);
    element("grouping").onchange();
  };
  return ({ grouping }) => {
    slider.value = levels.indexOf(levelOf(grouping));
    slider.ariaValueText = levelOf(grouping).name;
  };
}

function makePanels() {
  const panels = [
    levelSlider(),
    figurePanel("heat-map", "Heat map", heatMap),
    figurePanel("bars", "Top markers", markerBars),
    mapPanel("Each point is a sample, on the two directions in which the top markers vary most."),
    ...(data.context.length ? [contextPanel()] : []),
    ...(data.survival ? [survivalPanel()] : []),
    ...data.listings.map(listingPanel),
    samplesPanel("The runner-up is the sample's second likeliest cluster."),
  ];
  element("heat-map-section").className = "wide";
  return panels;
}
