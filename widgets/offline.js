// What offline pages share. They run the widgets' own panels, and this stands in for the Python behind them.
import { fill, h, panel } from "./dom.js";
import { buildGraph } from "./graph.js";

export const pageData = () => JSON.parse(document.getElementById("data").textContent);

/** Mounts a panel on an object that behaves as a widget's model does. */
export function mount(kind, build, traits, send = () => {}) {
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

/** The ids that `Search.find` of draw/search.py gives. `nodes` are its `words`. */
function findNodes(nodes, query) {
  const where = (test) => [...nodes.keys()].filter((id) => test(nodes[id].flat().join("\n"), nodes[id]));
  const matching = (pattern) => where((text) => pattern.test(text));
  const piece = query.toLowerCase();
  if (query.startsWith("op:")) return where((_, [, op]) => op.toLowerCase() === piece.slice(3).trim());
  if (query.startsWith("re:")) return matching(new RegExp(query.slice(3).trim(), "im"));
  const found = where((text) => piece && text.toLowerCase().includes(piece));
  if (!found.length && /[\\^$*+?|[({]/.test(query)) return matching(new RegExp(query, "im"));
  const exact = (id) => nodes[id].slice(0, 2).some((word) => word.toLowerCase() === piece);
  return found.sort((a, b) => exact(b) - exact(a));
}

/** A graph panel over pictures that were laid out beforehand. Its `trail` leads back out of a group. */
export function mountGraph({ pictures, places, nodes }) {
  const trail = h("nav");
  let current = "";
  let matches = [];

  const traits = { _picture: {}, _found: {}, _beside: null, selected: null, search: "" };
  const graph = mount("graph", buildGraph, traits, (message) => {
    if (message.action === "toggle" && pictures[message.key]) enter(message.key);
    if (message.action === "reveal") reveal();
    if (message.action === "step") {
      graph.set("search", message.query);
      const place = matches.indexOf(graph.get("selected"));
      graph.set("selected", matches.at((place < 0 ? Math.min(message.by, 0) : place + message.by) % matches.length) ?? null);
    }
  });

  function enter(key, hints) {
    const path = [];
    for (let step = (current = key); step !== null; step = pictures[step].outer) path.unshift(step);
    const crumb = (step) => h("button.ot-button", { onclick: () => enter(step), disabled: step === key }, pictures[step].label);
    fill(trail, path.length > 1 && path.map(crumb));
    graph.set("_picture", { ...pictures[key], shown: key, ...hints });
    highlightMatches();
  }

  /** The key of the box that holds a node in the current picture. */
  function holder(node) {
    let [picture, box] = places[node] ?? [null];
    while (picture !== null && picture !== current) [picture, box] = [pictures[picture].outer, picture];
    return picture === null ? null : box;
  }

  function highlightMatches(error = "") {
    const boxes = {};
    for (const key of matches.map(holder)) boxes[key] = (boxes[key] ?? 0) + 1;
    const list = matches.slice(0, 50).map((node) => ({ node, op: nodes[node][1], name: nodes[node][0] || nodes[node][2][0] }));
    const query = graph.get("search");
    graph.set("_found", { query, error, total: matches.length, place: matches.indexOf(graph.get("selected")) + 1, boxes, list, holder: holder(graph.get("selected")) });
  }

  graph.on("change:search", () => {
    matches = [];
    try {
      matches = findNodes(nodes, graph.get("search").trim());
      highlightMatches();
    } catch (error) {
      highlightMatches(error.message);
    }
  });

  const focused = () => places[graph.get("selected") ?? graph.get("_beside")];
  const reveal = () => focused() && enter(focused()[0], { reveal: true });
  graph.on("change:_beside", reveal);
  graph.on("change:selected", () => (focused() && focused()[0] !== current ? reveal() : highlightMatches()));
  return Object.assign(graph, { trail, start: () => enter("") });
}
