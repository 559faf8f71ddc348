// The offline page of a model: its picture beside the tables and the node panel.
import { h } from "./dom.js";
import { buildNode } from "./node.js";
import { mount, mountGraph, pageData } from "./offline.js";
import { buildTable } from "./table.js";

const data = pageData();
const cells = (table, name) => data.tables[table].columns.find((column) => column.name === name).cells;
const { nodes } = data.graph;
const column = (name, cell) => ({ name, numeric: name === "id", cells: nodes.map(cell) });
const columns = [column("id", (_, id) => id), column("op", (n) => n[1]), column("name", (n) => n[0]), column("outputs", (n) => n[2].join(", "))];
const { Weights, ...before } = data.tables;
data.tables = { ...before, Nodes: { columns, rows: nodes.length }, Weights };
const graph = mountGraph(data.graph);
const details = mount("node", buildNode, { _facts: data.model, _weights: {}, selected: null });
const tables = Object.fromEntries(
  Object.entries(data.tables).map(([name, _data]) => [name, mount("table", buildTable, { _data, selected: null, empty: "None." })]),
);

graph.on("change:selected", () => {
  const node = graph.get("selected");
  const facts = node === null ? data.model : { id: node, title: nodes[node][1], name: nodes[node][0], where: "", ...data.nodes[node] };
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
const verdict = h("div.ot-verdict", {}, data.caption.map(([text, tone]) => h("div", { style: `--tone:${tone}` }, text)));
document.body.className = "ot-panel";
document.body.append(h("header.ot-bar", {}, h("b", {}, data.title), graph.trail), verdict, h("main", {}, graph.element, side));
turnTo(0);
graph.start();
graph.set("selected", data.selected);
