// Shows one of the frames at a time. Text from the model is only ever added as text nodes.
const $ = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const frames = JSON.parse($("steps").textContent);
const pathTexts = JSON.parse($("path-texts").textContent);
const tree = document.querySelector(".tree");
const nodes = all(".node:not(.greedy)");
const ROW_KINDS = { "✓": "taken", "■": "ended", "✕": "out" };
const COLUMN_KINDS = new Map([
  ...["after", "token", "output"].map((name) => [name, name]),
  ...["p", "p model", "p final", "share"].map((name) => [name, "probability"]),
  ["", "fate"],
]);
const MARGIN = 12; // pixels between the edge of the view and what is scrolled into it
const words = new Map(); // a frame's number -> its token in the running text
let current = 0;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS(tree.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const percent = (share) => `${100 * share}%`;

// The left panel, for a decoder that is not a search: the running text of each sample.

function writeText() {
  const samples = [];
  frames.forEach((frame, number) => {
    if (!frame.word) return;
    const [sample, label, bits, accepted, rejected] = frame.word;
    const under = element("small", "", (accepted ? "✓ " : "") + bits.toFixed(1));
    const chip = element("span", "chip", label, under);
    chip.style.setProperty("--surprise", Math.min(bits / 12, 1));
    const guesses = rejected.map((guess) => element("s", "chip", guess));
    const word = element("span", "word", ...guesses, chip);
    word.onclick = () => show(number);
    words.set(number, word);
    samples[sample] ??= Object.assign(element("div", "text"), { id: `sample-${sample}` });
    samples[sample].append(word, ...(label.endsWith("↵") ? [element("br", "")] : []));
  });
  if (samples.length > 1) {
    samples.forEach((text, i) => text.prepend(element("h3", "", `Sample ${i + 1}`)));
  }
  $("view").append(...samples);
}

function updateText() {
  for (const [number, word] of words) {
    word.classList.toggle("future", number > current);
    word.classList.toggle("now", number === current);
  }
}

// The left panel, for a search: the tree as it stood after this step.

function updateTree({ treeStep, links }) {
  const isLast = current === frames.length - 1;
  const isOutcome = treeStep === frames[current - 1]?.treeStep;
  tree.classList.toggle("traced", isLast);
  for (const node of nodes) {
    node.classList.toggle("future", node.dataset.made > treeStep);
    node.classList.toggle("now", !isOutcome && Number(node.dataset.made) === treeStep);
    node.classList.toggle("dropped", node.dataset.dropped <= treeStep);
  }
  for (const badge of all(".tree .row-number")) badge.remove();
  links.forEach((id, row) => {
    if (!hasOwnNode(id) || links.indexOf(id) < row) return;
    const circle = svgElement("circle", { cx: -5, cy: 6, r: 10 });
    const number = svgElement("text", { x: -5, y: 10 }, row + 1);
    $(id).append(svgElement("g", { class: "row-number" }, circle, number));
  });
}

// A candidate that was passed over has no node, so its row links to its parent.
const hasOwnNode = (id) => Boolean(id && $(id).matches(".now, .finished"));

function pathTo(node) {
  const path = [];
  for (; node.dataset.parent; node = $(node.dataset.parent)) path.unshift(node);
  return path;
}

// Each node keeps some characters of its parent's text, and adds its own.
function textOf(path) {
  let characters = [];
  for (const node of path) {
    const [keep, added] = pathTexts[node.id];
    characters = [...characters.slice(0, keep), ...added];
  }
  return characters.join("");
}

// Marks a node's path or a sample, and the table's row for it. With no id, clears the marks.
function choose(id, row = all("#table tr").find((each) => each.dataset.link === id)) {
  for (const each of all(".chosen")) each.classList.remove("chosen");
  const path = !id ? [] : tree ? pathTo($(id)) : [$(id)];
  for (const each of id && row ? [...path, row] : path) each.classList.add("chosen");
  if (tree) {
    $("chosen-text").textContent = textOf(path);
    $("chosen-text").hidden = !path.length;
  }
  if (id) scrollViewTo([$(id)]);
}

// On the last step, shrinks the tree until the answer's whole path is in view. A wide path gets the
// full width of the page, above the table.
function fitAnswer() {
  const path = current === frames.length - 1 ? all(".winner") : [];
  tree.style.width = "";
  document.body.classList.remove("wide-answer");
  $("full-size-label").hidden = !path.length;
  if (!path.length) return;

  const { width, height } = boundsOf([$("root"), ...path]);
  document.body.classList.toggle("wide-answer", width > 1.5 * height);
  const { clientWidth, clientHeight } = $("view");
  const scale = Math.min((clientWidth - 5 * MARGIN) / width, (clientHeight - 3 * MARGIN) / height);
  if (scale >= 1) $("full-size-label").hidden = true;
  else if (!$("full-size").checked) tree.style.width = `${scale * tree.viewBox.baseVal.width}px`;
}

// The smallest rectangle around some nodes of the tree, or words of the text.
function boundsOf(targets) {
  const boxes = targets.map((each) => (each.querySelector("rect") ?? each).getBoundingClientRect());
  const left = Math.min(...boxes.map((box) => box.left));
  const top = Math.min(...boxes.map((box) => box.top));
  const right = Math.max(...boxes.map((box) => box.right));
  const bottom = Math.max(...boxes.map((box) => box.bottom));
  return new DOMRect(left, top, right - left, bottom - top);
}

// Brings the targets into view, or the first of them if they do not all fit. It scrolls the view
// alone, because scrollIntoView would also move a notebook that holds the page.
function scrollViewTo(targets) {
  if (!targets.length) return;
  const view = $("view");
  const bounds = boundsOf(targets);
  const { left, top } = view.getBoundingClientRect();
  const height = view.clientHeight;
  view.scrollLeft += bounds.right + 3 * MARGIN - (left + view.clientWidth);

  let upper = bounds.top - MARGIN;
  let lower = bounds.bottom + MARGIN;
  if (lower - upper > height) {
    upper = Math.max(upper, Math.min(boundsOf([targets[0]]).top - height / 2, lower - height));
    lower = upper + height;
  }
  view.scrollTop += Math.min(upper - top, Math.max(0, lower - top - height));
}

// The right panel: this step's table, and where its draw landed.

function drawTable({ columns, rows, links }) {
  const kinds = columns.map((name) => COLUMN_KINDS.get(name) ?? "number");
  const numbered = tree && links.length > 0;
  const cell = (text, column) => {
    const made = element("td", kinds[column], text);
    if (kinds[column] === "probability") made.style.setProperty("--share", percent(Number(text)));
    return made;
  };
  const line = (cells, row) => {
    const made = element("tr", ROW_KINDS[cells.at(-1)[0]] ?? "", ...cells.map(cell));
    const link = links[row];
    if (numbered) made.prepend(element("td", "row-number", hasOwnNode(link) ? row + 1 : ""));
    if (link) {
      made.tabIndex = 0;
      made.dataset.link = link;
      made.onclick = made.onfocus = () => choose(link, made);
    }
    return made;
  };
  // A zero-width space after each underscore lets the long name of a setting wrap.
  const heads = columns.map((name, i) => element("th", kinds[i], name.replaceAll("_", "_\u200b")));
  if (numbered) heads.unshift(element("th", ""));
  $("table").replaceChildren(element("tr", "", ...heads), ...rows.map(line));
  $("rows").scrollTop = 0;
}

function drawLanding({ landing }) {
  $("landing").hidden = !landing;
  if (!landing) return;
  const [uniform, spans] = landing;
  const boxes = spans.map(([label, start, length, hit]) => {
    const box = element("span", hit ? "hit" : "", length > 0.015 * label.length ? label : "");
    Object.assign(box.style, { left: percent(start), width: percent(length) });
    return Object.assign(box, { title: label });
  });
  const needle = element("b", "", "▼");
  needle.style.left = percent(uniform);
  const ends = ["0", "the tokens end to end, by id", "1"].map((text) => element("span", "", text));
  $("landing").replaceChildren(element("div", "strip", ...boxes, needle), element("p", "", ...ends));
}

// Moving from step to step.

function show(number) {
  current = Math.max(0, Math.min(number, frames.length - 1));
  const frame = frames[current];
  $("slider").value = current;
  $("position").textContent = `${current + 1} / ${frames.length}`;
  $("first").ariaDisabled = $("back").ariaDisabled = current === 0;
  $("next").ariaDisabled = $("last").ariaDisabled = current === frames.length - 1;
  ["cached", "uncached"].forEach((id, i) => {
    $(id).textContent = frame.cost[i].toLocaleString("en");
    $(`${id}-bar`).style.width = percent(frame.cost[i] / frames.at(-1).cost[1]);
  });
  $("heading").textContent = frame.heading;
  $("notes").replaceChildren(...frame.notes.map((note) => element("li", "", note)));
  document.body.classList.toggle("lists-outputs", frame.columns.includes("output"));
  (tree ? updateTree : updateText)(frame);
  drawTable(frame);
  drawLanding(frame);
  choose(null);
  if (tree) fitAnswer();

  const linked = frame.links.filter(Boolean).map($);
  if (document.querySelector(".now")) {
    const prompt = tree && frame.treeStep <= 1 ? [$("root")] : [];
    scrollViewTo([...prompt, ...linked, ...all(".now")]);
  } else if (linked.length) {
    // This frame lists the outputs, so go to the first.
    scrollViewTo(tree ? [linked[0], ...pathTo(linked[0]), $("root")] : [linked[0]]);
  }
}

const moves = {
  Home: ($("first").onclick = () => show(0)),
  ArrowLeft: ($("back").onclick = () => show(current - 1)),
  ArrowRight: ($("next").onclick = () => show(current + 1)),
  End: ($("last").onclick = () => show(frames.length - 1)),
};
moves.PageUp = moves.ArrowLeft; // a presenter's remote control sends these two
moves.PageDown = moves.ArrowRight;
document.onkeydown = (event) => {
  if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  moves[event.key]();
};
$("slider").max = frames.length - 1;
$("slider").oninput = (event) => show(Number(event.target.value));
$("full-size")?.addEventListener("change", () => show(current));
tree?.addEventListener("click", (event) => choose(event.target.closest(".node")?.id));

// At the end the answer lights up from its last token to its first, as the backpointers run.
all(".winner").forEach((node, i, path) => {
  node.style.setProperty("--delay", `${(path.length - 1 - i) * Math.min(0.2, 2 / path.length)}s`);
});
if (window.frameElement) {
  // In a notebook, make the iframe as tall as the page.
  const fit = () => (window.frameElement.style.height = `${document.body.offsetHeight}px`);
  new ResizeObserver(fit).observe(document.body);
} else {
  document.documentElement.classList.add("standalone");
}
const hasManyColumns = frames.slice(0, -1).some((frame) => frame.columns.length > 6);
document.body.classList.toggle("many-columns", hasManyColumns);
if (!tree) writeText();
$("view").hidden = false; // it was hidden so that the browser would not lay out every node
$("prompt-text")?.scrollTo(0, $("prompt-text").scrollHeight); // the output follows from its end
show(0);
