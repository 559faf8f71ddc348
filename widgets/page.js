// The offline page. It runs the widgets' own panels, and stands in for the Python behind them.
import { fill, h, panel } from "./dom.js";
import { buildGraph } from "./graph.js";
import { buildNode } from "./node.js";
import { buildTable } from "./table.js";

const data = JSON.parse(document.getElementById("data").textContent);

/** Mounts a panel on an object that behaves as a widget's model does. */
function mount(kind, build, traits, send = () => {}) {
  const listeners = {};
  const model = {
    get: (name) => traits[name],
    set(name, value) {
      if (traits[name] === value) return;
      traits[name] = value;
      for (const callback of listeners[`change:${name}`] ?? []) callback();
    },
    on: (event, callback) => (listeners[event] ??= []).push(callback),
    save_changes() {},
    send,
    element: h("div"),
  };
  panel(kind, (...parts) => build(...parts, { live: false })).render({ model, el: model.element });
  return model;
}

const cells = (table, name) => data.tables[table].columns.find((column) => column.name === name).cells;
const [ops, names, outputs] = ["op", "name", "outputs"].map((name) => cells("Nodes", name));
const trail = h("nav");
let current = "";
let matches = [];

const graph = mount("graph", buildGraph, { _picture: {}, _found: {}, selected: null, search: "" }, (message) => {
  if (message.action === "toggle" && data.pictures[message.key]) enter(message.key);
  if (message.action === "step") {
    graph.set("search", message.query);
    const place = matches.indexOf(graph.get("selected"));
    graph.set("selected", matches.at((place < 0 ? Math.min(message.by, 0) : place + message.by) % matches.length) ?? null);
  }
});
const details = mount("node", buildNode, { _facts: data.model, _weights: {}, selected: null });
const tables = Object.fromEntries(
  Object.entries(data.tables).map(([name, _data]) => [name, mount("table", buildTable, { _data, selected: null, empty: "None." })]),
);

function enter(key) {
  const path = [];
  for (let step = (current = key); step !== null; step = data.pictures[step].outer) path.unshift(step);
  const crumb = (step) => h("button.ot-button", { onclick: () => enter(step), disabled: step === key }, data.pictures[step].label);
  fill(trail, path.length > 1 && path.map(crumb));
  graph.set("_picture", { ...data.pictures[key], shown: key });
  highlightMatches();
}

/** The key of the box that holds a node in the current picture. */
function holder(node) {
  let [picture, box] = data.places[node] ?? [null];
  while (picture !== null && picture !== current) [picture, box] = [data.pictures[picture].outer, picture];
  return picture === null ? null : box;
}

function highlightMatches(error = "") {
  const boxes = {};
  for (const key of matches.map(holder)) boxes[key] = (boxes[key] ?? 0) + 1;
  const list = matches.slice(0, 50).map((node) => ({ node, op: ops[node], name: names[node] || outputs[node] }));
  const query = graph.get("search");
  graph.set("_found", { query, error, total: matches.length, boxes, list, holder: holder(graph.get("selected")) });
}

graph.on("change:search", () => {
  const query = graph.get("search").trim();
  const lower = query.toLowerCase();
  matches = [];
  try {
    const pattern = query.startsWith("re:") && new RegExp(query.slice(3), "im");
    const test = (node, text) =>
      pattern ? pattern.test(text) : lower.startsWith("op:") ? ops[node].toLowerCase() === lower.slice(3) : text.toLowerCase().includes(lower);
    if (query) matches = [...ops.keys()].filter((node) => test(node, `${names[node]}\n${ops[node]}\n${outputs[node]}`));
    highlightMatches();
  } catch (error) {
    highlightMatches(error.message);
  }
});

graph.on("change:selected", () => {
  const node = graph.get("selected");
  const facts = node === null ? data.model : (data.nodes[node] ?? { id: node, title: ops[node], name: names[node], where: "" });
  if (data.places[node] && data.places[node][0] !== current) enter(data.places[node][0]);
  else highlightMatches();
  details.set("_facts", { ...facts, doc: data.docs[facts.doc] });
  details.set("selected", node);
  tables.Nodes.set("selected", node);
  if (cells("Problems", "node")[tables.Problems.get("selected")] !== node) {
    const row = node === null ? -1 : cells("Problems", "node").indexOf(node);
    tables.Problems.set("selected", row < 0 ? null : row);
  }
});
for (const source of [details, tables.Nodes]) source.on("change:selected", () => graph.set("selected", source.get("selected")));
const onRow = (table, use) => table.on("change:selected", () => table.get("selected") !== null && use(table.get("selected")));
onRow(tables.Problems, (row) => graph.set("selected", cells("Problems", "node")[row]));
onRow(tables.Ops, (row) => graph.set("search", `op:${cells("Ops", "op")[row]}`));

const { Problems, ...others } = tables;
const pages = Object.entries({ ...(data.tables.Problems.rows ? { Problems } : {}), Node: details, ...others });
const tabs = pages.map(([name], number) => h("button.ot-button", { onclick: () => turnTo(number) }, name));
function turnTo(chosen) {
  pages.forEach(([, { element }], number) => {
    element.hidden = number !== chosen;
    tabs[number].setAttribute("aria-pressed", number === chosen);
  });
}
const side = h("aside", {}, h("div.ot-bar", {}, tabs), pages.map(([, { element }]) => element));
document.body.className = "ot-panel";
document.body.append(h("header.ot-bar", {}, h("b", {}, data.title), trail), h("main", {}, graph.element, side));
turnTo(0);
enter("");
