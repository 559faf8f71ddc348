// The offline page of a diff. A row, or a node in either picture, selects the same node in all three.
import { h } from "./dom.js";
import { mount, mountGraph, pageData } from "./offline.js";
import { buildTable } from "./table.js";

const data = pageData();
const graphs = data.sides.map(mountGraph);
const table = mount("table", buildTable, { _data: data.table, selected: null, empty: "No changes." });
let leading = false;

/** While one panel sets the others, their own listeners keep still. */
function lead(ids, row) {
  if (leading) return;
  leading = true;
  graphs.forEach((graph, side) => {
    graph.set("_beside", null);
    graph.set("selected", ids[side]);
    if (ids[side] === null) graph.set("_beside", data.beside[side][ids[1 - side]] ?? null);
  });
  table.set("selected", row < 0 ? null : row);
  leading = false;
}

table.on("change:selected", () => lead(data.rows[table.get("selected")], table.get("selected")));
graphs.forEach((graph, side) =>
  graph.on("change:selected", () => {
    const node = graph.get("selected");
    const holdsNode = (ids) => node !== null && ids[side] === node;
    lead(data.pairs.find(holdsNode) ?? (side ? [null, node] : [node, null]), data.rows.findIndex(holdsNode));
  }),
);

const half = (graph, side) =>
  h("section", {}, h("div.ot-bar", {}, h("b", {}, ["Before", "After"][side]), data.sides[side].title, graph.trail), graph.element);
document.body.className = "ot-panel";
document.body.append(
  h("header.ot-bar", {}, h("b", {}, data.title), data.notes.join(" ")),
  h("main", {}, graphs.map(half)),
  h("footer", {}, table.element),
);
for (const graph of graphs) graph.start();
