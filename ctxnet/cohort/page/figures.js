// Figures that follow the choice, and download as SVG.
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const LEGEND_LINE = 20; // pixels

async function asSvg(traces, layout, title) {
  const entries = traces.filter((trace) => trace.showlegend !== false).length;
  const margin = { ...layout.margin, t: 60 };
  const height = Math.max(layout.height ?? 0, 600, LEGEND_LINE * entries + 220); // a shorter legend would scroll, and be cut
  const legend = { ...layout.legend, orientation: "v", x: 1.02, y: 1, yanchor: "top" };
  const titled = { ...layout, margin, height, legend, showlegend: entries > 0, title: { text: text(title), font: { size: 15 } } };
  const address = await Plotly.toImage({ data: traces, layout: titled }, { format: "svg", width: 900, height });
  return decodeURIComponent(address.slice(address.indexOf(",") + 1));
}

// `content` gives { traces, layout, note, subject } for a choice.
function figurePanel(id, title, content) {
  const { section, button, heading, note } = addSection(id, title, "SVG");
  make("div", section, { id, className: "plot", role: "figure", ariaLabel: title });
  // Buttons are listed so that none that uploads a chart can appear.
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]] };
  return (choice) => {
    const shown = content(choice);
    const shared = { margin: { l: 55, r: 10, t: 40, b: 45 }, hovermode: "closest", font: { family: "system-ui, sans-serif" } };
    const layout = { ...shared, ...shown.layout };
    heading.textContent = shown.subject ? `${title}: ${shown.subject}` : title;
    note.textContent = shown.note;
    button.onclick = async () => download(heading.textContent, "svg", "image/svg+xml", await asSvg(shown.traces, layout, heading.textContent));
    return Plotly.react(id, shown.traces, structuredClone(layout), config);
  };
}

function mapPanel(note) {
  return figurePanel("map", "Map", ({ grouping, level, sample }) => {
    const points = (rows) => ({ x: rows.map((row) => data.map[0][row]), y: rows.map((row) => data.map[1][row]), customdata: rows, mode: "markers" });
    const members = Map.groupBy(everyone, (row) => grouping.values[row]);
    const traces = [...members.keys()].sort((a, b) => a - b).map((code) => {
      const rows = members.get(code);
      const opacity = level < 0 || level === code ? 0.75 : 0.12;
      const marker = { color: code < 0 ? "#cccccc" : colour(code), symbol: styleOf(Math.max(code, 0), SYMBOLS), size: 5, opacity };
      return { ...points(rows), name: text(grouping.levels[code] ?? "unknown"), text: rows.map((row) => text(data.samples[row])), hoverinfo: "text+name", marker };
    });
    const ring = { symbol: "circle-open", size: 16, color: "black", line: { width: 3 } };
    if (sample >= 0) traces.push({ ...points([sample]), marker: ring, showlegend: false, hoverinfo: "skip" });
    const axis = (name) => ({ zeroline: false, showgrid: false, showticklabels: false, title: { text: name } });
    const layout = { xaxis: axis("component 1"), yaxis: axis("component 2"), margin: { l: 25, r: 0, t: 40, b: 30 }, legend: { itemsizing: "constant" } };
    return { traces, layout, note, subject: grouping.name };
  });
}

function survivalPanel() {
  const { times, events, unit } = data.survival;
  return figurePanel("survival", "Survival", ({ grouping, level, sample }) => {
    const { comparisons } = grouping;
    const chosen = comparisons.find((one) => level in one.curves) ?? (level < 0 || comparisons.length === 1 ? comparisons[0] : null);
    const { curves, test } = chosen ?? { curves: {}, test: "No sample here has an outcome." };
    const traces = Object.entries(curves).map(([code, curve], k) => {
      const shade = comparisons.length > 1 ? k : Number(code);
      const line = { shape: "hv", width: level === Number(code) ? 3 : 1.5, color: colour(shade), dash: styleOf(shade, DASHES) };
      return { ...curve, name: text(grouping.levels[code]), mode: "lines", opacity: level < 0 || level === Number(code) ? 1 : 0.35, line };
    });
    const time = sample < 0 ? null : times[sample];
    const own = time === null ? "" : ` This sample ${events[sample] ? "had its event" : "was last seen without one"} at ${time} ${unit}.`;
    const others = level < 0 && comparisons.length > 1 ? " Pick a group to see the others." : "";
    const shapes = time === null ? [] : [{ type: "line", x0: time, x1: time, y0: 0, y1: 1, line: { dash: "dot", width: 1 } }];
    const layout = { shapes, showlegend: true, xaxis: { title: { text: text(`time, in ${unit}`) } }, yaxis: { title: { text: "share without an event" }, range: [0, 1.02] } };
    return { traces, layout, subject: grouping.name, note: `Kaplan-Meier curves. ${test}${own}${others}` };
  });
}
