// What the other scripts share. The files of this folder are joined into one, so each starts its work in `onReady`.

function onReady(start) {
  document.addEventListener("DOMContentLoaded", start);
}

// Text goes in as text, never as markup. An attribute that is null or false is left out.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function saveFile(name, blob) {
  const url = URL.createObjectURL(blob);
  html("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

// Print a number as Python does. The two differ only exactly halfway, where Python takes the even digit.
function spell(value, digits, signed = false) {
  if (value === null) return "–";
  const size = Math.abs(value);
  const isHalfway = (size * 2 ** (digits + 1)) % 2 === 1;
  const rounded = isHalfway ? (2 * Math.round((size * 10 ** digits) / 2)) / 10 ** digits : size;
  const text = size === Infinity ? "inf" : rounded.toFixed(digits);
  return (value < 0 && Number(text) !== 0 ? "-" : signed ? "+" : "") + text;
}

// A name matches if it holds every word, whatever the case, accents, spaces, dashes and underscores.
function matcher(query) {
  const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const words = plain(query).split(/[\s_-]+/);
  return (name) => {
    const joined = plain(name).replace(/[\s_-]+/g, "");
    return words.every((word) => joined.includes(word));
  };
}

// Missing numbers go last, whichever way the others are sorted.
function compareValues(a, b, sign) {
  if (typeof a === "string") return sign * a.localeCompare(b, undefined, { numeric: true });
  return (a === null) - (b === null) || sign * ((a > b) - (a < b));
}
