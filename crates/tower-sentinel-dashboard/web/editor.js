// The rule editor. The server is the one validator, and is asked as the operator types.

const CODE_LINE = 20;
const CODE_PADDING = 10;

// A JSON string is a TOML string too, but for DEL.
const tomlString = (text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");

function fieldsFor({ name, last_second: last }) {
  const isPattern = /^[A-Z]+ \//.test(name);
  const outbound = name.match(/^([A-Z]+) ([^/ ]+)(\/.*)$/);
  let resource = isPattern || !/[*/]/.test(name) ? tomlString(name) : `{ name = ${tomlString(name)} }`;
  if (outbound) resource = `{ host = ${tomlString(outbound[2])}, path = ${tomlString(`${outbound[1]} ${outbound[3]}`)} }`;
  // What has no name cannot be singled out.
  if (name === "(other)") resource = '"*"';
  return [`resource = ${resource}`, `window = { rate = "${Math.max(100, 2 * (last?.passed ?? 0))}/s" }`];
}

// The text before and after the end of a new rule. A file that lists its rules inline must go on so.
function withRule(text, fields) {
  const list = /^[ \t]*rule[ \t]*=[ \t]*\[(?!\s*\])/m.exec(text);
  if (list) {
    const at = list.index + list[0].length;
    return [`${text.slice(0, at)}\n  { ${fields.join(", ")} },`, text.slice(at).replace(/^[ \t]*(?=\S)/, "\n  ")];
  }
  const before = text.replace(/^[ \t]*rule[ \t]*=[ \t]*\[\s*\]/m, "").trimEnd();
  return [`${before}${before && "\n\n"}[[rule]]\n${fields.join("\n")}`, "\n"];
}

function createEditor() {
  const text = byId("text");
  const state = { original: "", lineEnd: "\n", version: null, badLine: null, readOnly: false, turn: 0, timer: null };
  const isEdited = () => text.value !== state.original;
  // A textarea has only line feeds, and a file from Windows should get its own back.
  const body = () => text.value.replaceAll("\n", state.lineEnd);

  function draw() {
    setText(byId("gutter"), text.value.split("\n").map((_, at) => at + 1).join("\n"));
    byId("apply").disabled = state.readOnly || !isEdited();
    text.readOnly = state.readOnly;
    text.ariaInvalid = state.badLine != null;
    follow();
  }

  function follow() {
    byId("gutter").scrollTop = text.scrollTop;
    byId("bad-line").hidden = state.badLine == null;
    byId("bad-line").style.top = `${CODE_PADDING + (state.badLine - 1) * CODE_LINE - text.scrollTop}px`;
  }

  function say(message, tone = "", badLine = null) {
    setText(byId("verdict"), message);
    byId("verdict").className = tone;
    state.badLine = badLine;
    draw();
  }

  // Runs one exchange, unless a later one overtakes it, and shows what went wrong.
  async function exchange(path, options, onSuccess) {
    clearTimeout(state.timer);
    const turn = ++state.turn;
    try {
      const response = await request(path, options);
      const reply = await response.text();
      if (turn !== state.turn && options.method !== "PUT") return;
      if (response.ok) return onSuccess(reply, response);
      if (response.status === 412) return say("Someone else has changed the rules. Copy your edit, press Revert, and make it again.", "bad");
      const { error, line, field } = reply.startsWith("{") ? JSON.parse(reply) : { error: reply };
      say([line && `Line ${line}`, field, error].filter(Boolean).join(": "), "bad", line);
    } catch {
      say("The server cannot be reached.", "bad");
    }
  }

  const load = () =>
    exchange("/rules", {}, (reply, response) => {
      text.value = reply;
      Object.assign(state, { original: text.value, lineEnd: reply.includes("\r\n") ? "\r\n" : "\n", version: response.headers.get("ETag") });
      say(state.readOnly ? "The dashboard is read-only." : "Edits are checked as you type, and take effect when you apply them.");
    });

  const validate = () =>
    exchange("/rules/validate", { method: "POST", body: body() }, (reply) => {
      const { rules, restarts } = JSON.parse(reply);
      const warning = restarts.length > 0 ? ` If you apply it, ${restarts.slice(0, 3).join("; ")}${restarts.length > 3 ? `; and so do ${restarts.length - 3} more` : ""}.` : "";
      say(`Valid: ${rules} ${rules === 1 ? "rule" : "rules"}.${isEdited() ? " Not yet applied." : ""}${warning}`, warning ? "warn" : "good");
    });

  function apply() {
    const sent = text.value;
    if (byId("apply").disabled || state.version == null) return;
    exchange("/rules", { method: "PUT", body: body(), headers: { "If-Match": state.version } }, (reply) => {
      const { version, saved, message } = JSON.parse(reply);
      Object.assign(state, { original: sent, version: `"${version}"` });
      say(message, saved ? "good" : "warn");
    });
  }

  text.addEventListener("scroll", follow);
  text.addEventListener("input", () => {
    draw();
    clearTimeout(state.timer);
    state.turn += 1;
    state.timer = setTimeout(validate, 300);
  });
  text.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || !["Enter", "s"].includes(event.key)) return;
    event.preventDefault();
    apply();
  });
  byId("apply").addEventListener("click", apply);
  byId("revert").addEventListener("click", load);
  addEventListener("beforeunload", (event) => isEdited() && event.preventDefault());

  return {
    async open(readOnly) {
      state.readOnly = readOnly;
      if (!isEdited()) await load();
    },

    // Adds a rule and selects its number, to be typed over.
    addLimit(resource) {
      const [before, after] = withRule(text.value, fieldsFor(resource));
      const end = before.lastIndexOf('/s"');
      text.value = before + after;
      text.focus();
      text.setSelectionRange(before.lastIndexOf('"', end) + 1, end);
      text.scrollTop = before.split("\n").length * CODE_LINE - text.clientHeight / 2;
      draw();
      validate();
    },
  };
}

