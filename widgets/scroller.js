// Rows of one height under a heading. Only those in sight are kept in the page.
import { fill, h } from "./dom.js";

const SPARE_ROWS = 6;

/** `line(row)` draws a row, `chosen(row)` tells the selected one, and the keys call `choose(row)`. */
export function buildScroller(spec, head, { line, chosen, choose }) {
  let [rows, height] = [[], 1];
  const body = h("div");
  const element = h(spec, { role: "grid", tabIndex: 0, onscroll: paint, onkeydown: step }, head, body);

  function paint() {
    const first = Math.max(0, Math.floor(element.scrollTop / height) - SPARE_ROWS);
    const count = Math.ceil((element.clientHeight || 400) / height) + 2 * SPARE_ROWS;
    body.style.paddingTop = `${first * height}px`;
    fill(body, rows.slice(first, first + count).map(line));
  }

  function reveal() {
    const place = rows.findIndex(chosen);
    if (place >= 0 && element.clientHeight) {
      const lowest = (place + 1) * height + head.offsetHeight - element.clientHeight;
      element.scrollTop = Math.min(Math.max(element.scrollTop, lowest), place * height);
    }
    paint();
  }

  function step(event) {
    const [page, all] = [Math.floor(element.clientHeight / height), rows.length];
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: all, Home: -all }[event.key];
    if (!by || !all) return;
    event.preventDefault();
    event.stopPropagation();
    const row = rows[Math.min(Math.max(rows.findIndex(chosen) + by, 0), all - 1)];
    if (!chosen(row)) choose(row);
    reveal();
  }

  function show(...given) {
    [rows, height] = given;
    body.style.height = `${rows.length * height}px`;
    paint();
  }

  const resized = new ResizeObserver(reveal);
  resized.observe(element);
  return { element, show, reveal, close: () => resized.disconnect() };
}
