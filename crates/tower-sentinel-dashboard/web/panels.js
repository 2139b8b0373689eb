// The totals, the lists beside the table, and the warnings above it all.

const BREAKER_STATES = { open: ["Open", "bad"], half_open: ["Half-open", "warn"], closed: ["Closed", "good"] };

const badge = (text, tone = "") => element("span", { class: `badge ${tone}` }, text);

function item(name, detail, ...trailing) {
  const text = element("div", {}, element("span", { class: "name", title: name }, name));
  if (detail) text.append(element("small", { title: detail }, detail));
  return element("li", {}, text, ...trailing);
}

function drawList(id, entries, most, whenEmpty, draw) {
  const note = (text) => element("li", { class: "empty" }, text);
  const items = entries.slice(0, most).map(draw);
  if (entries.length > most) items.push(note(`and ${formatCount(entries.length - most)} more`));
  setChildren(byId(id), items.length ? items : [note(whenEmpty)]);
}

function drawAlerts(messages) {
  setChildren(byId("alerts"), messages.map((message) => element("p", {}, message)));
}

function alertsOf({ rules, reloads, cluster, fleet }) {
  const blind = rules.filter((rule) => rule.missing_address).map((rule) => rule.id);
  const proxied = rules.filter((rule) => rule.untrusted_proxy).map((rule) => rule.id);
  return [
    reloads.error && `New rules could not be loaded, and the old ones are in force. ${reloads.error}`,
    cluster?.error && `Redis cannot be reached. Cluster rules follow on_outage until it is back. ${cluster.error}`,
    fleet?.error && !reloads.error && `This node is out of step with its fleet. ${fleet.error}`,
    blind.length > 0 &&
      `Requests carry no client address, so these rules answer them with 500: ${blind.slice(0, 5).join(", ")}. ` +
        "In axum, serve app.into_make_service_with_connect_info::<SocketAddr>().",
    proxied.length > 0 &&
      `Requests seem to come through a proxy, so these rules count all its clients as one: ${proxied.slice(0, 5).join(", ")}. ` +
        "List the proxy in trusted_proxies under [http].",
  ].filter(Boolean);
}

function drawPanels(stats) {
  const { resources, rules, cluster } = stats;
  const sum = (read) => formatCount(resources.reduce((total, resource) => total + read(resource), 0));
  for (const field of ["passed", "queued", "refused", "failed"]) setText(byId(`total-${field}`), sum(lastSecond(field)));
  setText(byId("total-in-flight"), sum((resource) => resource.in_flight));

  drawAlerts(alertsOf(stats));
  setChildren(byId("badges"), [
    ...rules.filter((rule) => rule.shedding).map((gate) => badge(`${gate.shadow ? "Would shed" : "Shedding"} (${gate.id.replace("overload: ", "")})`, gate.shadow ? "warn" : "bad")),
    ...(cluster ? [cluster.connected ? badge(`Redis · ${cluster.nodes} ${cluster.nodes === 1 ? "node" : "nodes"}`, "good") : badge("Redis is down", "bad")] : []),
    ...(stats.read_only ? [badge("Read-only")] : []),
  ]);

  const breakers = Object.keys(BREAKER_STATES).flatMap((state) => rules.filter((rule) => rule.breaker === state));
  drawList("breakers", breakers, 6, "No rule has a breaker.", (rule) => item(rule.id, "", badge(...BREAKER_STATES[rule.breaker])));

  const keys = rules.flatMap((rule) => rule.top_keys.map((key) => ({ ...key, rule: rule.id }))).sort((a, b) => b.refused - a.refused);
  drawList("keys", keys.slice(0, 5), 5, "No key has been refused.", (key) => item(key.key, key.rule, element("span", {}, formatCount(key.refused))));

  const unmatched = rules.filter((rule) => rule.enabled && !rule.matched && rule.strategy !== "overload");
  drawList("unmatched", unmatched, 6, rules.length ? "Every rule has seen traffic." : "There are no rules.", (rule) => item(rule.id));

  const refusals = (rule) => rule.refused + rule.shadow_refused;
  drawList("rule-list", rules.toSorted((a, b) => refusals(b) - refusals(a)), 50, "There are no rules.", (rule) => {
    const facts = [
      rule.strategy,
      rule.missing_key && `${formatCount(rule.missing_key)} calls lacked its key`,
      rule.unsettled && `${formatCount(rule.unsettled)} calls gave no cost`,
      rule.unknown_plan && `${formatCount(rule.unknown_plan)} calls named no plan`,
      rule.bans && `${formatCount(rule.bans)} bans`,
      !rule.enabled && "off",
      rule.shadow && "shadow",
      rule.keys && `${formatCount(rule.keys)} keys`,
    ];
    return item(rule.id, facts.filter(Boolean).join(" · "), element("span", {}, formatCount(refusals(rule))));
  });
}

