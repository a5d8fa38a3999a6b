// The objects in the order that the reader has chosen. The list, the scatter chart and the pager all go by this.

function chosenColumn() {
  return scores.columns.find((column) => column.key === choices.metric) ?? scores.columns[0];
}

function chosenPair() {
  const pair = [choices.a, choices.b].map((id) => scores.methods[id]);
  return pair.every((method) => method?.values) ? pair : null;
}

// The columns of the list. Each has a value for every object, by its index in `scores.objects`.
function listColumns() {
  const column = chosenColumn();
  const pair = chosenPair();
  const ofMethod = (id, label) => ({
    id,
    label,
    values: scores.methods[id].values[column.key],
    remarks: scores.methods[id].remarks,
  });
  if (!pair) {
    const mean = { id: "mean", label: "mean of methods", values: column.means };
    return [mean, ...scores.cells.map((id) => ofMethod(id, scores.methods[id].label))];
  }
  const [a, b] = [choices.a, choices.b].map((id) => ofMethod(id, scores.methods[id].label));
  const values = a.values.map((own, index) => {
    const other = b.values[index];
    return own === null || other === null ? null : own === other ? 0 : own - other;
  });
  return [{ id: "difference", label: "A − B", values, signed: true }, a, b];
}

// The order is kept as "worst first" or its reverse, which means the same under any metric.
function chosenSort(columns = listColumns()) {
  const byName = choices.sort === "name";
  const by = byName
    ? { id: "name", label: "name", values: scores.objects.map(([name]) => name) }
    : (columns.find(({ id }) => id === choices.sort) ?? columns[0]);
  const reversed = choices.order === "reversed";
  return { by, reversed, ascending: (byName || chosenColumn().better === "higher") !== reversed };
}

function orderedObjects(query = choices.q ?? "") {
  const columns = listColumns();
  const { by, ascending } = chosenSort(columns);
  const matches = matcher(query);
  const paired = (index) => !chosenPair() || columns[0].values[index] !== null;
  const indices = [...scores.objects.keys()].filter((index) => paired(index) && matches(scores.objects[index][0]));
  return indices.sort((a, b) => compareValues(by.values[a], by.values[b], ascending ? 1 : -1));
}

function orderInWords() {
  const { by, reversed, ascending } = chosenSort();
  const column = chosenColumn();
  if (by.id === "name") return reversed ? "by name, reversed" : "by name";
  const first = column.better === "neither" ? (ascending ? "lowest" : "highest") : reversed ? "best" : "worst";
  const pair = chosenPair();
  const whose = by.id === "difference" ? `${pair[0].label} against ${pair[1].label}` : by.label;
  return `${first} first by ${column.title}, ${whose}`;
}

// Give 0 if a difference A − B favours A, and 1 if it favours B. One that prints as zero is a tie, as in `forge compare`.
function winnerOf(difference) {
  const { digits, better } = chosenColumn();
  if (better === "neither" || Number(spell(difference, digits)) === 0) return null;
  return difference < 0 === (better === "lower") ? 0 : 1;
}
