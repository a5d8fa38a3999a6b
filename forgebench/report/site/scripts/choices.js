// The reader's choices of metric, sort and filter. They live in the address, so Back and a bookmark keep them.

// These go along with each link to a page of the same dataset and setting.
const CARRIED = ["metric", "sort", "order", "q", "a", "b"];
const choices = Object.fromEntries(new URLSearchParams(location.search));

function choose(changes) {
  Object.assign(choices, changes);
  document.dispatchEvent(new Event("choice"));
  // Browsers refuse a flood of changes to the address, so typing is recorded when it pauses.
  clearTimeout(choose.timer);
  if ("q" in changes) choose.timer = setTimeout(recordChoices, 150);
  else recordChoices();
}

function queryOf(keys, changes = {}) {
  const pairs = keys.map((key) => [key, changes[key] ?? choices[key]]).filter(([, value]) => value);
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

function recordChoices() {
  history.replaceState(history.state, "", location.pathname + queryOf(Object.keys(choices)) + location.hash);
}

function withChoices(page, hash = "") {
  return page + queryOf(CARRIED) + hash;
}

onReady(() => {
  // Links are completed as they are used, since a page has thousands.
  for (const kind of ["pointerdown", "focusin", "click"]) {
    document.addEventListener(
      kind,
      (event) => {
        const link = event.target.closest?.("a[href]");
        if (!link) return;
        if (kind === "click") recordChoices();
        const [, page, hash] = link.getAttribute("href").match(/^([\w-]+\.html)(?:\?[^#]*)?(#.*)?$/) ?? [];
        if (page && window.scores) link.setAttribute("href", withChoices(page, hash));
      },
      true,
    );
  }
});
