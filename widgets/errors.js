// The plot of errors along the graph. Python draws it; this adds pointing, keys and the chosen tensor's facts.
import { fill, h, panel, select, setTrait } from "./dom.js";

export default panel("errors", (root, model, watch) => {
  const plot = h("div.ot-plot", { tabIndex: 0, "aria-label": "Errors; the arrow keys choose a tensor" });
  const cursor = h("div.ot-cursor");
  const ring = h("div.ot-ring");
  const caption = h("bdi");
  const facts = h("div.ot-facts");
  root.append(plot, h("div.ot-caption", { role: "status" }, caption), facts);
  const points = () => model.get("_plot").points ?? [];

  /** The point nearest to the pointer. Height counts for less, so that a click need not hit the dot. */
  function nearest(event) {
    const box = plot.querySelector("svg").getBoundingClientRect();
    let best = null;
    let least = Infinity;
    points().forEach(([x, y], row) => {
      const across = box.left + (box.width * x) / 100 - event.clientX;
      const distance = Math.hypot(across, (box.top + y - event.clientY) / 4);
      if (distance < least) [best, least] = [row, distance];
    });
    return best;
  }

  function place(marker, row) {
    const point = points()[row];
    marker.hidden = !point;
    if (point) marker.style.cssText = `--x: ${point[0]}%; --y: ${point[1]}px`;
  }

  function point(row) {
    place(ring, row);
    place(cursor, model.get("selected"));
    fill(caption, (caption.title = points()[row]?.[2] ?? ""));
  }

  plot.onpointermove = (event) => point(nearest(event));
  plot.onpointerleave = () => point(model.get("selected"));
  plot.onclick = (event) => select(model, root, nearest(event));
  plot.onkeydown = (event) => {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!by) return;
    event.preventDefault();
    event.stopPropagation();
    const row = (model.get("selected") ?? -1) + by;
    setTrait(model, "selected", Math.min(Math.max(row, 0), points().length - 1));
  };

  watch("_plot", () => {
    plot.innerHTML = model.get("_plot").html ?? ""; // Python has escaped the names in it
    const svg = plot.querySelector("svg");
    plot.hidden = !svg;
    if (!svg) return;
    svg.querySelectorAll("title").forEach((title) => title.remove()); // the caption says it sooner
    const frame = h("div.ot-marks");
    svg.replaceWith(frame);
    frame.append(svg, cursor, ring);
  });
  watch("_plot selected", () => point(model.get("selected")));
  watch("_facts", () =>
    fill(
      facts,
      model.get("_facts").map(([side, ...cells]) => [h("b", {}, side), cells.map((cell) => h("span", {}, cell))]),
    ),
  );
});
