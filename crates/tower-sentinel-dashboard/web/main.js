// Ties the parts together, and polls once a second while the page is visible.

const counted = (name) => [name, (second) => second?.[name] ?? 0];
const timed = (name) => [name, (second) => second?.[`${name}_ms`] ?? null];
const charts = [
  createChart(byId("rate-chart"), ["passed", "queued", "refused"].map(counted), formatCount, 4),
  createChart(byId("latency-chart"), ["p50", "p99"].map(timed), formatTime, 0.1),
];
const editor = createEditor();
const page = { view: "traffic", stats: null, selected: null, isSignedIn: false };

const updateTable = createTable({
  onSelect(resource) {
    page.selected = resource.name;
    updateTable({ selected: page.selected });
    drawCharts().catch(showDisconnected);
  },
  async onAddLimit(resource) {
    await show("rules");
    editor.addLimit(resource);
  },
});

function showSections() {
  byId("tabs").hidden = !page.isSignedIn;
  byId("sign-in").hidden = page.isSignedIn;
  for (const tab of byId("tabs").children) {
    byId(tab.dataset.view).hidden = !page.isSignedIn || tab.dataset.view !== page.view;
    tab.ariaCurrent = tab.dataset.view === page.view ? "page" : null;
  }
}

async function show(view) {
  page.view = view;
  showSections();
  if (view === "rules") await editor.open(page.stats.read_only);
}

function showStatus(text, tone) {
  setText(byId("status"), text);
  byId("status").className = `badge ${tone}`;
  document.body.classList.toggle("stale", tone === "bad");
}

function showDisconnected() {
  showStatus("Disconnected", "bad");
  drawAlerts([`The server cannot be reached${page.stats ? ", so these figures are old" : ""}. Trying again every second.`]);
}

async function drawCharts() {
  const name = page.selected;
  const response = name == null ? null : await request(`/history?resource=${encodeURIComponent(name)}`);
  const history = response?.ok ? await response.json() : [];
  if (name !== page.selected) return;
  setText(byId("selected"), name ?? "No resource yet");
  charts.forEach((draw) => draw(history, page.stats.second));
}

async function refresh() {
  const response = await request("/stats");
  if (response.status === 401) {
    page.isSignedIn = false;
    showSections();
    showStatus("Signed out", "");
    drawAlerts([]);
    setText(byId("sign-in-error"), sessionStorage.getItem(tokenSlot) ? "That token was not accepted." : "");
    return;
  }
  if (!response.ok) throw new Error(response.statusText);
  const stats = await response.json();
  const { read: calls } = COLUMNS.at(-1);
  if (!stats.resources.some((resource) => resource.name === page.selected)) {
    page.selected = stats.resources.reduce((busiest, resource) => (calls(resource) > calls(busiest) ? resource : busiest), stats.resources[0])?.name;
  }
  Object.assign(page, { stats, isSignedIn: true });
  showSections();
  showStatus("Live", "good");
  drawPanels(stats);
  updateTable({ resources: stats.resources, selected: page.selected, readOnly: stats.read_only });
  await drawCharts();
}

async function poll() {
  if (!document.hidden) await refresh().catch(showDisconnected);
  setTimeout(poll, 1000);
}

byId("tabs").addEventListener("click", (event) => event.target.dataset.view && show(event.target.dataset.view));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(tokenSlot, byId("token").value.trim());
  byId("token").value = "";
  refresh().catch(showDisconnected);
});
byId("theme").addEventListener("click", () => {
  const current = document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  document.documentElement.dataset.theme = current === "dark" ? "light" : "dark";
  localStorage.setItem("tower-sentinel theme", document.documentElement.dataset.theme);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea")) return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("hashchange", takeTokenFromLink);

document.documentElement.dataset.theme = localStorage.getItem("tower-sentinel theme") ?? "";
takeTokenFromLink();
poll();
