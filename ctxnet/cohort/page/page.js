// The reader's choice, which every panel follows.
const panels = makePanels();
const plain = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
const plainNames = data.samples.map(plain);

// The name itself; or else those that hold the query, or that a longer barcode starts with.
function matching(query) {
  const wanted = plain(query);
  const tests = [
    (row) => data.samples[row] === query,
    (row) => plainNames[row] === wanted,
    (row) => plainNames[row].includes(wanted),
    (row) => wanted.startsWith(plainNames[row]) && /^(\W|_|[a-z]\b)/i.test(query.slice(data.samples[row].length)),
  ];
  return wanted ? (tests.map((test) => everyone.filter(test)).find((rows) => rows.length) ?? []) : [];
}

function searchNote(query, found) {
  if (!query || found.length === 1) return "";
  if (!found.length) return "No sample has such a name. ";
  return `${count(found.length)} names match, such as ${found.slice(0, 3).map((row) => data.samples[row]).join(", ")}; type more. `;
}

async function update() {
  const grouping = data.groupings[element("grouping").value];
  const query = element("sample").value.trim();
  const found = matching(query);
  const sample = found.length === 1 ? found[0] : -1;
  if (sample >= 0) element("group").value = grouping.values[sample];
  const level = Number(element("group").value);
  const rows = sample >= 0 ? [sample] : everyone.filter((row) => level < 0 || grouping.values[row] === level);
  const name = sample >= 0 ? data.samples[sample] : level < 0 ? "all samples" : groupName(grouping, level);
  element("shown").textContent = sample >= 0 ? name : `${searchNote(query, found)}${count(rows.length)} samples`;
  element("grouping-note").textContent = grouping.note;
  await Promise.all(panels.map((show) => show({ grouping, level, sample, rows, name })));
}

function listGroups() {
  const { levels } = data.groupings[element("grouping").value];
  element("group").replaceChildren(new Option("all samples", -1), ...levels.map((level, code) => new Option(level, code)));
}

element("grouping").append(...data.groupings.map(({ name }, number) => new Option(name, number)));
data.samples.forEach((name) => element("samples").append(new Option(name)));
element("grouping").onchange = () => (listGroups(), update());
element("group").onchange = () => ((element("sample").value = ""), update());
element("sample").onchange = update;
listGroups();
update().then(() => {
  element("map").on("plotly_click", ({ points }) => ((element("sample").value = data.samples[points[0].customdata]), update()));
  document.body.dataset.ready = performance.now();
});
