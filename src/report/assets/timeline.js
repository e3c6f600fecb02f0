// Draws the timeline: a lane for each node, and under them the rate and the latency of writes.

/** @typedef {CanvasRenderingContext2D} Pen */

const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
const EPOCH_COLOURS = ["#7cc4ee", "#f0b840", "#5cc9a7", "#e3a3c7", "#f0e442", "#f29160", "#b9b2f0"];
const isCrowded = run.nodes.length > 12;
const [TOP, LANE, GRAPH, RIGHT] = [44, isCrowded ? Math.max(6, Math.min(20, 16000 / run.nodes.length)) : 52, 62, 12];
const LEFT = Math.max(hasWrites ? 112 : 50, Math.min(160, 24 + 8 * run.nodes.reduce((most, name) => Math.max(most, name.length), 0)));
const lanesEnd = TOP + LANE * run.nodes.length;
const chartHeight = lanesEnd + (hasWrites ? 2 * GRAPH : 0) + 4;

/**
 * Successive reigns get successive colours. Without epochs, each node has its own.
 * @type {Map<string, string>}
 */
const reignColours = new Map();
/** @param {Span} span */
const reignOf = (span) => span.epoch || `node ${span.node}`;
for (const span of spans.filter((one) => one.state === State.leads).sort((a, b) => a.start - b.start)) {
  if (!reignColours.has(reignOf(span))) reignColours.set(reignOf(span), EPOCH_COLOURS[reignColours.size % EPOCH_COLOURS.length]);
}

/** @type {Record<string, string>} */
let palette = {};

const plotWidth = () => Math.max(1, canvas.clientWidth - LEFT - RIGHT);
/** @param {number} time */
const toX = (time) => LEFT + ((time - view.from) / (view.to - view.from)) * plotWidth();
/** @param {number} x */
const toTime = (x) => view.from + ((x - LEFT) / plotWidth()) * (view.to - view.from);
/**
 * The part of an interval that is in view, as its left end and its width.
 * @param {number} start @param {number} end
 */
function extent(start, end) {
  const left = toX(Math.max(start, view.from));
  return [left, Math.max(1.5, toX(Math.min(end, view.to)) - left)];
}
/**
 * The middles of a lane's rows: what the node says, and its writes.
 * @param {number} node
 */
const rows = (node) => (isCrowded ? [0.36, 0.8] : [0.5, 0.85]).map((part) => TOP + LANE * (node + part));

/** @param {HTMLCanvasElement} surface @param {number} width @param {number} height */
function penFor(surface, width, height) {
  const scale = Math.min(devicePixelRatio, 30000 / height);
  [surface.width, surface.height] = [width * scale, height * scale];
  const pen = /** @type {Pen} */ (surface.getContext("2d"));
  pen.scale(scale, scale);
  [pen.font, pen.textBaseline] = ["12px system-ui, sans-serif", "middle"];
  return pen;
}

/** @param {Pen} pen @param {string} colour @param {number} width @param {number[]} dashes @param {number[]} points */
function stroke(pen, colour, width, dashes, ...points) {
  [pen.strokeStyle, pen.lineWidth] = [colour, width];
  pen.setLineDash(dashes);
  pen.beginPath();
  for (let at = 0; at < points.length; at += 2) pen.lineTo(points[at], points[at + 1]);
  pen.stroke();
  pen.setLineDash([]);
}

/**
 * Writes the first of `choices` that fits.
 * @param {Pen} pen @param {string} colour @param {number} x @param {number} y @param {number} room @param {string[]} choices
 */
function label(pen, colour, x, y, room, ...choices) {
  const text = room > 8 && choices.find((choice) => pen.measureText(choice).width <= room);
  pen.fillStyle = colour;
  if (text) pen.fillText(text, x, y);
}

/** @param {Pen} pen @param {Span} span @param {number} x @param {number} width @param {number} y */
function drawState(pen, span, x, width, y) {
  const height = isCrowded ? LANE * 0.6 : 18;
  if (span.state === State.follows) return stroke(pen, palette.quiet, 2, [], x, y, x + width, y);
  if (span.state === State.silent) return stroke(pen, palette.quiet, 2, [2, 5], x, y, x + width, y);
  if (span.state === State.mixed) return stroke(pen, palette.quiet, height / 2, [1, 1], x, y, x + width, y);
  pen.fillStyle = reignColours.get(reignOf(span)) ?? EPOCH_COLOURS[0];
  pen.fillRect(x, y - height / 2, width, height);
  [pen.strokeStyle, pen.lineWidth] = [palette.ink, 0.75];
  pen.strokeRect(x, y - height / 2, width, height);
  label(pen, "#111", x + 4, y + 1, width - 6, ...(span.epoch ? [`leads, epoch ${span.epoch}`, `epoch ${span.epoch}`, span.epoch] : ["leads"]));
}

/** @param {Pen} pen @param {number} outcome @param {number} x @param {number} y */
function drawWrite(pen, outcome, x, y) {
  const size = isCrowded ? 2.5 : 4.5;
  if (outcome === Outcome.ok) stroke(pen, palette.write, 1.5, [], x, y - size, x, y + size);
  if (outcome === Outcome.failed) stroke(pen, palette.quiet, 1, [], x, y - 0.75, x, y + 0.75);
  if (outcome === Outcome.unknown) stroke(pen, palette.unknown, 1, [], x - size * 0.7, y, x, y - size * 0.7, x + size * 0.7, y, x, y + size * 0.7, x - size * 0.7, y);
  if (outcome === Outcome.lost) {
    for (const side of [-size, size]) stroke(pen, palette.violated, 1.5, [], x - side, y - size, x + side, y + size);
  }
}

/** @param {Pen} pen @param {number} fate @param {string} colour @param {number} x @param {number} width @param {number} y */
function drawJob(pen, fate, colour, x, width, y) {
  const [height, length] = [isCrowded ? 3 : 7, Math.max(1, width - 1)];
  if (fate === Fate.unfinished) return stroke(pen, palette.unknown, height / 2, [2, 2], x, y, x + length, y);
  [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [colour, palette.quiet, 1];
  if (fate === Fate.done) pen.fillRect(x, y - height / 2, length, height);
  else pen.strokeRect(x, y - height / 2, length, height);
}

/** @param {Pen} pen @param {number} x @param {number} y @param {number} width @param {number} height */
function drawBand(pen, x, y, width, height) {
  pen.fillStyle = palette.band;
  pen.fillRect(x, y, width, height);
  stroke(pen, palette.fault, 1, [], x, y + height, x, y + 0.5, x + width, y + 0.5, x + width, y + height);
}

/** @param {Pen} pen @param {number} x @param {number} y @param {number} radius */
function drawRing(pen, x, y, radius) {
  [pen.strokeStyle, pen.lineWidth] = [palette.violated, 2.5];
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.stroke();
}

/** @param {Pen} pen */
function drawAxis(pen) {
  const rough = ((view.to - view.from) / plotWidth()) * Math.min(90, Math.max(45, plotWidth() / 6));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
  const digits = Math.max(0, 6 - Math.floor(Math.log10(step)));
  for (let time = Math.ceil(view.from / step) * step; time <= view.to; time += step) {
    stroke(pen, palette.rule, 0.5, [], toX(time), TOP - 18, toX(time), chartHeight);
    label(pen, palette.quiet, toX(time) + 3, TOP - 12, 120, `${(time / 1e6).toFixed(digits)} s`);
  }
  for (const [time] of run.notes) stroke(pen, palette.fault, 1.5, [], toX(time) - 4, TOP - 6, toX(time), TOP, toX(time) + 4, TOP - 6);
}

/** @param {Pen} pen */
function drawLanes(pen) {
  /** @param {{start: number, end: number}} interval */
  const shows = ({ start, end }) => end >= view.from && start <= view.to;
  /**
   * Where the last label of a fault in each lane ends.
   * @type {number[]}
   */
  const taken = [];
  for (const band of bands.filter(shows)) {
    const [x, width] = extent(band.start, band.end);
    const top = TOP + LANE * band.node;
    drawBand(pen, x, top + 1, width, LANE - 2);
    const left = Math.max(x + 4, taken[band.node] ?? 0);
    if (!isCrowded && left < x + width + 4) {
      label(pen, palette.fault, left, top + 9, x + width + 50 - left, band.text, band.text.split(/[ :]/)[0]);
      taken[band.node] = left + Math.min(pen.measureText(band.text).width + 10, x + width + 50 - left);
    }
  }
  for (const span of spans.filter((one) => one.group === view.group && shows(one))) {
    const [x, width] = extent(span.start, span.end);
    drawState(pen, span, x, width, rows(span.node)[0]);
  }
  for (const job of jobs.filter(shows)) {
    const [x, width] = extent(job.start, job.end);
    drawJob(pen, job.fate, view.mark?.lines.includes(job.line) ? palette.violated : palette.write, x, width, rows(job.node)[1]);
  }
  const writes = operations.filter((one) => one.kind === Kind.write && one.group === view.group && shows({ start: one.ended, end: one.ended }));
  // The most serious outcome goes on top. Marks that would fall on one pixel are drawn once.
  for (const outcome of [Outcome.failed, Outcome.ok, Outcome.unknown, Outcome.lost]) {
    const places = new Set(writes.filter((one) => one.outcome === outcome).map((one) => one.node * 1e5 + Math.round(toX(one.ended))));
    for (const [node, group, bin, bits] of run.tallies) {
      const time = run.start + (bin + 0.5) * run.tally_width;
      if (group === view.group && bits & (1 << outcome) && shows({ start: time, end: time })) places.add(node * 1e5 + Math.round(toX(time)));
    }
    for (const place of places) drawWrite(pen, outcome, place % 1e5, rows(Math.floor(place / 1e5))[1]);
  }
}

/** The bins of the graphs that are in view, each with its start. */
const binsInView = () =>
  run.load
    .map(([count, median, longest], bin) => ({ start: run.start + bin * run.load_width, rate: (count * 1e6) / run.load_width, median, longest }))
    .filter(({ start }) => start + run.load_width >= view.from && start <= view.to);

/**
 * Returns the labels of the two graphs' scales.
 * @param {Pen} pen
 */
function drawGraphs(pen) {
  pen.beginPath();
  for (const band of bands.filter((one) => one.end >= view.from && one.start <= view.to)) {
    const [x, width] = extent(band.start, band.end);
    pen.rect(x, lanesEnd, width, 2 * GRAPH);
  }
  pen.fillStyle = palette.band;
  pen.fill();
  const bins = binsInView();
  const [fastest, slowest] = [Math.max(1, ...bins.map((bin) => bin.rate)), Math.max(1000, ...bins.map((bin) => bin.longest))];
  const room = GRAPH - 10;
  /**
   * A logarithmic scale from 0.1 ms.
   * @param {number} latency
   */
  const rise = (latency) => (room * Math.log(Math.max(1, latency / 100))) / Math.log(slowest / 100);
  for (const bin of bins.filter((one) => one.rate > 0)) {
    const [x, width] = extent(bin.start, bin.start + run.load_width);
    const floor = lanesEnd + 2 * GRAPH;
    pen.fillStyle = palette.write;
    pen.fillRect(x, lanesEnd + GRAPH, Math.max(1, width - 1), (-room * bin.rate) / fastest);
    stroke(pen, palette.quiet, 1, [], x + width / 2, floor - rise(bin.median), x + width / 2, floor - rise(bin.longest));
    stroke(pen, palette.ink, 2, [], x, floor - rise(bin.median), x + width, floor - rise(bin.median));
  }
  return [[run.groups.length > 1 ? "All groups' writes" : "Writes taken", `0 to ${fastest.toFixed(0)} a second`], ["Write latency", `up to ${duration(slowest)}`]];
}

/** @param {Pen} pen */
function drawMarks(pen) {
  stroke(pen, palette.ink, 1, [4, 3], toX(view.moment), TOP - 4, toX(view.moment), chartHeight);
  for (const mark of run.marks.filter((one) => one === view.mark || (one.matters && one.group === view.group))) {
    const x = toX(mark.time);
    stroke(pen, palette.violated, mark === view.mark ? 2 : 1, [], x, 18, x, chartHeight);
    stroke(pen, palette.violated, 3, [], x, 20, toX(Math.min(mark.until, view.to)), 20);
  }
  /**
   * Where the last label in each lane ends.
   * @type {number[]}
   */
  const taken = [];
  for (const operation of proof()) {
    const [x, y] = [toX(operation.ended), rows(operation.node)[operation.kind === Kind.probe ? 0 : 1]];
    drawRing(pen, x, y, isCrowded ? 7 : 10);
    // Where the order of operations is the point, each shows what it was, and from when it was in flight.
    if (view.mark?.property !== "linearizable") continue;
    stroke(pen, palette.violated, 3, [], toX(operation.sent), y, x, y);
    const [width, top] = [pen.measureText(operation.label).width, y - (isCrowded ? 14 : 19)];
    const left = Math.max(LEFT, Math.min(x - width / 2, LEFT + plotWidth() - width), taken[operation.node] ?? 0);
    taken[operation.node] = left + width + 10;
    pen.fillStyle = palette.paper;
    pen.fillRect(left - 3, top - 7, width + 6, 14);
    label(pen, palette.violated, left, top, Infinity, operation.label);
  }
  // The chosen one comes last, so that no neighbour hides its name.
  for (const mark of [...run.marks.filter((one) => one !== view.mark && one.matters && one.group === view.group), view.mark]) {
    if (!mark || mark.time < view.from || mark.time > view.to) continue;
    const name = mark.matters ? `violates ${mark.property}` : "seen, but no violation";
    const text = mark === view.mark ? `${mark.number}: ${name}` : `${mark.number}`;
    const width = pen.measureText(text).width + 12;
    const x = Math.max(LEFT, Math.min(toX(mark.time) - 9, LEFT + plotWidth() - width));
    // A gap keeps the numbers of two flags from reading as one.
    pen.fillStyle = palette.paper;
    pen.fillRect(x - 2, 1, width + 4, 18);
    pen.fillStyle = palette.violated;
    pen.fillRect(x, 1, width, 18);
    label(pen, palette.paper, x + 6, 11, width, text);
  }
}

function drawTimeline() {
  const style = getComputedStyle(canvas);
  const names = ["paper", "ink", "quiet", "rule", "violated", "fault", "band", "write", "unknown"];
  palette = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
  canvas.style.height = `${chartHeight}px`;
  const pen = penFor(canvas, canvas.clientWidth, chartHeight);
  pen.save();
  pen.beginPath();
  pen.rect(LEFT, 0, plotWidth() + RIGHT, chartHeight);
  pen.clip();
  drawAxis(pen);
  drawLanes(pen);
  const scales = hasWrites ? drawGraphs(pen) : [];
  drawMarks(pen);
  pen.restore();

  scales.forEach(([name, scale], row) => {
    const top = lanesEnd + row * GRAPH;
    label(pen, palette.ink, 0, top + 22, LEFT + 8, name);
    label(pen, palette.quiet, 0, top + 38, LEFT + 8, scale, scale.replace(" a second", "/s"));
    stroke(pen, palette.rule, 1, [], 0, top + GRAPH, canvas.clientWidth, top + GRAPH);
  });
  const involved = proof().map((operation) => operation.node);
  run.nodes.forEach((name, node) => {
    const top = TOP + LANE * node;
    pen.font = `${involved.includes(node) ? "bold " : ""}${Math.min(13, LANE)}px system-ui, sans-serif`;
    label(pen, involved.includes(node) ? palette.violated : palette.ink, 0, top + LANE / 2, LEFT - 6, name, `${name.slice(0, 14)}…`, `${name.slice(0, 4)}…`);
    stroke(pen, palette.rule, 1, [], 0, top + LANE, canvas.clientWidth, top + LANE);
  });
}

/** Each entry is drawn by the code that draws the real thing, and left out if the run has none of it. */
function drawLegend() {
  /** @param {number} state @returns {[boolean, (pen: Pen) => void]} */
  const ofState = (state) => [
    spans.some((span) => span.state === state),
    (pen) => drawState(pen, { node: -1, group: 0, start: 0, end: 0, state, epoch: "" }, 1, 24, 8),
  ];
  /** @param {number} outcome @returns {[boolean, (pen: Pen) => void]} */
  const ofWrite = (outcome) => [
    operations.some((one) => one.kind === Kind.write && one.outcome === outcome) || run.tallies.some((tally) => tally[3] & (1 << outcome)),
    (pen) => [6, 13, 20].forEach((x) => drawWrite(pen, outcome, x, 8)),
  ];
  /** @param {number} fate @returns {[boolean, (pen: Pen) => void]} */
  const ofJob = (fate) => [jobs.some((job) => job.fate === fate), (pen) => drawJob(pen, fate, palette.write, 1, 24, 8)];
  /** @type {[string, boolean, (pen: Pen) => void][]} */
  const entries = [
    ["says it leads", ...ofState(State.leads)],
    ["says it does not lead", ...ofState(State.follows)],
    ["no answer", ...ofState(State.silent)],
    ["changes too often to show", ...ofState(State.mixed)],
    ["fault", bands.length > 0, (pen) => drawBand(pen, 1, 1, 24, 14)],
    ["a round or a note; point at it for its text", run.notes.length > 0, (pen) => stroke(pen, palette.fault, 1.5, [], 9, 5, 13, 11, 17, 5)],
    ["job done", ...ofJob(Fate.done)],
    ["job aborted", ...ofJob(Fate.aborted)],
    ["job with no end", ...ofJob(Fate.unfinished)],
    ["job in the proof", jobs.some((job) => view.mark?.lines.includes(job.line)), (pen) => drawJob(pen, Fate.done, palette.violated, 1, 24, 8)],
    ["write acknowledged", ...ofWrite(Outcome.ok)],
    ["write failed", ...ofWrite(Outcome.failed)],
    ["write's outcome unknown", ...ofWrite(Outcome.unknown)],
    ["acknowledged, then lost", ...ofWrite(Outcome.lost)],
    ["proof", proof().length > 0, (pen) => drawRing(pen, 13, 8, 6)],
    ["median and longest latency, on a log scale", hasWrites, (pen) => stroke(pen, palette.ink, 1.5, [], 7, 13, 19, 13, 13, 13, 13, 2)],
    ["the chosen moment", true, (pen) => stroke(pen, palette.ink, 1, [4, 3], 13, 0, 13, 16)],
  ];
  const items = entries.filter(([, occurs]) => occurs).map(([text, , draw]) => {
    const [item, sample] = [document.createElement("li"), document.createElement("canvas")];
    draw(penFor(sample, 26, 16));
    item.append(sample, text);
    return item;
  });
  byId("legend").replaceChildren(...items);
}
