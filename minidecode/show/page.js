// Shows one of the frames at a time. Text from the model is only ever added as text nodes.
const $ = (id) => document.getElementById(id);
const frames = JSON.parse($("steps").textContent);
const tree = document.querySelector(".tree");
const nodes = [...document.querySelectorAll(".node:not(.greedy)")];
const ROW_KINDS = { "✓": "taken", "■": "ended", "✕": "out" };
const words = new Map(); // a frame's number -> its token in the running text
let current = 0;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const percent = (share) => `${100 * share}%`;

function writeText() {
  const paragraphs = [];
  frames.forEach((frame, number) => {
    if (!frame.word) return;
    const [sequence, label, bits, accepted, rejected] = frame.word;
    const under = element("small", "", (accepted ? "✓ " : "") + bits.toFixed(1));
    const chip = element("span", "chip", label, under);
    chip.style.setProperty("--surprise", Math.min(bits / 12, 1));
    const guesses = rejected.map((guess) => element("s", "chip", guess));
    const word = element("span", "word", ...guesses, chip);
    word.onclick = () => show(number);
    words.set(number, word);
    paragraphs[sequence] ??= element("p", "text");
    paragraphs[sequence].append(word, ...(label.endsWith("↵") ? [element("br", "")] : []));
  });
  $("view").append(...paragraphs);
}

function windText() {
  for (const [number, word] of words) {
    word.classList.toggle("future", number > current);
    word.classList.toggle("now", number === current);
  }
}

function windTree() {
  const step = current + 1;
  tree.classList.toggle("traced", current === frames.length - 1);
  for (const node of nodes) {
    node.classList.toggle("future", node.dataset.born > step);
    node.classList.toggle("now", Number(node.dataset.born) === step);
    node.classList.toggle("dropped", node.dataset.dropped <= step);
  }
}

// Scrolls the view alone: scrollIntoView would also move a notebook that holds the page.
function follow() {
  const view = $("view");
  const target = view.querySelector(".now") ?? view.querySelector(".traced .winner.finished");
  if (!target) return;
  const [inner, outer] = [target.getBoundingClientRect(), view.getBoundingClientRect()];
  view.scrollLeft += inner.right - outer.right + Math.min(60, outer.width / 10);
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    view.scrollTop += inner.top - outer.top - 0.6 * outer.height;
  }
}

function drawTable({ columns, rows }) {
  const cell = (text, column) => {
    const name = columns[column];
    if (name.split(" ")[0] !== "p") return element("td", name || "fate", element("bdi", "", text));
    const bar = element("td", "probability", text);
    bar.style.setProperty("--share", percent(Number(text)));
    return bar;
  };
  $("table").replaceChildren(
    element("tr", "", ...columns.map((name) => element("th", name, name))),
    ...rows.map((row) => element("tr", ROW_KINDS[row.at(-1)[0]] ?? "", ...row.map(cell))),
  );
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
  drawTable(frame);
  drawLanding(frame);
  (tree ? windTree : windText)();
  follow();
}

const moves = {
  Home: ($("first").onclick = () => show(0)),
  ArrowLeft: ($("back").onclick = () => show(current - 1)),
  ArrowRight: ($("next").onclick = () => show(current + 1)),
  End: ($("last").onclick = () => show(frames.length - 1)),
};
document.onkeydown = (event) => {
  if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  moves[event.key]();
};
$("slider").max = frames.length - 1;
$("slider").oninput = (event) => show(Number(event.target.value));

// At the end the answer lights up from its last token to its first, as the backpointers run.
document.querySelectorAll(".winner").forEach((node, i, path) => {
  node.style.setProperty("--delay", `${(path.length - 1 - i) * Math.min(0.2, 2 / path.length)}s`);
});
if (window.frameElement) {
  const fit = () => (window.frameElement.style.height = `${document.body.offsetHeight}px`);
  new ResizeObserver(fit).observe(document.body);
}
if (!tree) writeText();
$("view").hidden = false; // until now, so that a large tree is not laid out whole as it loads
show(0);
