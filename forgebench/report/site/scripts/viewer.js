// A click on a picture opens it large, with a wipe to its reference. templates/pictures.html has the markup.
for (const viewer of document.querySelectorAll("dialog.viewer")) {
  const part = (selector) => viewer.querySelector(selector);
  const [stage, slider] = [part(".stage"), part(".stage input")];
  const WIPE_KEYS = { ArrowLeft: -5, ArrowRight: 5 };
  const VIEW_KEYS = { ArrowUp: -1, ArrowDown: 1 };
  let shown; // the page's picture that the viewer holds

  const picturesIn = (element) => [...element.querySelectorAll(".picture[data-reference]")];
  const methodOf = (picture) => picture.closest("figure").querySelector("figcaption").textContent;

  // The picture that is most like the shown one: of the same method if there is one, and then of the same name.
  function likest(pictures) {
    const likeness = (each) => 2 * (methodOf(each) === methodOf(shown)) + (each.dataset.name === shown.dataset.name);
    return pictures.reduce((best, each) => (likeness(each) > likeness(best) ? each : best));
  }

  function rowAt(step) {
    const rows = [...document.querySelectorAll(".pictures:has([data-reference])")].filter((row) => row.checkVisibility());
    return rows[rows.indexOf(shown.closest(".pictures")) + step];
  }

  function fill(figure, label, source, position) {
    figure.querySelector("figcaption").textContent = label;
    Object.assign(figure.querySelector("img"), { alt: label, src: source }).style.objectPosition = position;
  }

  function offer(group, pictures, label) {
    const hadFocus = group.contains(document.activeElement);
    const buttons = pictures.map((picture) => {
      const button = Object.assign(document.createElement("button"), { textContent: label(picture) });
      button.setAttribute("aria-pressed", picture === shown);
      button.addEventListener("click", () => show(picture));
      return button;
    });
    group.replaceChildren(...buttons);
    if (hadFocus) buttons[pictures.indexOf(shown)].focus();
  }

  function show(picture) {
    shown = picture;
    const [row, figure, image] = [picture.closest(".pictures"), picture.closest("figure"), picture.firstElementChild];
    const { name, scale, reference, position, command } = picture.dataset;
    const [left, right] = stage.querySelectorAll("figure");
    part("h2").textContent = row.dataset.title;
    fill(left, row.dataset.reference, reference, position);
    fill(right, `${methodOf(picture)}, ${name}`, image.src, image.style.objectPosition);
    part(".numbers").replaceChildren(...[...figure.querySelectorAll(".figures")].map((each) => each.cloneNode(true)));
    part(".scale").hidden = !scale;
    part(".scale span").textContent = scale;
    part(".redraw").hidden = !command;
    part(".redraw code").textContent = command;
    const byMethod = [...row.querySelectorAll("figure:has([data-reference])")].map((each) => likest(picturesIn(each)));
    offer(part(".methods"), byMethod, methodOf);
    offer(part(".looks"), picturesIn(figure), (each) => each.dataset.name);
    for (const button of viewer.querySelectorAll("[data-step]")) {
      button.setAttribute("aria-disabled", !rowAt(Number(button.dataset.step)));
    }
  }

  function step(by) {
    const row = rowAt(by);
    if (row) show(likest(picturesIn(row)));
  }

  function wipeTo(percent) {
    slider.value = percent; // which keeps it from 0 to 100
    stage.style.setProperty("--wipe", `${slider.value}%`);
  }

  // A reference opens against the first method that is compared with it.
  function comparedWith(reference) {
    const [pictures, image] = [picturesIn(reference.closest(".pictures")), reference.firstElementChild];
    return pictures.find(({ dataset }) => dataset.reference === image.getAttribute("src") && dataset.side === reference.dataset.side);
  }

  document.addEventListener("click", (event) => {
    const picture = event.target.closest(".picture");
    if (!picture) return;
    show(picture.dataset.reference ? picture : comparedWith(picture));
    wipeTo(50);
    viewer.showModal();
  });

  viewer.addEventListener("click", ({ target, clientX, clientY }) => {
    const box = viewer.getBoundingClientRect();
    const isOutside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
    if (target.matches(".close") || (target === viewer && isOutside)) viewer.close();
    if (target.matches("[data-step]")) step(Number(target.dataset.step));
    if (target.matches("button.beside")) target.setAttribute("aria-pressed", viewer.classList.toggle("beside"));
    if (target.matches(".print")) print();
  });

  viewer.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey || !(event.key in WIPE_KEYS || event.key in VIEW_KEYS)) return;
    event.preventDefault();
    if (event.key in WIPE_KEYS) wipeTo(slider.valueAsNumber + WIPE_KEYS[event.key]);
    else step(VIEW_KEYS[event.key]);
  });
  slider.addEventListener("input", () => wipeTo(slider.value));

  function follow({ clientX }) {
    const box = stage.getBoundingClientRect();
    wipeTo((100 * (clientX - box.left)) / box.width);
  }
  stage.addEventListener("pointerdown", (event) => {
    stage.setPointerCapture(event.pointerId);
    follow(event);
  });
  stage.addEventListener("pointermove", (event) => stage.hasPointerCapture(event.pointerId) && follow(event));
}
