// The marks of each kind of chart, as SVG nodes.

// Okabe and Ito's colours, which colour-blind readers can tell apart. base.css gives the swatches the same.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#808890", "#b5a800"];
const MARKERS = [
  "M-4-4h8v8h-8z",
  "M0-5l5 9h-10z",
  "M0-5.5l5.5 5.5-5.5 5.5-5.5-5.5z",
  "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  "M0 5l5-9h-10z",
];

function meanMarks({ at: [mean, low, high] }, x, colour) {
  return [
    low !== undefined &&
      svg("path", { d: `M${x(low)} -4v8m0-4H${x(high)}m0-4v8`, stroke: colour, "stroke-width": 1.5, fill: "none" }),
    svg("circle", { cx: x(mean), r: 4, fill: colour }),
  ];
}

function boxMarks({ at, outliers, text }, x, colour) {
  const [first, lower, median, upper, last] = at.map(x);
  const pages = new Map(outliers.length ? scores.objects : []);
  return [
    svg("path", { d: `M${first} 0H${lower}M${upper} 0H${last}`, stroke: colour }),
    svg(
      "rect",
      { x: lower, y: -6, width: upper - lower, height: 12, rx: 2, fill: colour, "fill-opacity": 0.35, stroke: colour },
      svg("title", {}, `median ${text}`),
    ),
    svg("path", { d: `M${median} -7v14`, stroke: colour, "stroke-width": 3 }),
    outliers.map(([name, value, own]) =>
      dot(pages.get(name), { cx: x(own), r: 2.5, fill: colour }, `${name}: ${value}`),
    ),
  ];
}

function dot(page, attributes, hint) {
  return svg(
    "a",
    { href: page, tabindex: -1 },
    svg("circle", { ...attributes, "fill-opacity": 0.65 }, svg("title", {}, hint)),
  );
}

// Two methods may have the same colour, and then the second takes another.
function sideColours([a, b]) {
  return [a.colour, a.colour === b.colour ? (b.colour + 1) % COLOURS.length : b.colour].map((index) => COLOURS[index]);
}

function winsChart(chart, width, inks) {
  const [first, second] = sideColours(chart.sides);
  const fills = [first, inks.soft, second];
  const labels = [`A: ${chart.sides[0].label}`, "tie", `B: ${chart.sides[1].label}`];
  const symbol = (fill, index) =>
    svg("rect", { x: 8, y: -6, width: 14, height: 12, fill, opacity: index === 1 && 0.3 });
  const key = legend(
    fills.map((fill, index) => [symbol(fill, index), labels[index]]),
    width,
    0,
    inks,
  );
  const bars = ({ at, standing }, x) =>
    at.map((share, index) => {
      const start = at.slice(0, index).reduce((sum, each) => sum + each, 0);
      const opacity = standing === ["a", "tie", "b"][index] ? 1 : 0.3;
      return svg("rect", {
        x: x(start),
        y: -7,
        width: x(start + share) - x(start),
        height: 14,
        fill: fills[index],
        opacity,
      });
    });
  const { nodes, height } = rowChart(chart, width, inks, bars, key.bottom + 4);
  return { nodes: [key.nodes, nodes], height };
}

// Lines that coincide stay visible: their markers lie at different places along them, and their dashes take turns.
function curveChart(chart, width, inks) {
  const scale = [0, 20, 40, 60, 80, 100].map((at) => [String(at / 100), at]);
  const titles = ["threshold, in GT-frame units (logarithmic)", "F-score"];
  const { nodes, x, y, bottom } = frame(
    chart.ticks,
    scale,
    titles,
    width,
    Math.max(240, Math.min(340, width / 2)),
    inks,
  );
  const count = chart.series.length;
  const marker = (index, across, down) => {
    const look = { d: MARKERS[index % MARKERS.length], fill: COLOURS[chart.series[index].colour], stroke: inks.card };
    return svg("path", { class: "marker", transform: `translate(${across} ${down})`, ...look });
  };
  const points = chart.series.map(({ at }) => at.map((score, step) => [x(chart.ticks[step][1]), y(score)]));
  const line = (index, look) =>
    svg("polyline", {
      points: points[index].join(" "),
      fill: "none",
      stroke: COLOURS[chart.series[index].colour],
      "stroke-width": 2,
      ...look,
    });
  const hint = ({ label, at }) =>
    svg(
      "title",
      {},
      `${label}\n${at.map((score, step) => `F@${chart.ticks[step][0]} = ${spell(score / 100, 4)}`).join("\n")}`,
    );
  const lines = chart.series.map((series, index) => svg("g", { class: "series" }, hint(series), line(index)));
  const dashes = chart.series.map((_, index) =>
    line(index, {
      "stroke-dasharray": `7 ${7 * (count - 1)}`,
      "stroke-dashoffset": -7 * index,
      "pointer-events": "none",
    }),
  );
  const markers = points.map((own, index) =>
    [0, 1, 2].map((third) => {
      const across = x((100 * (third + (index + 0.5) / count)) / 3);
      const step = own.findIndex(([at]) => at >= across);
      const [[x0, y0], [x1, y1]] = [own[step - 1], own[step]];
      return marker(index, across, y0 + ((y1 - y0) * (across - x0)) / (x1 - x0));
    }),
  );
  const symbol = (colour, index) => [
    svg("path", { d: "M0 0H22", stroke: COLOURS[colour], "stroke-width": 2 }),
    marker(index, 11, 0),
  ];
  const key = legend(
    chart.series.map(({ colour, label }, index) => [symbol(colour, index), label]),
    width,
    bottom + 6,
    inks,
  );
  return { nodes: [nodes, lines, dashes, markers, key.nodes], height: key.bottom };
}

// Each object is a dot, in the colour of the method that is better on it. On the page, the filter fades the rest.
function scatterChart(chart, width, inks) {
  const [column, [difference, a, b], listed] = [chosenColumn(), listColumns(), new Set(orderedObjects())];
  const titles = [`B: ${b.label}`, `A: ${a.label}`];
  const { nodes, x, y, bottom } = frame(chart.ticks, chart.ticks, titles, width, Math.min(400, width - 60), inks);
  const [low, high] = [chart.ticks[0], chart.ticks.at(-1)].map(([text]) => Number(text));
  const at = (value) => (100 * (value - low)) / (high - low);
  const colours = [...sideColours(chart.sides), inks.soft];
  const dots = scores.objects.map(([name, page], index) => {
    const [first, second] = [a.values[index], b.values[index]];
    if (!Number.isFinite(first) || !Number.isFinite(second)) return null;
    const look = {
      cx: x(at(second)),
      cy: y(at(first)),
      r: 3.5,
      fill: colours[winnerOf(difference.values[index]) ?? 2],
      opacity: inks === PAGE_INKS && !listed.has(index) && 0.12,
    };
    return dot(page, look, `${name}\nA ${spell(first, column.digits)}, B ${spell(second, column.digits)}`);
  });
  const [above, below] = { lower: ["B is better", "A is better"], higher: ["A is better", "B is better"] }[
    column.better
  ] ?? ["A is higher", "B is higher"];
  const guides = [
    svg("line", { x1: x(0), y1: y(0), x2: x(100), y2: y(100), stroke: inks.soft, "stroke-dasharray": "4 3" }),
    svg("text", { x: x(0) + 8, y: y(100) + 16, fill: inks.soft }, above),
    svg("text", { x: x(100) - 8, y: y(0) - 8, fill: inks.soft, "text-anchor": "end" }, below),
  ];
  return { nodes: [nodes, guides, dots], height: bottom };
}

function drawMarks(chart, width, inks) {
  const rows = { means: meanMarks, distribution: boxMarks }[chart.kind];
  return rows
    ? rowChart(chart, width, inks, rows)
    : { wins: winsChart, curve: curveChart, scatter: scatterChart }[chart.kind](chart, width, inks);
}
