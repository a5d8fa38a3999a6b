// Sorting, filtering and the choice of metric. Pages read in full without it.

function sortValue(cell) {
  const text = cell.dataset.value ?? cell.textContent.trim();
  if (text === "inf") return Infinity;
  return text === "" ? NaN : Number(text);
}

// Rows with no number go last, whichever way the column is sorted.
function sortRows(table, index, ascending) {
  const numeric = table.tHead.rows[0].cells[index].classList.contains("number");
  const sign = ascending ? 1 : -1;
  for (const body of table.tBodies) {
    const keyed = [...body.rows].map((row) => [numeric ? sortValue(row.cells[index]) : row.cells[index].textContent, row]);
    keyed.sort(([a], [b]) => {
      if (!numeric) return sign * a.localeCompare(b, undefined, { numeric: true });
      return Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b));
    });
    body.append(...keyed.map(([, row]) => row));
  }
  for (const heading of table.tHead.rows[0].cells) heading.removeAttribute("aria-sort");
  table.tHead.rows[0].cells[index].setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const heading of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const order = heading.getAttribute("aria-sort");
      sortRows(table, heading.cellIndex, order ? order === "descending" : heading.dataset.first !== "descending");
    });
  }
}

const objects = document.getElementById("objects");
if (objects) {
  const metric = document.getElementById("metric");
  metric.addEventListener("change", () => {
    const lowerIsBetter = metric.selectedOptions[0].dataset.lower === "yes";
    for (const cell of objects.querySelectorAll("td[data-values]")) {
      cell.textContent = cell.dataset.values.split("|")[metric.selectedIndex];
    }
    for (const heading of objects.querySelectorAll("th.number")) {
      heading.dataset.first = lowerIsBetter ? "descending" : "ascending";
    }
    sortRows(objects, 1, !lowerIsBetter);
  });
  document.getElementById("filter").addEventListener("input", (event) => {
    const wanted = event.target.value.toLowerCase();
    for (const row of objects.tBodies[0].rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  });
}
