// Describes the chosen moment: each node's state and links, and the operations and log lines around it.
// Whatever comes from the run goes into the page as a text node, never as markup.

/** How many rows are listed on each side of the moment. */
const CONTEXT_ROWS = 150;

/** @param {string} tag @param {string} className @param {(string | Node)[]} content */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

/**
 * Describes the links to a node that are cut or disturbed.
 * @param {number} node @param {string} matrix
 */
function describeLinks(node, matrix) {
  const count = Math.floor(Math.sqrt(matrix.length));
  const row = matrix.slice(node * (count + 1), (node + 1) * (count + 1));
  /** @param {string} digit */
  const senders = (digit) => [...row.slice(0, count)].flatMap((one, other) => (one === digit ? [other] : []));
  const [cut, disturbed] = [senders("2"), senders("1")];
  const parts = [
    cut.length === count - 1 && count > 2 ? "hears no other node" : cut.length ? `cannot hear ${nodeList(cut)}` : "",
    disturbed.length ? `has a disturbed link from ${nodeList(disturbed)}` : "",
    row[count] === "1" ? "has a disturbed link to the clients" : "",
  ];
  return parts.filter(Boolean).join("; ") || "all intact";
}

function showNodes() {
  const network = run.networks.find(([start, end]) => start <= view.moment && view.moment < end);
  const isKnown = isKept(run.fault_reach, view.moment);
  const isRecorded = document.getElementById("the-run") !== null;
  /**
   * Nodes of which the same is true share a row.
   * @type {Map<string, number[]>}
   */
  const alike = new Map();
  run.nodes.forEach((_, node) => {
    const faults = faultsAt(node, view.moment).join(", ") || (isKnown ? "none" : "not kept");
    const links = network ? describeLinks(node, texts[network[2]]) : isKnown ? "all intact" : "not kept";
    const key = JSON.stringify([stateAt(node, view.moment), ...(isRecorded ? [faults, links] : [])]);
    alike.set(key, [...(alike.get(key) ?? []), node]);
  });
  const head = ["Node", "What its probes show", ...(isRecorded ? ["Faults in force", "Its links"] : [])];
  /**
   * A narrow screen shows no head, so each cell but the first repeats its label.
   * @param {string[]} cells
   */
  const row = (cells) => {
    const made = cells.map((cell) => element("td", "", cell));
    made.slice(1).forEach((cell, column) => (cell.dataset.label = head[column + 1]));
    return element("tr", "", ...made);
  };
  byId("nodes").replaceChildren(
    element("thead", "", element("tr", "", ...head.map((cell) => element("th", "", cell)))),
    element("tbody", "", ...[...alike].map(([key, nodes]) => row([nodeList(nodes), ...JSON.parse(key)]))),
  );
}

/**
 * Fills a table with the items around the moment and those that are `pinned`, and scrolls to the moment.
 * @template T @param {string} id @param {T[]} items in order of time @param {(item: T) => number} timeOf
 * @param {T[]} pinned @param {(item: T) => (string | Node)[][]} cells
 */
function showAround(id, items, timeOf, pinned, cells) {
  const passed = items.filter((item) => timeOf(item) <= view.moment).length;
  const shown = items.filter((item, at) => (at >= passed - CONTEXT_ROWS && at < passed + CONTEXT_ROWS) || pinned.includes(item));
  const lines = shown.map((item) => {
    const row = element("tr", pinned.includes(item) ? "proof" : "", element("td", "time", seconds(timeOf(item))));
    row.append(...cells(item).map((cell, column) => element("td", column ? "" : "time", ...cell)));
    return row;
  });
  const now = element("tr", "now", element("td", "time", seconds(view.moment)), element("td", ""), element("td", "", "the chosen moment"));
  lines.splice(shown.filter((item) => timeOf(item) <= view.moment).length, 0, now);
  byId(id).replaceChildren(...(items.length ? lines : []));
  const box = /** @type {HTMLElement} */ (byId(id).parentElement);
  box.hidden = !items.length;
  box.scrollTop = now.offsetTop - box.clientHeight * 0.6;
}

/** @param {?number} reach @param {string} what @param {string} where */
const omissionNote = (reach, what, where) =>
  isKept(reach, view.moment) ? "" : `To stay small, this page lacks the ${what} of this moment, and lists the nearest. All are in ${where}.`;

function showOperations() {
  const pinned = proof();
  /**
   * The last result of each kind of operation. Repeated probes and repeated failures are hidden.
   * @type {Map<string, string>}
   */
  const last = new Map();
  const shown = operations.filter((one) => {
    const [key, result] = [`${one.node} ${one.group} ${one.kind}`, `${one.outcome} ${one.epoch}`];
    const isNew = last.get(key) !== result || (one.kind !== Kind.probe && one.outcome !== Outcome.failed);
    last.set(key, result);
    return one.group === view.group && (isNew || everything.checked || pinned.includes(one));
  });
  showAround("operations", shown, (one) => one.ended, pinned, (one) => [
    [run.nodes[one.node]],
    [
      describe(one),
      ...(pinned.includes(one) ? [element("small", "", "proof")] : []),
      element("span", "quiet", ` (took ${duration(one.ended - one.sent)}; line ${one.line})`),
      ...(one.request ? [element("pre", "", `→ ${one.request}`)] : []),
      ...(one.reply ? [element("pre", "", one.request ? `← ${one.reply}` : one.reply)] : []),
    ],
  ]);
  byId("operations-note").textContent = omissionNote(run.operation_reach, "operations", "the history");
}

function showLogs() {
  showAround("logs", run.logs, ([time]) => time, [], ([, node, text]) => [[texts[node]], [element("pre", "", texts[text])]]);
  byId("logs-note").textContent = run.logs.length ? omissionNote(run.log_reach, "lines", "the run's logs") : "There are none.";
}

const everything = /** @type {HTMLInputElement} */ (byId("everything"));

function showMoment() {
  const group = run.groups.length > 1 ? `, in group ${run.groups[view.group]}` : "";
  const noun = view.mark?.matters ? "violation" : "observation";
  const mark = view.mark?.time === view.moment ? `, when ${noun} ${view.mark.number} (${view.mark.property}) first showed` : "";
  byId("moment").textContent = `At ${seconds(view.moment)}${group}${mark}`;
  showNodes();
  showOperations();
  showLogs();
}
