// The search at the top of every page. It also filters the list of objects, on a page that has one.

const FOUND_SHOWN = 12;

function foundLinks(query) {
  const matches = matcher(query);
  const found = catalogue.flatMap(([title, folder, objects]) => {
    const isHere = title === window.scores?.title;
    const start = isHere ? "" : `${document.documentElement.dataset.folder}/${folder}/`;
    return objects
      .filter(([name]) => matches(name))
      .map(([name, page]) => ({ name, title, isHere, href: start + page }));
  });
  if (!found.length) return [html("p", {}, `No object matches “${query.trim()}”.`)];
  found.sort((a, b) => b.isHere - a.isHere || a.name.length - b.name.length || compareValues(a.name, b.name, 1));
  const links = found
    .slice(0, FOUND_SHOWN)
    .map(({ name, title, href }) => html("a", { href }, name, html("small", {}, title)));
  if (found.length > FOUND_SHOWN) links.push(html("p", {}, `and ${found.length - FOUND_SHOWN} more`));
  const listed = document.getElementById("objects")?.tBodies[0].rows.length;
  return listed > 1 ? [...links, html("a", { href: "#all-objects" }, `See the ${listed} in the list below`)] : links;
}

onReady(() => {
  const [input, found] = ["search", "found"].map((id) => document.getElementById(id));
  const show = () => {
    found.hidden = !input.value.trim();
    if (!found.hidden) found.replaceChildren(...foundLinks(input.value));
  };
  if (document.getElementById("objects")) {
    const follow = () => (input.value = choices.q ?? "");
    follow();
    document.addEventListener("choice", follow);
    input.addEventListener("input", () => choose({ q: input.value }));
  }
  input.addEventListener("input", show);
  input.addEventListener("focus", show);
  input.form.addEventListener("submit", (event) => {
    event.preventDefault();
    show();
    if (!found.hidden) found.querySelector("a")?.click();
  });
  input.form.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") found.hidden = true;
    if (!step) return;
    event.preventDefault();
    const stops = [input, ...found.querySelectorAll("a")];
    stops[stops.indexOf(document.activeElement) + step]?.focus();
  });
  document.addEventListener("click", (event) => {
    if (event.target !== input) found.hidden = true;
  });
});
