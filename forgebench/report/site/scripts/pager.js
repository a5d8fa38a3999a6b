// Previous and next on an object's page, and the choice of two methods to compare.

function pagesAround(page) {
  const pagesOf = (query) => orderedObjects(query).map((index) => scores.objects[index][1]);
  if (!scores.objects.some(([, own]) => own === page))
    return [scores.excluded.map(([, own]) => own), "excluded objects"];
  // A link from elsewhere may lead to an object that the filter or the pair leaves out.
  if (!pagesOf(choices.q).includes(page)) choices.q = "";
  if (!pagesOf(choices.q).includes(page)) Object.assign(choices, { a: "", b: "" });
  return [pagesOf(choices.q), orderInWords() + (choices.q?.trim() ? `, matching “${choices.q.trim()}”` : "")];
}

onReady(() => {
  const pager = document.querySelector(".pager");
  if (!pager) return;
  const [pages, order] = pagesAround(pager.dataset.object);
  const index = pages.indexOf(pager.dataset.object);
  for (const [relation, page] of [
    ["prev", pages[index - 1]],
    ["next", pages[index + 1]],
  ]) {
    if (page) pager.querySelector(`[rel=${relation}]`).href = withChoices(page);
  }
  const position = pager.querySelector(".position");
  position.replaceChildren(html("b", {}, `${index + 1} of ${pages.length}`), html("small", {}, order));
  position.title = `Back to the list: ${order}`;
  if (chosenPair()) position.href = `${choices.a}--${choices.b}.html#all-objects`;
});

onReady(() => {
  const form = document.querySelector(".pair-chooser");
  if (!form) return;
  const { a, b } = form.elements;
  const open = () => location.assign(withChoices(`${a.value}--${b.value}.html`));
  let before = [a.value, b.value];
  form.addEventListener("change", (event) => {
    // To choose the other side's method swaps the two.
    if (a.value === b.value) event.target === a ? (b.value = before[0]) : (a.value = before[1]);
    before = [a.value, b.value];
    if (!form.querySelector("button")) open();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    open();
  });
  // Back would otherwise show the choice that led away from this page.
  addEventListener("pageshow", () => {
    form.reset();
    before = [a.value, b.value];
  });
});
