// Tables that follow the choice, and download whole.
const ROWS_SHOWN = 200;
const CONTEXT_SHOWN = 15;
const LEVELS_NAMED = 4;
const MOST_NARROW_COLUMNS = 6;

const isPValue = (column) => /^[pq].value$/.test(column);

function cellText(value, column, format) {
  if (typeof value !== "number") return value ?? "";
  if (isPValue(column) && value < data.smallestP) return format === brief || !value ? `< ${data.smallestP}` : String(value);
  return isPValue(column) && value < 0.001 ? value.toExponential(1) : format(value);
}

function asCsv({ columns, rows }) {
  // An apostrophe keeps a spreadsheet from running a name as a formula.
  const quoted = (words) => `"${words.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const field = (value, column) => (typeof value === "string" ? quoted(value) : cellText(value, column, String));
  return "\ufeff" + [columns, ...rows].map((row) => row.map((value, k) => field(value, columns[k])).join(",")).join("\r\n");
}

// `content` gives { columns, rows, note, subject, limit } for a choice.
function tablePanel(id, title, content) {
  const { section, button, heading, note } = addSection(id, title, "CSV");
  const region = make("div", section, { className: "scroll", tabIndex: 0, role: "region", ariaLabel: title });
  const table = make("table", region, { id });
  return (choice) => {
    const shown = content(choice);
    const { columns, rows, subject, limit = ROWS_SHOWN } = shown;
    heading.textContent = subject ? `${title}: ${subject}` : title;
    const cut = rows.length > limit ? ` These are the first ${limit} of ${count(rows.length)} rows; the CSV has all.` : "";
    note.textContent = shown.note + (rows.length ? cut : " There are none here.");
    section.classList.toggle("wide", columns.length > MOST_NARROW_COLUMNS);
    table.replaceChildren();
    const head = table.createTHead().insertRow();
    for (const name of columns) make("th", head, { textContent: name.replace(/^([pq])_/, "$1-").replace(/^(\w+)_(\w+)$/, "$1 $2"), scope: "col" });
    const body = table.createTBody();
    for (const row of rows.slice(0, limit)) {
      const line = body.insertRow();
      row.forEach((value, k) => make("td", line, { textContent: cellText(value, columns[k], brief), className: typeof value === "number" ? "number" : "" }));
    }
    region.scrollTop = 0;
    button.onclick = () => download(heading.textContent, "csv", "text/csv", asCsv(shown));
  };
}

// A listing's rows for a choice.
function listed({ views, keys, note }, { grouping, level }) {
  const own = views.find((view) => view.grouping === grouping.name);
  const { columns, rows } = own ?? views[0];
  if (!own || level < 0) return { columns, rows, note, subject: views.length > 1 && own && grouping.name };
  const [key, name] = [columns.indexOf(keys[grouping.name]), grouping.levels[level]];
  return { columns, rows: rows.filter((row) => row[key] === name), note, subject: groupName(grouping, level) };
}

const groupName = (grouping, level) => `${grouping.name} ${grouping.levels[level]}`.replace(/^(\d+) clusters (.*)/, "cluster $2 of $1");
const listingPanel = (listing) => tablePanel(listing.title.toLowerCase().replace(/\W+/g, "-"), listing.title, (choice) => listed(listing, choice));

// The shares of a column's levels, or its mean and standard deviation.
function summary(column, rows) {
  const values = rows.map((row) => column.values[row]).filter((value) => value !== null && !(column.levels && value < 0));
  if (!values.length) return null;
  if (column.levels) {
    const shares = column.levels.map(() => 0);
    values.forEach((code) => (shares[code] += 1 / values.length));
    return { shares };
  }
  const mean = values.reduce((a, b) => a + b) / values.length;
  const deviation = Math.sqrt(values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / values.length);
  return { mean, deviation, isFlag: values.every((value) => value === 0 || value === 1) };
}

const usualContext = data.context.map((column) => summary(column, everyone));

function compared(column, usual, rows) {
  const own = summary(column, rows);
  if (!own) return { distance: -1, cells: [column.name, "missing", ""] };
  if (!column.levels) {
    const words = ({ mean }) => (usual.isFlag ? percent(mean) : brief(mean));
    const distance = Math.abs(own.mean - usual.mean) / (usual.deviation || 1);
    return { distance, cells: [column.name, rows.length > 1 ? words(own) : brief(own.mean), words(usual)] };
  }
  const present = [...column.levels.keys()].filter((code) => own.shares[code]).sort((a, b) => own.shares[b] - own.shares[a]);
  const words = ({ shares }) => present.slice(0, LEVELS_NAMED).map((code) => `${column.levels[code]} ${percent(shares[code])}`).join(", ");
  const rest = present.length > LEVELS_NAMED ? ` and ${present.length - LEVELS_NAMED} more` : "";
  const distances = present.map((code) => Math.abs(own.shares[code] - usual.shares[code]) / Math.sqrt(usual.shares[code] * (1 - usual.shares[code]) + 1e-3));
  return { distance: Math.max(...distances), cells: [column.name, words(own) + rest, words(usual)] };
}

function contextPanel() {
  const show = tablePanel("context", "Context", ({ rows, name }) => {
    const query = element("column").value.trim().toLowerCase();
    const all = data.context.map((column, k) => compared(column, usualContext[k], rows));
    if (rows.length < everyone.length) all.sort((a, b) => b.distance - a.distance);
    const order = rows.length < everyone.length ? "those that differ most from the cohort" : "those that matter most";
    const kept = data.context.length < data.nContextColumns ? ` The page holds ${data.context.length} of ${count(data.nContextColumns)} columns.` : "";
    const cells = all.map((row) => row.cells).filter((row) => row[0].toLowerCase().includes(query));
    return { columns: ["column", "here", "all samples"], rows: cells, subject: name, limit: query ? ROWS_SHOWN : CONTEXT_SHOWN, note: `Means and shares, with ${order} first.${kept}` };
  });
  const label = Object.assign(document.createElement("label"), { textContent: "Find a column " });
  const search = make("input", label, { id: "column", type: "search" });
  element("context-note").after(label);
  return (choice) => {
    search.oninput = () => show(choice);
    show(choice);
  };
}

const valueAt = (column, row) => (column.levels ? (column.levels[column.values[row]] ?? "") : column.values[row]);

function samplesPanel(note) {
  return tablePanel("members", "Samples", ({ grouping, rows, name }) => {
    const columns = [grouping, ...grouping.details];
    const cells = rows.map((row) => [data.samples[row], ...columns.map((column) => valueAt(column, row))]);
    return { columns: ["sample", ...columns.map((column) => column.name)], rows: cells, subject: name, note };
  });
}
