// Laying out a chart's text, axes, rows and legend. One unit is one pixel, so text has the same size at any width.

const CHART_FONT = "Helvetica, Arial, sans-serif";
const LINE_HEIGHT = 15;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, size = 12, bold = false) {
  ruler.font = `${bold ? "bold " : ""}${size}px ${CHART_FONT}`;
  return ruler.measureText(text).width;
}

// Break a text into lines, at spaces where it can.
function wrapped(text, width, size = 12, bold = false) {
  const fits = (line) => textWidth(line.trimEnd(), size, bold) <= width;
  const lines = [];
  for (const piece of (text.match(/\S+\s*/g) ?? []).flatMap((word) => (fits(word) ? [word] : [...word]))) {
    if (lines.length && fits(lines.at(-1) + piece)) lines[lines.length - 1] += piece;
    else lines.push(piece);
  }
  return lines;
}

// Every tick has a rule, and a label if there is room for one.
function xAxis(ticks, x, top, bottom, inks) {
  let edge = -Infinity;
  return ticks.map(([text, at]) => {
    const half = textWidth(text, 11) / 2;
    const hasRoom = x(at) - half > edge + 6;
    if (hasRoom) edge = x(at) + half;
    return [
      svg("line", { x1: x(at), x2: x(at), y1: top, y2: bottom, stroke: inks.rule }),
      hasRoom &&
        svg("text", { x: x(at), y: bottom + 14, fill: inks.soft, "font-size": 11, "text-anchor": "middle" }, text),
    ];
  });
}

// Lay out a row for each series: its name, its marks and its number. A long name takes several lines.
function rowChart(chart, width, inks, marksOf, top = 0) {
  const widest = (texts) => Math.max(...texts.map((text) => textWidth(text, 12, true)));
  const names = chart.series.map(({ label }) => wrapped(label, 0.32 * width));
  const [left, right] = [widest(names.flat()) + 8, width - widest(chart.series.map(({ text }) => text)) - 14];
  const x = (at) => left + (at / 100) * (right - left);
  let y = top;
  const rows = chart.series.map((series, row) => {
    const height = 7 + LINE_HEIGHT * Math.max(1, names[row].length);
    const hasWon = series.standing === "won";
    const isMarked = hasWon || series.standing === "level";
    y += height;
    return svg(
      "g",
      { class: `series ${series.standing}`, transform: `translate(0 ${y - height / 2})` },
      isMarked &&
        svg("rect", {
          x: -4,
          y: 1 - height / 2,
          width: width + 8,
          height: height - 2,
          rx: 4,
          fill: hasWon ? inks.good : inks.soft,
          opacity: 0.13,
        }),
      names[row].map((name, line) => svg("text", { y: LINE_HEIGHT * (line + 1) - height / 2, fill: inks.ink }, name)),
      marksOf(series, x, COLOURS[series.colour]),
      svg(
        "text",
        { x: width, y: 4, fill: isMarked ? inks.ink : inks.soft, "text-anchor": "end", "font-weight": hasWon && 700 },
        series.text,
      ),
    );
  });
  return { nodes: [xAxis(chart.ticks, x, top, y, inks), rows], height: y + (chart.ticks.length ? 18 : 2) };
}

// Lay out names in lines, each after its symbol.
function legend(entries, width, top, inks) {
  let [x, y] = [0, top];
  const nodes = entries.map(([symbol, label]) => {
    const lines = wrapped(label, width - 28);
    const own = 28 + textWidth(label);
    if (x && x + own > width) [x, y] = [0, y + 20];
    const texts = lines.map((line, index) => svg("text", { x: 28, y: 4 + LINE_HEIGHT * index, fill: inks.ink }, line));
    const node = svg("g", { transform: `translate(${x} ${y + 8})` }, symbol, texts);
    [x, y] = [x + own + 16, y + LINE_HEIGHT * Math.max(0, lines.length - 1)];
    return node;
  });
  return { nodes, bottom: y + 20 };
}

// Draw the rules and labels of two axes, and give the functions that place a point.
function frame(xTicks, yTicks, titles, width, plotHeight, inks) {
  const left = 26 + Math.max(...yTicks.map(([text]) => textWidth(text, 11)));
  const [right, top] = [width - Math.max(8, textWidth(xTicks.at(-1)[0], 11) / 2), 8];
  const x = (at) => left + (at / 100) * (right - left);
  const y = (at) => top + (1 - at / 100) * plotHeight;
  const caption = (text, room) => ({
    fill: inks.ink,
    "text-anchor": "middle",
    "font-size": Math.min(12, (12 * room) / textWidth(text)),
  });
  const nodes = [
    xAxis(xTicks, x, top, y(0), inks),
    yTicks.map(([text, at]) => [
      svg("line", { x1: left, x2: right, y1: y(at), y2: y(at), stroke: inks.rule }),
      svg("text", { x: left - 6, y: y(at) + 4, fill: inks.soft, "font-size": 11, "text-anchor": "end" }, text),
    ]),
    svg("text", { x: x(50), y: y(0) + 32, ...caption(titles[0], right - left) }, titles[0]),
    svg("text", { transform: `translate(11 ${y(50)}) rotate(-90)`, ...caption(titles[1], plotHeight) }, titles[1]),
  ];
  return { nodes, x, y, bottom: y(0) + 38 };
}
