// Turns the pointer, the keys and the buttons into a view, and shows the first one.

const MIN_WIDTH = 1000;
const groupChoice = /** @type {HTMLSelectElement} */ (byId("group"));
const violations = run.marks.filter((mark) => mark.matters);

/**
 * Shows an interval of this width, as near to `from` as the run allows.
 * @param {number} from @param {number} width
 */
function frame(from, width) {
  const margin = (run.end - run.start) * 0.01;
  const [first, last] = [Math.max(0, run.start - margin), Math.max(run.end + margin, run.start + MIN_WIDTH)];
  width = Math.min(Math.max(width, MIN_WIDTH), last - first);
  view.from = Math.min(Math.max(from, first), last - width);
  view.to = view.from + width;
  byId("range").textContent = `${seconds(view.from)} to ${seconds(view.to)}`;
  drawTimeline();
}

/** @param {number} factor @param {number} around the time that stays in its place */
function zoom(factor, around = view.moment >= view.from && view.moment <= view.to ? view.moment : (view.from + view.to) / 2) {
  frame(around - (around - view.from) * factor, (view.to - view.from) * factor);
}

/** @param {number} part of the width in view */
const pan = (part) => frame(view.from + (view.to - view.from) * part, view.to - view.from);

/** @param {number} time */
function choose(time) {
  view.moment = Math.min(Math.max(Math.round(time), run.start), run.end);
  const width = view.to - view.from;
  frame(view.moment < view.from || view.moment > view.to ? view.moment - width / 2 : view.from, width);
  showMoment();
}

/**
 * Shows a violation with its proof, and the faults in force as it began.
 * @param {Mark} mark
 */
function jump(mark) {
  [view.mark, view.group, groupChoice.selectedIndex] = [mark, mark.group, mark.group];
  const times = [mark.time, ...proof().flatMap((operation) => [operation.sent, operation.ended])];
  const first = Math.min(...times);
  const cause = bands.filter((band) => band.start <= mark.time).pop();
  const [from, to] = [Math.min(first, Math.max(cause?.start ?? first, first - 30e6)), Math.max(...times)];
  const margin = Math.max((to - from) * 0.25, 1e5);
  frame(from - margin, to - from + 2 * margin);
  choose(mark.time);
  drawLegend();
}

/** @param {number} step */
function jumpBy(step) {
  const at = view.mark ? violations.indexOf(view.mark) : -1;
  if (violations.length) jump(violations[(Math.max(at + step, -1) + violations.length) % violations.length]);
}

/**
 * What is under the pointer, a line for each thing.
 * @param {number} x @param {number} y
 */
function tooltipLines(x, y) {
  const [time, node] = [toTime(x), Math.floor((y - TOP) / LANE)];
  /** @param {number} other */
  const gap = (other) => Math.abs(toX(other) - x);
  if (y < TOP) {
    const marks = violations.filter((mark) => gap(mark.time) < 10).map((mark) => `violation ${mark.number}: ${mark.property}`);
    return [seconds(time), ...marks, ...run.notes.filter(([at]) => gap(at) < 6).slice(0, 5).map(([, text]) => texts[text])];
  }
  if (node >= run.nodes.length) {
    const bin = binsInView().find(({ start }) => time >= start && time < start + run.load_width);
    const load = bin?.rate ? `${bin.rate.toFixed(0)} writes acknowledged a second\nmedian ${duration(bin.median)}, longest ${duration(bin.longest)}` : "no write acknowledged";
    return [seconds(time), load];
  }
  const writes = operations.filter((one) => one.node === node && one.group === view.group && one.kind === Kind.write && gap(one.ended) < 5);
  const write = writes.sort((a, b) => gap(a.ended) - gap(b.ended)).slice(0, 1).map(describe);
  return [`${run.nodes[node]} at ${seconds(time)}`, stateAt(node, time), ...faultsAt(node, time), ...write];
}

/**
 * Where a drag began, and whether it has moved.
 * @type {?{x: number, from: number, moved: boolean}}
 */
let drag = null;

canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.offsetX, from: view.from, moved: false };
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
  const tooltip = byId("tooltip");
  if (drag && (drag.moved || Math.abs(x - drag.x) > 3)) {
    drag.moved = true;
    frame(drag.from - (toTime(x) - toTime(drag.x)), view.to - view.from);
  }
  tooltip.hidden = x < LEFT || Boolean(drag?.moved);
  tooltip.textContent = tooltipLines(x, y).join("\n");
  tooltip.style.left = "0";
  tooltip.style.left = `${x + tooltip.offsetWidth + 20 > canvas.clientWidth ? x - tooltip.offsetWidth - 12 : x + 12}px`;
  tooltip.style.top = `${y + 14}px`;
});
canvas.addEventListener("pointerup", ({ offsetX: x, offsetY: y }) => {
  const mark = violations.find((one) => y < 20 && one.group === view.group && Math.abs(toX(one.time) - x) < 12);
  if (drag && !drag.moved && x >= LEFT) mark ? jump(mark) : choose(toTime(x));
  drag = null;
});
canvas.addEventListener("pointercancel", () => (drag = null));
canvas.addEventListener("pointerleave", () => (byId("tooltip").hidden = true));
canvas.addEventListener(
  "wheel",
  (event) => {
    // A plain turn of the wheel is left to scroll the page.
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 200))), toTime(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / plotWidth());
    else return;
    event.preventDefault();
  },
  { passive: false },
);

const showAll = () => frame(0, Infinity);
canvas.addEventListener("keydown", (event) => {
  /** @param {number} direction */
  const move = (direction) => (event.shiftKey ? pan(direction / 4) : choose(view.moment + (direction * (view.to - view.from)) / 100));
  /** @type {Record<string, () => void>} */
  const keys = {
    ArrowLeft: () => move(-1), ArrowRight: () => move(1), "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2),
    0: showAll, n: () => jumpBy(1), p: () => jumpBy(-1),
  };
  if (event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});

const buttons = { "zoom-in": () => zoom(0.5), "zoom-out": () => zoom(2), whole: showAll, previous: () => jumpBy(-1), next: () => jumpBy(1) };
for (const [id, act] of Object.entries(buttons)) byId(id).addEventListener("click", act);
document.addEventListener("click", ({ target }) => {
  const { mark, time } = /** @type {HTMLElement} */ (target).dataset;
  if (mark === undefined && time === undefined) return;
  mark ? jump(run.marks[Number(mark) - 1]) : choose(Number(time));
  canvas.focus({ preventScroll: true });
  byId("timeline-section").scrollIntoView();
});
everything.addEventListener("change", showOperations);
groupChoice.append(...run.groups.map((name) => new Option(name || "(none)")));
groupChoice.addEventListener("change", () => {
  [view.group, view.mark] = [groupChoice.selectedIndex, null];
  choose(view.moment);
});
byId("group-choice").hidden = run.groups.length < 2;
byId("previous").hidden = byId("next").hidden = violations.length < 1;

function repaint() {
  drawTimeline();
  drawLegend();
}
addEventListener("resize", repaint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

// The page opens on the whole run, at its first violation if it has one, and otherwise in its first fault. A long run would hide the violation.
if (violations.length) jump(violations[0]);
else choose(bands.length ? (bands[0].start + bands[0].end) / 2 : run.start);
if (!violations.length || run.end - run.start < 20 * (view.to - view.from)) showAll();
drawLegend();
