// Describes the chosen moment: each node's state and links, and the operations and log lines around it.
// Whatever comes from the run goes into the page as a text node, never as markup.

/** How many rows are listed on each side of the moment. */
const AROUND = 150;

/** @param {string} tag @param {string} className @param {(string | Node)[]} content */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

/**
 * Whom a node cannot hear, or hears badly, in words.
 * @param {number} node @param {string} matrix
 */
function hearing(node, matrix) {
  const count = Math.floor(Math.sqrt(matrix.length));
  const row = matrix.slice(node * (count + 1), (node + 1) * (count + 1));
  /** @param {string} digit */
  const those = (digit) => [...row.slice(0, count)].flatMap((one, other) => (one === digit ? [other] : []));
  const [unheard, faint] = [those("2"), those("1")];
  const parts = [
    unheard.length === count - 1 && count > 2 ? "hears no other node" : unheard.length ? `cannot hear ${named(unheard)}` : "",
    faint.length ? `has a disturbed link from ${named(faint)}` : "",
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
    const faults = ailmentsAt(node, view.moment).join(", ") || (isKnown ? "none" : "not kept");
    const links = network ? hearing(node, texts[network[2]]) : isKnown ? "all intact" : "not kept";
    const key = JSON.stringify([stateAt(node, view.moment), ...(isRecorded ? [faults, links] : [])]);
    alike.set(key, [...(alike.get(key) ?? []), node]);
  });
  const head = ["Node", "What its probes show", ...(isRecorded ? ["Faults in force", "Its links"] : [])];
  const body = [...alike].map(([key, nodes]) => element("tr", "", ...[named(nodes), ...JSON.parse(key)].map((cell) => element("td", "", cell))));
  byId("nodes").replaceChildren(element("tr", "", ...head.map((cell) => element("th", "", cell))), ...body);
}

/**
 * Fills a table with the items around the moment and those that are `pinned`, and scrolls to the moment.
 * @template T @param {string} id @param {T[]} items in order of time @param {(item: T) => number} timeOf
 * @param {T[]} pinned @param {(item: T) => (string | Node)[][]} cells
 */
function showAround(id, items, timeOf, pinned, cells) {
  const passed = items.filter((item) => timeOf(item) <= view.moment).length;
  const shown = items.filter((item, at) => (at >= passed - AROUND && at < passed + AROUND) || pinned.includes(item));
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
const lackOf = (reach, what, where) =>
  isKept(reach, view.moment) ? "" : `To stay small, this page lacks the ${what} of this moment, and lists the nearest. All are in ${where}.`;

function showOperations() {
  const pinned = proof();
  /**
   * A probe that says what the last did, or a write refused again, is no news.
   * @type {Map<string, string>}
   */
  const last = new Map();
  const news = operations.filter((one) => {
    const [key, gist] = [`${one.node} ${one.group} ${one.kind}`, `${one.outcome} ${one.epoch}`];
    const isNews = last.get(key) !== gist || (one.kind !== Kind.probe && one.outcome !== Outcome.failed);
    last.set(key, gist);
    return one.group === view.group && (isNews || everything.checked || pinned.includes(one));
  });
  showAround("operations", news, (one) => one.ended, pinned, (one) => [
    [run.nodes[one.node]],
    [
      inWords(one),
      ...(pinned.includes(one) ? [element("small", "", "proof")] : []),
      element("span", "quiet", ` (took ${lasting(one.ended - one.sent)}; line ${one.line})`),
      ...(one.request ? [element("pre", "", `→ ${one.request}`)] : []),
      ...(one.reply ? [element("pre", "", one.request ? `← ${one.reply}` : one.reply)] : []),
    ],
  ]);
  byId("operations-note").textContent = lackOf(run.operation_reach, "operations", "the history");
}

function showLogs() {
  showAround("logs", run.logs, ([time]) => time, [], ([, node, text]) => [[texts[node]], [element("pre", "", texts[text])]]);
  byId("logs-note").textContent = run.logs.length ? lackOf(run.log_reach, "lines", "the run's logs") : "There are none.";
}

const everything = /** @type {HTMLInputElement} */ (byId("everything"));

function showMoment() {
  const group = run.groups.length > 1 ? `, in group ${run.groups[view.group]}` : "";
  const mark = view.mark?.time === view.moment ? `, when violation ${view.mark.number} (${view.mark.property}) first showed` : "";
  byId("moment").textContent = `At ${seconds(view.moment)}${group}${mark}`;
  showNodes();
  showOperations();
  showLogs();
}
