// Names and errors are users' text, so they enter the page only as text nodes.

const REFRESH_MS = 2000;
const ANSWER_MS = 10000;
const SINK_COLOURS = 6;
const STATES_WORST_FIRST = ["failed", "retrying", "starting", "degraded", "running", "ended"];
const PLOT = { left: 62, right: 494, top: 12, bottom: 148 };
/** Lengths of an axis in seconds, whose halves are round too. */
const ROUND_SECONDS = [2, 4, 10, 20, 60, 120, 240, 600, 1200, 3600, 7200, 21600, 43200, 172800];

/** @typedef {{time: number, rate: number, lag_seconds: ?number}} Point */
/** @typedef {{name: string, state: string, tables: number, committed: number, history: Point[]} & Lag} Sink */
/** @typedef {{lag_records: ?number, lag_seconds: ?number}} Lag */
/** @typedef {{bytes: number, headroom_bytes: ?number}} RetainedLog */
/** @typedef {{bytes: number, limit_bytes: number}} Journal */
/** @typedef {Record<string, string | number>} Attributes */

/** @type {(node: Element, attributes: Attributes, children: (Node | string)[]) => Element} */
function filled(node, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, String(value)));
  node.append(...children);
  return node;
}

/** @type {(tag: string, attributes: Attributes, ...children: (Node | string)[]) => Element} */
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

/** @type {typeof html} */
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Leaves what has not changed alone, so that an error can be selected and copied.
 * @type {(id: string, children: Node[]) => void} */
function show(id, children) {
  const parent = document.getElementById(id);
  const isSame = (child, index) => child.isEqualNode(parent.childNodes[index]);
  if (children.length === parent.childNodes.length) {
    children.forEach((child, index) => isSame(child, index) || parent.childNodes[index].replaceWith(child));
  } else {
    parent.replaceChildren(...children);
  }
}

/** @type {(value: ?number) => string} */
const count = (value) => value?.toLocaleString("en") ?? "–";

/** @type {(value: number) => string} */
const short = (value) => value.toLocaleString("en", { notation: "compact" });

/** @type {(value: number, noun: string) => string} */
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(seconds: ?number) => string} */
function duration(seconds) {
  if (seconds === null) return "–";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
}

/** @type {(bytes: number) => string} */
function size(bytes) {
  const [scale, unit] = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]].find(([scale]) => bytes >= scale) ?? [1, "B"];
  return `${Number((bytes / scale).toFixed(1))} ${unit}`;
}

/** @type {(time: string) => string} */
const clock = (time) => new Date(time).toLocaleString();

/** @type {(index: number) => string} */
const colour = (index) => `sink-${index % SINK_COLOURS}`;

/** @type {(sink: Sink) => number} */
const rateOf = (sink) => sink.history.at(-1)?.rate ?? 0;

/** @type {(value: string, label: string, kind?: string) => Element} */
const figure = (value, label, kind = "muted") => html("div", {}, html("b", {}, value), html("div", { class: kind }, label));

/** @type {(retained: ?RetainedLog, journal: ?Journal) => Element[]} */
function backlog(retained, journal) {
  const limit = retained?.headroom_bytes == null ? "no limit" : `${size(retained.headroom_bytes)} of headroom`;
  return [
    ...(retained ? [figure(size(retained.bytes), `of log retained, ${limit}`)] : []),
    ...(journal ? [figure(size(journal.bytes), `in the journal, of ${size(journal.limit_bytes)}`)] : []),
  ];
}

/** @type {(source: {type: string, readers: number, retained_log: ?RetainedLog}, journal: ?Journal, sinks: Sink[]) => void} */
function drawFlow(source, journal, sinks) {
  const tables = counted(sinks[0]?.tables ?? 0, "table");
  show("source", [figure(source.type, `${tables}, ${counted(source.readers, "reader")}`), ...backlog(source.retained_log, journal)]);
  const fastest = Math.max(1, ...sinks.map(rateOf));
  show("streams", sinks.map((sink, index) => {
    const end = (100 * (index + 0.5)) / sinks.length;
    return svg("path", {
      class: `${colour(index)} ${["running", "degraded"].includes(sink.state) ? "" : "broken"}`,
      d: `M0 50C50 50 50 ${end} 100 ${end}`,
      "stroke-width": 2 + (6 * rateOf(sink)) / fastest,
    });
  }));
  show("sinks", sinks.map((sink, index) => html("div", { class: `card ${colour(index)}` },
    figure(sink.name, sink.state, sink.state),
    figure(count(rateOf(sink)), "changes/s"),
    figure(duration(sink.lag_seconds), "lag"),
    figure(count(sink.committed), "committed"),
  )));
}

/** @type {(most: number) => number} */
function roundCount(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 2)));
  return power * [2, 4, 6, 10].find((step) => step * power >= most);
}

/** @type {(most: number) => number} */
const roundSeconds = (most) => ROUND_SECONDS.find((step) => step >= most) ?? 86400 * roundCount(most / 86400);

/** @type {(id: string, now: number, sinks: Sink[], key: keyof Point, round: typeof roundCount, label: typeof short) => void} */
function drawChart(id, now, sinks, key, round, label) {
  const points = sinks.flatMap((sink) => sink.history);
  const span = roundSeconds(Math.max(60, ...points.map((point) => now - point.time)));
  const top = round(Math.max(0, ...points.map((point) => point[key])));
  const x = (age) => PLOT.right - (age / span) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - (value / top) * (PLOT.bottom - PLOT.top);
  const axes = [0, 0.5, 1].flatMap((part, index) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(part * top), y2: y(part * top) }),
    svg("text", { x: PLOT.left - 8, y: y(part * top) + 4, "text-anchor": "end" }, label(part * top)),
    svg("text", { x: x(part * span), y: PLOT.bottom + 18, "text-anchor": ["end", "middle", "start"][index] },
      part ? `${duration(part * span)} ago` : "now"),
  ]);
  const lines = sinks.map(({ name, history }, index) => {
    // A figure that is not known leaves a gap.
    const steps = history.map((point, at) => point[key] === null ? "" :
      `${at && history[at - 1][key] !== null ? "L" : "M"}${x(now - point.time)} ${y(point[key])}h0`);
    return svg("path", { class: colour(index), d: steps.join("") }, svg("title", {}, name));
  });
  show(id, [...axes, ...lines]);
}

/** @type {(table: Record<string, any>) => Element[]} */
function rowsOf(table) {
  const counts = [table.committed, table.waiting, table.set_aside, table.lag_records].map(count);
  const figures = [...counts, duration(table.lag_seconds), duration(table.headroom_seconds)];
  const estimate = table.fraction_loaded === null ? "" : `, ${Math.floor(100 * table.fraction_loaded)}%`;
  const phase = table.phase ? [html("span", { class: "muted" }, ` · ${table.phase}${estimate}`)] : [];
  const row = html("tr", {},
    html("td", { title: table.target }, table.table),
    html("td", {}, table.sink),
    html("td", { class: table.state }, table.state, ...phase),
    ...figures.map((text) => html("td", {}, text)),
  );
  const error = table.last_error;
  if (!error) return [row];
  const text = `${clock(error.time)}${error.recovered ? ", since recovered" : ""}: ${error.message}`;
  const hint = error.hint && !error.recovered ? [html("div", { class: "muted" }, `hint: ${error.hint}`)] : [];
  return [row, html("tr", {}, html("td", { colspan: row.children.length, class: error.recovered ? "muted" : table.state }, text, ...hint))];
}

/** @type {(data: Record<string, any>) => void} */
function draw({ job, version, now, source, journal, sinks, tables, messages }) {
  document.title = `${job} · Anabranch`;
  document.getElementById("job").textContent = job;
  document.getElementById("version").textContent = `Anabranch ${version}`;
  drawFlow(source, journal, sinks);
  drawChart("rates", now, sinks, "rate", roundCount, short);
  drawChart("lags", now, sinks, "lag_seconds", roundSeconds, duration);
  const rank = (table) => STATES_WORST_FIRST.indexOf(table.state);
  show("tables", tables.sort((a, b) => rank(a) - rank(b) || a.table.localeCompare(b.table)).flatMap(rowsOf));
  const items = messages.map(({ time, level, message }) =>
    html("li", {}, html("span", { class: "muted" }, clock(time)), html("span", { class: level.toLowerCase() }, message)));
  show("messages", items.length ? items : [html("li", { class: "muted" }, "None in this run.")]);
}

/** @type {() => Promise<void>} */
async function refresh() {
  const asked = fetch("page/data.json", { signal: AbortSignal.timeout(ANSWER_MS) });
  const data = await asked.then((answer) => answer.json()).catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.getElementById("silence").hidden = data !== null;
  if (data) draw(data);
}

refresh();
