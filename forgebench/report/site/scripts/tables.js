// Sorting the tables of means, and opening the folded parts of a page when they are linked to or printed.

function sortValue(cell, isNumeric) {
  const text = cell.firstElementChild.textContent;
  const number = parseFloat(text.replace(/^\[/, "").replace("inf", "Infinity"));
  return isNumeric ? (Number.isNaN(number) ? null : number) : text;
}

function sortRows(table, index, order) {
  const headings = table.tHead.rows[0].cells;
  const isNumeric = headings[index].classList.contains("number");
  for (const body of table.tBodies) {
    const keyed = [...body.rows].map((row) => [sortValue(row.cells[index], isNumeric), row]);
    keyed.sort(([a], [b]) => compareValues(a, b, order === "ascending" ? 1 : -1));
    body.append(...keyed.map(([, row]) => row));
  }
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[index].setAttribute("aria-sort", order);
}

onReady(() => {
  for (const table of document.querySelectorAll("table.sortable")) {
    const headings = table.tHead.rows[0].cells;
    for (const heading of headings) {
      heading.append(html("button", {}, ...heading.childNodes));
      heading.addEventListener("click", () => {
        const reverse = { ascending: "descending", descending: "ascending" }[heading.getAttribute("aria-sort")];
        const order = reverse ?? heading.dataset.first ?? "ascending";
        sortRows(table, heading.cellIndex, order);
        choose({ [table.dataset.name]: `${heading.cellIndex}-${order}` });
      });
    }
    const [, index, order] = choices[table.dataset.name]?.match(/^(\d+)-(ascending|descending)$/) ?? [];
    if (headings[index]) sortRows(table, index, order);
  }
});

onReady(() => {
  const unfold = (hash) => document.getElementById(hash.slice(1))?.closest("details")?.setAttribute("open", "");
  unfold(location.hash);
  document.addEventListener("click", (event) => unfold(event.target.closest("a[href^='#']")?.hash ?? ""));
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:is(.further, .todo, .names):not([open])")];
    for (const details of folded) details.open = true;
  });
  addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
  });
});
