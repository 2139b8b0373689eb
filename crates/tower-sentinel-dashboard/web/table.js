// The table of resources. Only one page is in the document, and its rows are reused, so thousands
// of resources cost little and the focus stays where it is.

const PAGE_SIZE = 25;
const lastSecond = (field) => (resource) => resource.last_second?.[field] ?? 0;
const COLUMNS = [
  { title: "Resource", read: (resource) => resource.name },
  { title: "Passed/s", read: lastSecond("passed"), format: formatCount },
  { title: "Queued/s", read: lastSecond("queued"), format: formatCount, tone: "warn" },
  { title: "Refused/s", read: lastSecond("refused"), format: formatCount, tone: "bad" },
  { title: "In flight", read: (resource) => resource.in_flight, format: formatCount },
  { title: "p50", read: (resource) => resource.last_second?.p50_ms ?? null, format: formatTime },
  { title: "p99", read: (resource) => resource.last_second?.p99_ms ?? null, format: formatTime },
  { title: "Total", read: (resource) => resource.total.passed + resource.total.refused, format: formatCount },
];

function createTable({ onSelect, onAddLimit }) {
  const [head, body] = [byId("resources").tHead.rows[0], byId("resources").tBodies[0]];
  const view = { resources: [], shown: [], selected: null, readOnly: false, page: 0, sortBy: COLUMNS.length - 1, descending: true };
  const change = (changes) => {
    Object.assign(view, changes);
    draw();
  };

  COLUMNS.forEach((column, at) => {
    const button = element("button", {}, column.title);
    button.addEventListener("click", () => change({ sortBy: at, descending: view.sortBy === at ? !view.descending : at > 0, page: 0 }));
    head.append(element("th", { scope: "col" }, button));
  });
  head.append(element("th", { scope: "col", "aria-label": "Actions" }));
  byId("search").addEventListener("input", () => change({ page: 0 }));
  byId("previous").addEventListener("click", () => change({ page: view.page - 1 }));
  byId("next").addEventListener("click", () => change({ page: view.page + 1 }));
  body.addEventListener("click", (event) => {
    const resource = view.shown[event.target.closest("tr").sectionRowIndex];
    (event.target.matches(".quiet") ? onAddLimit : onSelect)(resource);
  });

  function drawRow(resource, row) {
    row.classList.toggle("chosen", resource.name === view.selected);
    const [name, add] = row.querySelectorAll("button");
    setText(name, resource.name);
    name.title = resource.name;
    name.setAttribute("aria-pressed", resource.name === view.selected);
    add.hidden = view.readOnly;
    add.setAttribute("aria-label", `Add a limit to ${resource.name}`);
    COLUMNS.forEach(({ read, format, tone = "" }, at) => {
      if (!format) return;
      setText(row.cells[at], format(read(resource)));
      row.cells[at].className = read(resource) ? tone : "nothing";
    });
  }

  function newRow() {
    const row = body.insertRow();
    row.insertCell().append(element("button", { class: "name" }));
    COLUMNS.slice(1).forEach(() => row.insertCell());
    row.insertCell().append(element("button", { class: "quiet" }, "Add a limit"));
    return row;
  }

  function draw() {
    const wanted = byId("search").value.trim().toLowerCase();
    const { read } = COLUMNS[view.sortBy];
    const direction = view.descending ? -1 : 1;
    const matching = view.resources.filter((resource) => resource.name.toLowerCase().includes(wanted));
    matching.sort((a, b) => direction * ((read(a) > read(b)) - (read(a) < read(b))));
    const lastPage = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
    view.page = Math.min(view.page, lastPage);
    const first = view.page * PAGE_SIZE;
    view.shown = matching.slice(first, first + PAGE_SIZE);

    while (body.rows.length > view.shown.length) body.deleteRow(-1);
    view.shown.forEach((resource, at) => drawRow(resource, body.rows[at] ?? newRow()));
    [...head.cells].forEach((cell, at) => (cell.ariaSort = at === view.sortBy ? (view.descending ? "descending" : "ascending") : null));
    byId("no-resources").hidden = matching.length > 0;
    setText(byId("no-resources"), wanted ? "No resource matches the search." : "No traffic yet. Each route appears here after its first request.");
    setText(byId("shown"), matching.length ? `${formatCount(first + 1)}–${formatCount(first + view.shown.length)} of ${formatCount(matching.length)}` : "");
    byId("previous").hidden = byId("next").hidden = lastPage === 0;
    byId("previous").disabled = view.page === 0;
    byId("next").disabled = view.page === lastPage;
  }

  return change;
}

