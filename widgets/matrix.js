// The support matrix: for each op and backend, how far its cases get.
import { fill, h, panel, setTrait } from "./dom.js";
import { buildGrid, score, stack } from "./grid.js";

/** A backend that only compiles has no figures for the later steps. */
function steps({ cases, compiles, runs, right }) {
  const refused = { kind: "bad", size: cases - compiles, title: "do not compile" };
  if (right === null) return [{ kind: "good", size: compiles, title: "compile" }, refused];
  return [
    { kind: "good", size: right, title: "right" },
    { kind: "partial", size: runs - right, title: "wrong numbers" },
    { kind: "unknown", size: compiles - runs, title: "do not run" },
    refused,
  ];
}

function opCell(record) {
  const parts = steps(record);
  const sign = { supported: "✔", partial: "◐", unsupported: "✘" }[record.status];
  const title = parts.map(({ size, title }) => `${size} ${title}`).join(", ");
  return { kind: "", title, content: [h("span.ot-share", {}, `${sign} ${parts[0].size}/${record.cases}`), stack(parts)] };
}

function buildMatrix(root, model, watch) {
  const onpick = (name) => setTrait(model, "selected", name);
  const grid = buildGrid({ noun: "op", sizeTitle: "cases", placeholder: "Search for an op", onpick });
  const scores = h("div.ot-scores");
  root.append(scores, h("div.ot-halves", {}, grid.element));

  watch("_data", () => {
    const { totals, ops } = model.get("_data");
    fill(scores, totals.map((total) => score(total.backend, total.version, steps(total))));
    const row = (records) => ({
      name: records[0].op,
      size: records[0].cases,
      failing: records.some((record) => record.status !== "supported"),
      words: () => records[0].op,
      cell: (column) => opCell(records[column]),
    });
    grid.show({ columns: totals.map((total) => total.backend), rows: ops.map(row) });
  });
  watch("selected", () => grid.show({ selected: model.get("selected") }));
  return grid.close;
}

export default panel("matrix", buildMatrix);
