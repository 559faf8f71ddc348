// Error and headroom by scale, over the slider that chooses it; and what each choice of passes costs.
import { counted, fill, h, panel, setTrait } from "./dom.js";

const PLOT_HEIGHT = 78;
const PASSES = {
  none: ["No pass", false, false],
  swap: ["Relu/MaxPool swap", true, false],
  liveness: ["Liveness", false, true],
  both: ["Both", true, true],
};

function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

/** Places along x are percentages, so that they line up with the slider. */
const across = (scale, largest) => `${(100 * (scale - 1)) / (largest - 1)}%`;

/** `dots` are [scale, value]. */
function plot(kind, dots, [low, high], label, { largest, chosen, overflowing }) {
  const x = (scale) => across(scale, largest);
  const y = (value) => PLOT_HEIGHT - 6 - ((PLOT_HEIGHT - 12) * (value - low)) / (high - low || 1);
  const svg = shape("svg", { class: `ot-plot ot-${kind}`, height: PLOT_HEIGHT, role: "img", "aria-label": `${kind} by scale` });
  for (const scale of overflowing) {
    const width = `${100 / (largest - 1)}%`;
    svg.append(shape("rect", { class: "ot-overflow", x: x(scale - 0.5), width, height: PLOT_HEIGHT }));
  }
  for (const value of dots.length ? [low, high] : []) {
    svg.append(
      shape("line", { class: "ot-rule", x2: "100%", y1: y(value), y2: y(value) }),
      shape("text", { x: -10, y: y(value) + 4 }, label(value)),
    );
  }
  svg.append(shape("line", { class: "ot-cursor", x1: x(chosen), x2: x(chosen), y2: PLOT_HEIGHT }));
  dots.forEach(([scale, value], at) => {
    const [before, was] = dots[at - 1] ?? [scale, value];
    svg.append(
      shape("line", { class: "ot-curve", x1: x(before), y1: y(was), x2: x(scale), y2: y(value) }),
      shape("circle", { cx: x(scale), cy: y(value), r: scale === chosen ? 4.5 : 2 }),
    );
  });
  return svg;
}

function scalePart(model, watch) {
  const largest = model.get("_largest");
  const slider = h("input", { type: "range", min: 1, max: largest, "aria-label": "Scale" });
  const plots = h("div.ot-plots");
  const reading = h("div.ot-reading", { role: "status" });
  slider.oninput = draw;
  slider.onchange = () => setTrait(model, "scale", slider.valueAsNumber);

  function draw() {
    const points = model.get("_points");
    const chosen = slider.valueAsNumber;
    const frame = { largest, chosen, overflowing: points.filter((p) => p.headroom < 0).map((p) => p.scale) };
    const errors = points.filter((p) => p.error > 0).map((p) => [p.scale, Math.log10(p.error)]);
    const powers = errors.map(([, power]) => power);
    const spare = points.filter((p) => p.headroom >= 0).map((p) => [p.scale, p.headroom]);
    const point = points.find((p) => p.scale === chosen);
    const where = point?.where ? ` in ${point.where}` : "";
    fill(
      plots,
      h("div.ot-note", {}, "Largest error of an output"),
      plot("errors", errors, [Math.floor(Math.min(...powers)), Math.ceil(Math.max(...powers))], (power) => (power ? `1e${power}` : "1"), frame),
      h("div.ot-note", {}, "Bits left before an overflow"),
      plot("headroom", spare, [0, Math.max(...spare.map(([, bits]) => bits))], String, frame),
    );
    let verdict = "not measured yet";
    if (point?.headroom < 0) verdict = h("span.ot-alarm", {}, `✘ overflows${where}`);
    else if (point) verdict = `error ${point.error?.toExponential(1) ?? "unknown"} · ${counted(point.headroom, "bit")} left${where}`;
    fill(reading, h("b", {}, `Scale ${chosen}`), " · ", verdict);
  }

  watch("scale", () => {
    slider.value = model.get("scale");
    draw();
  });
  watch("_points", draw);
  const marked = Array.from({ length: largest }, (_, at) => at + 1).filter((scale) => scale === 1 || scale % 4 === 0);
  const ticks = shape("svg", { class: "ot-plot ot-ticks", height: 14, "aria-hidden": true });
  ticks.append(...marked.map((scale) => shape("text", { x: across(scale, largest), y: 11 }, scale)));
  return h("div.ot-scale", {}, reading, plots, slider, h("div.ot-plots", {}, ticks));
}

function costsPart(model, watch) {
  const rows = model.get("_costs").map((costs, _, [plain]) => {
    const [title, swap, liveness] = PASSES[costs.passes];
    const choose = () => {
      model.set("swap", swap);
      setTrait(model, "liveness", liveness);
    };
    const radio = h("input", { type: "radio", onchange: choose });
    const cell = (key, text = costs[key].toLocaleString("en")) => {
      const change = Math.round(100 * (costs[key] / plain[key] - 1));
      return h("td", {}, text, h("div.ot-change", {}, change ? `${change < 0 ? "−" : "+"}${Math.abs(change)}%` : "\u00a0"));
    };
    const numbers = [cell("multiplications"), cell("comparisons"), cell("truncations"), cell("peak_bytes", costs.memory)];
    const row = h("tr", { onclick: choose }, h("th", { scope: "row" }, h("label", {}, radio, title)), numbers);
    watch("swap liveness", () => {
      radio.checked = row.classList.toggle("ot-chosen", swap === model.get("swap") && liveness === model.get("liveness"));
    });
    return row;
  });
  const titles = ["Passes", "Multiplications", "Comparisons", "Truncations", "Peak memory"];
  const head = h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title))));
  return h("div.ot-costs", {}, h("b", {}, "Secure operations"), h("table", {}, head, h("tbody", {}, rows)));
}

export default panel("tuning", (root, model, watch) => {
  const notes = h("div.ot-remarks");
  const sentence = (note) => h("div.ot-note", {}, note.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part)));
  watch("_notes", () => fill(notes, model.get("_notes").map(sentence)));
  root.append(scalePart(model, watch), costsPart(model, watch), notes);
});
