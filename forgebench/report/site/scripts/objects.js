// The list of objects: under every method on a table's page, and under two on a comparison's.

// Give the list as text: a row of headings, and a row for each object.
function listedRows(format) {
  const [column, columns] = [chosenColumn(), listColumns()];
  const rows = orderedObjects().map((index) => [
    scores.objects[index][0],
    ...columns.map((each) => format(each.values[index], column.digits, each.signed)),
  ]);
  return [["object", ...columns.map(({ label }) => label)], ...rows];
}

function saveList(kind) {
  const escapes = new Map(scores.escaped[kind]);
  const escaped = (text) => escapes.get(text) ?? text;
  const [column, signature] = [chosenColumn(), escaped(scores.signature)];
  const [headings, ...rows] = listedRows(
    kind === "csv" ? (value) => String(value ?? "").replace("Infinity", "inf") : spell,
  );
  const lines = [headings.map(escaped), ...rows.map(([name, ...numbers]) => [escaped(name), ...numbers])];
  let text;
  if (kind === "csv") {
    const about = (index) => (index ? [escaped(column.title), signature] : ["metric", "protocol"]);
    text = lines.map((line, index) => [...line, ...about(index)].join(","));
  } else {
    const [head, ...body] = lines.map((line) => `${line.join(" & ")} \\\\`);
    const across = (words) => `\\multicolumn{${headings.length}}{l}{${words}} \\\\`;
    text = [
      `\\begin{tabular}{l${"r".repeat(headings.length - 1)}}`,
      "\\toprule",
      across(escaped(column.title)),
      head,
      "\\midrule",
    ];
    text.push(...body, "\\bottomrule", across(`\\footnotesize ${signature}`), "\\end{tabular}");
  }
  saveFile(
    `${`${scores.title}-${column.key}-objects`.replace(/\W+/g, "-")}.${kind}`,
    new Blob([`${text.join("\n")}\n`]),
  );
}

function drawList(table) {
  const [column, columns, order, pair] = [chosenColumn(), listColumns(), orderedObjects(), chosenPair()];
  const { by, reversed, ascending } = chosenSort(columns);
  const heading = ({ id, label }) => {
    const sorted = id === by.id && (ascending ? "ascending" : "descending");
    const cell = html("th", { class: id !== "name" && "number", "aria-sort": sorted }, html("button", {}, label));
    cell.addEventListener("click", () => {
      choose({ sort: id, order: id === by.id && !reversed ? "reversed" : "" });
      table.querySelector("th[aria-sort] button").focus({ preventScroll: true });
    });
    return cell;
  };
  const field = ({ values, remarks, signed }, index) => {
    const remark =
      remarks?.[index] &&
      html("small", { class: remarks[index] === "failed" ? "failed" : "unfinished" }, `${remarks[index]} `);
    return html("td", { class: "number" }, remark, spell(values[index], column.digits, signed));
  };
  const better = (index) => html("td", {}, pair[winnerOf(columns[0].values[index])]?.label ?? "tie");
  const hasWinner = pair && column.better !== "neither";
  table.tHead.replaceChildren(
    html("tr", {}, [{ id: "name", label: "object" }, ...columns].map(heading), hasWinner && html("th", {}, "better")),
  );
  const rows = order.map((index) => {
    const [name, page] = scores.objects[index];
    return html(
      "tr",
      {},
      html("td", {}, html("a", { href: page }, name)),
      columns.map((each) => field(each, index)),
      hasWinner && better(index),
    );
  });
  table.tBodies[0].replaceChildren(...rows);
  table.style.setProperty("--columns", columns.length + 2);
  const count = choices.q?.trim() ? `${order.length} of ${orderedObjects("").length}` : order.length;
  document.getElementById("matches").textContent = order.length
    ? `${count} listed, ${orderInWords()}`
    : `No object matches “${choices.q?.trim()}”.`;
}

onReady(() => {
  const table = document.getElementById("objects");
  if (!table) return;
  const [metric, filter] = ["metric", "filter"].map((id) => document.getElementById(id));
  const { a = "", b = "" } = document.getElementById("all-objects").dataset;
  Object.assign(choices, { a, b });
  // A metric that was chosen on another page may not apply to this pair.
  if (![...metric.options].some((option) => option.value === chosenColumn().key))
    choices.metric = metric.options[0].value;
  const show = () => {
    metric.value = chosenColumn().key;
    filter.value = choices.q ?? "";
    drawList(table);
  };
  metric.addEventListener("change", () => choose({ metric: metric.value }));
  filter.addEventListener("input", () => choose({ q: filter.value }));
  for (const button of document.querySelectorAll("[data-save]"))
    button.addEventListener("click", () => saveList(button.dataset.save));
  document.addEventListener("choice", show);
  // The headings can stay in sight only while the card need not scroll sideways.
  const fits = new ResizeObserver(() =>
    table.parentNode.classList.toggle("fits", table.offsetWidth <= table.parentNode.offsetWidth),
  );
  for (const each of [table, table.parentNode]) fits.observe(each);
  show();
  // The scatter chart waits for the pair and the metric.
  document.dispatchEvent(new Event("listed"));
});
