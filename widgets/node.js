// The node panel: problems, attributes, inputs and outputs to follow, weights, and the op's documentation.
import { fill, h, setTrait } from "./dom.js";

/** With `live` false there is no Python behind it to read a weight. */
export function buildNode(root, model, watch, _listen, { live = true } = {}) {
  const section = (title, rows) => rows?.length > 0 && h("section", {}, h("h4", {}, title), rows);
  const fact = (name, about, ...content) =>
    h("div.ot-fact", {}, h("span.ot-key", { title: about ?? "" }, name), h("div", {}, content));

  const setting = (row) =>
    fact(row.name, row.about, h("code", {}, row.value), row.default && h("span.ot-note", {}, " default"));

  function problem({ cause, message, detail, title }) {
    const words = detail && h("details", {}, h("summary", {}, title), h("pre", {}, detail));
    return h("div.ot-problem", {}, h("b", {}, `✘ ${cause} `), message, words);
  }

  function origin({ source, module, code }) {
    const place = h("div.ot-origin", {}, module && h("code", {}, module), module && source && ", ", source && h("b", {}, source));
    return (source || module) && section("In your code", [place, code && h("pre.ot-statement", {}, code)]);
  }

  function tensor(row, arrow) {
    const name = h("div.ot-name", {}, row.role && h("b", { title: row.about }, row.role), row.name ?? "omitted");
    if (row.name === undefined) return h("div.ot-tensor", {}, name);
    const follow = ({ node, op, name }) =>
      h("button.ot-follow", { title: name, onclick: () => setTrait(model, "selected", node) }, `${arrow} ${op}`);
    const parts = [
      name,
      h("div", {}, h("code", {}, row.type, row.numbers && ` = ${row.numbers}`), row.links.map(follow)),
      row.weight !== undefined && live && weight(row.weight),
    ];
    return h("div.ot-tensor", {}, parts);
  }

  function weight(id) {
    const found = model.get("_weights")[id];
    if (!found) {
      const onclick = ({ target }) => {
        Object.assign(target, { disabled: true, textContent: "Reading…" });
        model.send({ action: "weight", id });
      };
      return h("button.ot-button", { onclick }, "Statistics");
    }
    if (found.error) return h("div.ot-problem", {}, found.error);
    const tallest = Math.max(...(found.histogram ?? []));
    // By square roots, so that the outliers that spoil quantization can be seen.
    const bar = (count) =>
      h("i", { title: count.toLocaleString("en"), style: `height:${count && Math.max(3, 100 * Math.sqrt(count / tallest))}%` });
    const number = ([name, value]) => h("span", {}, `${name} `, h("b", {}, value.toLocaleString("en")));
    return [
      found.histogram && h("div.ot-histogram", { role: "img", "aria-label": "Histogram" }, found.histogram.map(bar)),
      h("div.ot-statistics", { title: `It starts ${found.first}` }, Object.entries(found.numbers).map(number)),
    ];
  }

  function documentation({ title, text, types }) {
    const inline = (words) => words.replace(/\[([^\]]+)\]\([^)\s]+\)|\*\*/g, "$1").split(/`([^`]+)`/).map((part, n) => (n % 2 ? h("code", {}, part) : part));
    // The schemas are Markdown, wrapped by hand. Fenced blocks and lists keep their lines; prose is refilled.
    const prose = (block) =>
      block.split(/\n\s*\n/).map((words) => words.trim() && h("p", {}, inline(words.trim().replace(/\n(?!\s*[-*\d])\s*/g, " "))));
    const blocks = text.split(/```\w*\n?/).map((block, n) => (n % 2 ? h("pre", {}, block) : prose(block)));
    return section(title, [blocks, types.map(setting)]);
  }

  let shown;
  watch("_facts _weights", () => {
    const facts = model.get("_facts");
    const ofNode = facts.id !== undefined;
    const scroll = facts.id === shown ? root.scrollTop : 0;
    shown = facts.id;
    fill(
      root,
      h(
        "header",
        {},
        h("h3", {}, facts.title),
        h("span.ot-note", {}, facts.where ?? "Select a node to see it here."),
        h("div.ot-name", {}, facts.name),
      ),
      facts.problems?.map(problem),
      facts.origin && origin(facts.origin),
      section(ofNode ? "Attributes" : "Model", facts.attributes?.map(setting)),
      section("Inputs", facts.inputs?.map((row) => tensor(row, ofNode ? "↑" : "↓"))),
      section("Read by its bodies", facts.captures?.map((row) => tensor(row, "↑"))),
      section("Outputs", facts.outputs?.map((row) => tensor(row, ofNode ? "↓" : "↑"))),
      facts.doc && documentation(facts.doc),
    );
    root.scrollTop = scroll;
  });
}
