// A line chart of the last minute. The legend shows the latest second, or the one pointed at.

const SECONDS = 60;
const HEIGHT = 180;
const MARGIN = { left: 52, right: 6, top: 14, bottom: 22 };

// The next round number whose half is round too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

// `series` is a list of [name, read]; `read` gives null where a second has no value.
function createChart(figure, series, format, leastTop) {
  const svg = shape("svg", { role: "img", "aria-label": figure.textContent });
  const readings = series.map(() => element("b"));
  series.forEach(([name], at) => figure.firstElementChild.append(element("span", {}, element("i", { class: name }), name, readings[at])));
  figure.append(svg);
  let seconds = [];
  let pointedAt = null;

  function draw() {
    const width = svg.clientWidth;
    if (width === 0) return;
    const lines = series.map(([, read]) => Array.from({ length: SECONDS }, (_, at) => read(seconds[at])));
    const top = roundUp(Math.max(leastTop, ...lines.flat()));
    const x = (at) => MARGIN.left + (at / (SECONDS - 1)) * (width - MARGIN.left - MARGIN.right);
    const y = (value) => HEIGHT - MARGIN.bottom - (value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);

    const parts = [0, top / 2, top].flatMap((value) => [
      shape("line", { x1: x(0), x2: x(SECONDS - 1), y1: y(value), y2: y(value) }),
      shape("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    for (const [at, label, anchor] of [[0, "60 s ago", "start"], [SECONDS / 2, "30 s", "middle"], [SECONDS - 1, "now", "end"]]) {
      parts.push(shape("text", { x: x(at), y: HEIGHT - 4, "text-anchor": anchor }, label));
    }
    lines.forEach((values, index) => {
      setText(readings[index], format(values[pointedAt ?? SECONDS - 1]));
      if (!values.some(Boolean)) return;
      // "h0" makes a lone point show as a dot.
      const step = (value, at) => (value == null ? "" : `${values[at - 1] == null ? "M" : "L"}${x(at)},${y(value)}h0`);
      const path = values.map(step).join("");
      const [name] = series[index];
      if (!values.includes(null)) parts.push(shape("path", { class: `area ${name}`, d: `${path}V${y(0)}H${x(0)}Z` }));
      parts.push(shape("path", { class: `stroke ${name}`, d: path }));
    });
    if (pointedAt != null) parts.push(shape("line", { class: "cursor", x1: x(pointedAt), x2: x(pointedAt), y1: y(0), y2: y(top) }));
    svg.replaceChildren(...parts);
  }

  svg.addEventListener("pointermove", (event) => {
    const share = (event.clientX - svg.getBoundingClientRect().left - MARGIN.left) / (svg.clientWidth - MARGIN.left - MARGIN.right);
    pointedAt = Math.min(SECONDS - 1, Math.max(0, Math.round(share * (SECONDS - 1))));
    draw();
  });
  svg.addEventListener("pointerleave", () => {
    pointedAt = null;
    draw();
  });
  new ResizeObserver(draw).observe(figure);

  return (history, currentSecond) => {
    const bySecond = new Map(history.map((second) => [second.at, second]));
    seconds = Array.from({ length: SECONDS }, (_, at) => bySecond.get(currentSecond - SECONDS + at));
    draw();
  };
}

