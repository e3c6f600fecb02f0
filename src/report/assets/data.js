// The run's data, and the queries that the other scripts make on it. `chart/` writes the same types.
// Times are in microseconds. A number where text is expected is an index into `texts`.
"use strict";

/**
 * @typedef {{number: number, property: string, matters: boolean, time: number, until: number, group: number,
 *   lines: number[]}} Mark
 * @typedef {{line: number, sent: number, ended: number, node: number, group: number, kind: number, outcome: number,
 *   epoch: string, label: string, request: string, reply: string}} Operation
 * @typedef {{node: number, group: number, start: number, end: number, state: number, epoch: string}} Span
 * @typedef {{node: number, start: number, end: number, text: string}} Band
 * @typedef {{node: number, start: number, end: number, fate: number, key: string, line: number}} Job
 * @typedef {{start: number, end: number, nodes: string[], candidates: boolean[], groups: string[], marks: Mark[],
 *   focus: number[], operation_reach: ?number, log_reach: ?number, fault_reach: ?number, operations: number[][],
 *   jobs: number[][], logs: number[][], spans: number[][], tallies: number[][], tally_width: number, load: number[][],
 *   load_width: number, bands: number[][], networks: number[][], notes: number[][], texts: string[]}} Chart
 */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Chart} */
const run = JSON.parse(byId("data").textContent ?? "");
const { texts } = run;

const Kind = { probe: 0, write: 1, read: 2 };
const Outcome = { ok: 0, failed: 1, unknown: 2, lost: 3, claim: 4 };
const State = { follows: 0, leads: 1, silent: 2, mixed: 3 };
const Fate = { done: 0, aborted: 1, unfinished: 2 };

/**
 * In order of completion.
 * @type {Operation[]}
 */
const operations = run.operations.map(([line, sent, ended, node, group, kind, outcome, ...indexes]) => {
  const [epoch, label, request, reply] = indexes.map((index) => texts[index]);
  return { line, sent, ended, node, group, kind, outcome, epoch, label, request, reply };
});
/** @type {Span[]} */
const spans = run.spans.map(([node, group, start, end, state, epoch]) => ({ node, group, start, end, state, epoch: texts[epoch] }));
/** @type {Band[]} */
const bands = run.bands.map(([node, start, end, text]) => ({ node, start, end, text: texts[text] }));
bands.sort((a, b) => a.start - b.start);
/** @type {Job[]} */
const jobs = run.jobs.map(([node, start, end, fate, key, line]) => ({ node, start, end, fate, key: texts[key], line }));
const hasWrites = run.tallies.length > 0 || operations.some((operation) => operation.kind === Kind.write);

/** What the reader has chosen. */
const view = { from: run.start, to: run.end, moment: run.start, group: 0, mark: /** @type {?Mark} */ (null) };

/** @param {number} time */
const seconds = (time) => `${(time / 1e6).toFixed(3)} s`;

/** @param {number} time */
const duration = (time) => (time >= 1e6 ? `${(time / 1e6).toFixed(2)} s` : `${(time / 1e3).toFixed(time < 1e4 ? 1 : 0)} ms`);

/** The operations that prove the chosen violation. */
const proof = () => operations.filter((operation) => view.mark?.lines.includes(operation.line));

/** @param {number} node @param {number} time */
const faultsAt = (node, time) =>
  bands.filter((band) => band.node === node && band.start <= time && time < band.end).map((band) => band.text);

/**
 * What a node last said of itself in the chosen group.
 * @param {number} node @param {number} time
 */
function stateAt(node, time) {
  if (!run.candidates[node]) return "a support node, never asked";
  const span = spans.filter((one) => one.node === node && one.group === view.group && one.start <= time && time <= one.end).pop();
  if (!span) return "not asked";
  const leads = span.epoch ? `says it leads, in epoch ${span.epoch}` : "says it leads";
  const job = jobs.find((one) => one.node === node && one.start <= time && time <= one.end);
  const work = job ? `; in the middle of ${job.key ? `job ${job.key}` : "a job"}` : "";
  return ["says it does not lead", leads, "no answer to a probe", "changes too often to show"][span.state] + work;
}

/** @param {Operation} operation */
function describe({ kind, outcome, epoch, label }) {
  const inEpoch = epoch ? `, epoch ${epoch}` : "";
  if (kind === Kind.probe) {
    return `probe: ${outcome === Outcome.claim ? "leads" : outcome === Outcome.ok ? "does not lead" : "no answer"}${inEpoch}`;
  }
  const ending = [kind === Kind.write ? "acknowledged" : "answered", "failed", "unknown", "acknowledged, then LOST"][outcome];
  return `${label}: ${ending}${inEpoch}`;
}

/**
 * Whether the page has all of something at a time, given how far it reaches.
 * @param {?number} reach @param {number} time
 */
const isKept = (reach, time) => reach === null || run.focus.some((moment) => Math.abs(moment - time) < reach);

/**
 * Names as a short list, in which a run of neighbours is a range.
 * @param {number[]} nodes
 */
function nodeList(nodes) {
  const parts = [];
  for (let first = 0, last = 0; first < nodes.length; first = ++last) {
    while (nodes[last + 1] === nodes[last] + 1) last++;
    const names = nodes.slice(first, last + 1).map((node) => run.nodes[node]);
    parts.push(names.length > 3 ? `${names[0]} to ${names[names.length - 1]}` : names.join(", "));
  }
  return parts.join(", ");
}
