// Showing each chart at the width of its card, and saving it. charts.py says what it holds, and marks.js draws that.

const SAVED_WIDTH = 640;
const SAVED_MARGIN = 20;
const PNG_SCALE = 3;
const PAGE_INKS = {
  ink: "var(--ink)",
  soft: "var(--soft)",
  rule: "var(--rule)",
  card: "var(--card)",
  good: "var(--good)",
};
const PAPER_INKS = { ink: "#1b2330", soft: "#5d6879", rule: "#e2e6ec", card: "#fff", good: "#14713d" };

function chartImage(chart, width, height, nodes) {
  const attributes = {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": chart.title,
    "font-family": CHART_FONT,
    "font-size": 12,
  };
  return svg("svg", attributes, nodes);
}

// A saved chart has its title above it and its notes below, in fixed colours and with no links.
function savedImage(chart) {
  const inner = SAVED_WIDTH - 2 * SAVED_MARGIN;
  const page = { nodes: [], y: SAVED_MARGIN };
  const write = (text, size, fill, bold = false) => {
    for (const line of wrapped(text, inner, size, bold)) {
      page.y += 1.35 * size;
      page.nodes.push(
        svg("text", { x: SAVED_MARGIN, y: page.y, fill, "font-size": size, "font-weight": bold && 700 }, line),
      );
    }
  };
  write(chart.title, 15, PAPER_INKS.ink, true);
  const { nodes, height } = drawMarks(chart, inner, PAPER_INKS);
  const plot = svg("g", { transform: `translate(${SAVED_MARGIN} ${page.y + 12})` }, nodes);
  for (const link of plot.querySelectorAll("a")) link.replaceWith(...link.childNodes);
  page.y += height + 16;
  write(chart.remark, 12, PAPER_INKS.ink);
  page.y += 4;
  for (const note of chart.notes) write(note, 10, PAPER_INKS.soft);
  const size = { width: SAVED_WIDTH, height: Math.ceil(page.y + SAVED_MARGIN) };
  const image = chartImage(chart, size.width, size.height, [
    svg("rect", { ...size, fill: PAPER_INKS.card }),
    plot,
    page.nodes,
  ]);
  // XML cannot hold control characters, which a name may.
  const text = new XMLSerializer().serializeToString(filled(image, size, [])).replace(/[\0-\x08\v\f\x0e-\x1f]/g, " ");
  return { text, ...size };
}

async function saveChart(chart, kind) {
  const { text, width, height } = savedImage(chart);
  if (kind === "SVG") return saveFile(`${chart.name}.svg`, new Blob([text], { type: "image/svg+xml" }));
  const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(text)}` });
  await image.decode();
  const canvas = html("canvas", { width: PNG_SCALE * width, height: PNG_SCALE * height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => saveFile(`${chart.name}.png`, blob));
}

function showChart(figure, current) {
  const [title, plot, remark] = [html("b"), html("div", { class: "plot" }), html("p", { class: "notes" })];
  const buttons = ["SVG", "PNG"].map((kind) => {
    const button = html("button", { title: `Save this chart as ${kind}` }, kind);
    button.addEventListener("click", () => saveChart(current(), kind));
    return button;
  });
  figure.append(html("figcaption", {}, title, html("span", { class: "saves" }, buttons)), plot, remark);
  let width = 0;
  const draw = () => {
    const chart = current();
    width = plot.clientWidth || width || SAVED_WIDTH;
    const { nodes, height } = drawMarks(chart, width, PAGE_INKS);
    title.textContent = chart.title.replace(`${scores.title}: `, "");
    remark.textContent = chart.remark;
    plot.replaceChildren(chartImage(chart, width, height, nodes));
  };
  addEventListener("resize", () => plot.clientWidth === width || draw());
  draw();
  return draw;
}

onReady(() => {
  for (const figure of document.querySelectorAll("figure.chart")) {
    const data = JSON.parse(figure.querySelector("script").textContent);
    if (!figure.classList.contains("scatter")) showChart(figure, () => data);
    else
      document.addEventListener("listed", () =>
        document.addEventListener(
          "choice",
          showChart(figure, () => data[chosenColumn().key]),
        ),
      );
  }
});
