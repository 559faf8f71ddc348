// A sweep: each backend's score, the grid of models, and the chart of ops.
import { counted, fill, h, panel, select } from "./dom.js";
import { buildGrid, score } from "./grid.js";

const TOTALS = [
  ["compiled", "good", "compile"],
  ["unsupported", "bad", "blocked by an op"],
  ["supported_yet_failing", "partial", "fail otherwise"],
  ["undiagnosed", "unknown", "not diagnosed"],
  ["unreadable", "none", "unreadable"],
];
const OP_MARKS = {
  supported: ["good", "✔", "supported"],
  partial: ["partial", "◐", "partly"],
  unsupported: ["bad", "✘", "unsupported"],
  unknown: ["none", "·", "not known"],
};

// Ties a backend to its narrow column in the chart: ①, ② and so on.
const numeral = (index) => (index < 20 ? String.fromCharCode(0x2460 + index) : "");

function verdictCell([status, ops, error, other]) {
  if (status === "ok") return { kind: "good", title: "", content: "✔" };
  if (status === "untried") return { kind: "none", title: "", content: "not tried" };
  const kind = ops ? "bad" : { unreadable: "none", refused: "partial", crash: "partial" }[status] ?? "unknown";
  const fault = ops.replace(/[^\s,]*\./g, "") || (status === "refused" && other) || status; // ops without domains
  return { kind, title: ops ? `${ops}: ${error}` : error, content: `✘ ${fault}` };
}

function buildDashboard(root, model, watch) {
  let tab = "ops";
  const data = () => model.get("_data");
  const grid = buildGrid({
    noun: "model",
    sizeTitle: "nodes",
    placeholder: "Filter by name, op or error",
    onpick: (name, column) => {
      model.set("_backend", data().totals[column]?.backend ?? null);
      select(model, root, name);
      model.save_changes();
    },
  });
  const scores = h("div.ot-scores");
  const tabs = h("div.ot-bar");
  const chart = h("div.ot-chart");
  const key = ([kind, sign, meaning]) => h("span", {}, h("b", { "data-kind": kind }, sign), ` ${meaning}`);
  const legend = h("div.ot-marks-key");
  root.append(scores, h("div.ot-halves", {}, grid.element, h("div.ot-side", {}, tabs, chart, legend)));

  function bar(op, title, share, number, more, by) {
    const length = h("span.ot-track", {}, h("i", { style: `width:${100 * share}%` }));
    const properties = { title, "data-op": op, onclick: () => grid.narrow(by) };
    return h("button.ot-op", properties, h("span.ot-op-name", {}, op), length, h("span.ot-amount", {}, number), more);
  }

  function usage() {
    const { ops, totals } = data();
    const numbers = totals.length > 1 && totals.map(({ backend }, index) => h("span", { title: backend }, numeral(index)));
    const caption = h("div.ot-chart-title", {}, h("span", {}, "Models that use the op"), h("span.ot-op-signs", {}, numbers));
    const line = ([op, models, statuses]) => {
      const mark = (status, column) =>
        h("span", { "data-kind": OP_MARKS[status][0], title: `${totals[column].backend}: ${status}` }, OP_MARKS[status][1]);
      const by = { title: `with ${op}`, test: (row) => row.ops.some((used) => data().ops[used][0] === op) };
      const title = `${op} is in ${counted(models, "model")}`;
      return bar(op, title, models / ops[0][1], models, h("span.ot-op-signs", {}, statuses.map(mark)), by);
    };
    return [caption, ops.map(line)];
  }

  function plan() {
    const { priorities, totals } = data();
    const steps = ({ backend, models }, column) => {
      const line = ({ op, unblocks, compiled_after, blocks, causes }) => {
        const by = { title: `blocked by ${op}`, test: (row) => row.verdicts[column][1].split(", ").includes(op) };
        const title = `${op} blocks ${counted(blocks, "model")} (${causes.join(", ")})`;
        return bar(op, title, compiled_after / models, compiled_after, h("span.ot-gain", {}, `+${unblocks}`), by);
      };
      const own = priorities.filter((step) => step.backend === backend);
      const caption = own.length ? "models compiling" : "no op is in the way";
      return [h("div.ot-chart-title", {}, h("span", {}, h("b", {}, backend), `: ${caption}`)), own.map(line)];
    };
    return totals.map(steps);
  }

  function drawChart() {
    const button = (name, title) => {
      const onclick = () => ((tab = name), drawChart());
      return h("button.ot-button", { "aria-pressed": tab === name, onclick }, title);
    };
    fill(tabs, button("ops", "Ops"), data().totals.length > 0 && button("plan", "Implement next"));
    fill(chart, tab === "ops" ? usage() : plan());
    const keys = tab === "ops" ? Object.values(OP_MARKS) : [["good", "+1", "models more that compile once the op is implemented"]];
    fill(legend, data().totals.length > 0 && keys.map(key));
  }

  watch("_data", () => {
    const { totals, ops: known, models, predicted } = data();
    const parts = (total) => TOTALS.map(([key, kind, title]) => ({ kind, title, size: total[key] }));
    const card = (total, index) => {
      const note = predicted.includes(total.backend) ? `predicted for ${total.version || "this table"}` : total.version;
      return score(`${totals.length > 1 ? numeral(index) : ""} ${total.backend}`, note, parts(total));
    };
    fill(scores, totals.map(card));
    const row = ([name, size, ops, verdicts]) => ({
      name,
      size,
      ops,
      verdicts,
      failing: verdicts.some(([status]) => status !== "ok" && status !== "untried"),
      words: () => [name, ...ops.map((index) => known[index][0]), ...verdicts.flat()].join("\n"),
      cell: (column) =>
        totals.length || !ops.length
          ? verdictCell(verdicts[column])
          : { kind: "", title: ops.map((index) => known[index][0]).join(", "), content: counted(ops.length, "op") },
    });
    grid.show({ columns: totals.length ? totals.map((total) => total.backend) : ["ops"], rows: models.map(row) });
    drawChart();
  });
  watch("selected", () => grid.show({ selected: model.get("selected") }));
  return grid.close;
}

export default panel("dashboard", buildDashboard);
