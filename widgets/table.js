// A table that keeps only the rows in sight in the page.
import { counted, fill, h, setTrait } from "./dom.js";

const ROW_HEIGHT = 26;
const WRAPPED_ROW_HEIGHT = 66;
const SPARE_ROWS = 6;
const MAX_KINDS = 100;
const BOLD = ["op", "cause"]; // as in table.css

function cellText(column, row) {
  const cell = column.cells[row];
  if (typeof cell !== "number") return cell ?? "";
  if (!Number.isInteger(cell)) {
    return Math.abs(cell) < 1e-3 ? cell.toExponential(2) : String(Number(cell.toPrecision(4)));
  }
  return column.name === "id" || column.name === "node" ? String(cell) : cell.toLocaleString("en");
}

/** A grid track that fits the column's first rows. Long texts share what room is left. */
function track(column) {
  const lengths = column.cells.slice(0, 300).map((_, row) => cellText(column, row).length);
  const last = cellText(column, column.cells.length - 1).length;
  const longest = Math.max(column.name.length + 1, last, ...lengths);
  const width = Math.ceil(longest * (BOLD.includes(column.name) ? 8.6 : 7.2)) + 18;
  if (column.numeric) return `${width}px`;
  return longest <= 12 ? `minmax(${width}px, ${longest}fr)` : `minmax(104px, ${Math.min(longest, 40)}fr)`;
}

/** The sets of rows that agree in the named columns, largest first. None if that would sum up nothing. */
function kindsOf(columns, names) {
  const chosen = columns.filter((column) => names.includes(column.name));
  const kinds = new Map();
  chosen[0]?.cells.forEach((_, row) => {
    const words = chosen.map((column) => cellText(column, row));
    const key = JSON.stringify(words);
    if (!kinds.has(key)) kinds.set(key, { words, rows: new Set() });
    kinds.get(key).rows.add(row);
  });
  const sorted = [...kinds.values()].sort((a, b) => b.rows.size - a.rows.size);
  return sorted.length > 1 && sorted[0].rows.size > 1 ? sorted.slice(0, MAX_KINDS) : [];
}

export function buildTable(root, model, watch) {
  let columns = [];
  let order = []; // the rows that pass the filter, as sorted
  let texts = null; // each row in lower case, made for the first filter
  let sort = null;
  let kinds = [];
  let kind = null; // the one that is shown alone
  let rowHeight = ROW_HEIGHT;

  const filter = h("input.ot-input", { type: "search", placeholder: "Filter", oninput: arrange });
  const tally = h("span.ot-note");
  const bar = h("div.ot-bar", {}, filter, tally);
  const summary = h("div.ot-kinds");
  const head = h("div.ot-head", { role: "row" });
  const body = h("div.ot-body");
  const empty = h("div.ot-empty");
  const scroller = h("div.ot-scroller", { role: "grid", tabIndex: 0, onscroll: paint, onkeydown: step }, head, body);
  root.append(summary, bar, scroller, empty);

  function load() {
    columns = model.get("_data").columns ?? [];
    texts = kind = null;
    kinds = kindsOf(columns, model.get("_data").kinds ?? []);
    fill(summary, kinds.map(kindButton));
    summary.hidden = !kinds.length;
    if (!columns.some((column) => column.name === sort?.name)) sort = null;
    rowHeight = columns.some((column) => column.wrap) ? WRAPPED_ROW_HEIGHT : ROW_HEIGHT;
    root.style.setProperty("--tracks", columns.filter((column) => !column.wrap).map(track).join(" "));
    root.style.setProperty("--row", `${rowHeight}px`);
    arrange();
  }

  function arrange() {
    const { rows = 0, total = 0 } = model.get("_data");
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const all = Array.from({ length: rows }, (_, row) => row);
    order = kind ? [...kind.rows] : all;
    kinds.forEach((each, place) => summary.children[place].setAttribute("aria-pressed", each === kind));
    if (words.length) {
      texts ??= all.map((row) => columns.map((column) => column.cells[row]).join("\n").toLowerCase());
      order = order.filter((row) => words.every((word) => texts[row].includes(word)));
    }
    if (sort) {
      const { cells, numeric } = columns.find((column) => column.name === sort.name);
      const compare = numeric ? (a, b) => a - b || 0 : new Intl.Collator("en", { numeric: true }).compare;
      const absent = (row) => cells[row] === null || cells[row] === "";
      order.sort((a, b) => absent(a) - absent(b) || sort.sign * compare(cells[a], cells[b]));
    }
    const part = order.length < rows ? `${order.length.toLocaleString("en")} of ` : "";
    tally.textContent = part + counted(rows, "row") + (rows < total ? ` (of ${counted(total, "row")})` : "");
    bar.hidden = scroller.hidden = !rows;
    empty.hidden = rows > 0;
    fill(head, columns.filter((column) => !column.wrap).map(heading));
    body.style.height = `${order.length * rowHeight}px`;
    scroller.scrollTop = 0;
    paint();
  }

  function kindButton(own) {
    const onclick = () => {
      kind = own === kind ? null : own;
      arrange();
      if (order.length && !order.includes(model.get("selected"))) setTrait(model, "selected", order[0]);
    };
    const [first, ...others] = own.words;
    const parts = [`${own.rows.size.toLocaleString("en")} `, h("b", {}, first), " ", h("span", { "data-column": model.get("_data").kinds[1] }, others.join(" "))];
    return h("button.ot-button", { title: "Show only these", onclick }, parts);
  }

  function heading({ name, numeric }) {
    const sign = sort?.name === name ? sort.sign : 0;
    const onclick = () => {
      sort = sign < 0 ? null : { name, sign: sign ? -1 : 1 };
      arrange();
    };
    const state = ["descending", "none", "ascending"][sign + 1];
    const properties = { role: "columnheader", "aria-sort": state, title: `Sort by ${name}`, onclick };
    return h(numeric ? "button.ot-number" : "button", properties, name, ["▾", "", "▴"][sign + 1]);
  }

  function paint() {
    const first = Math.max(0, Math.floor(scroller.scrollTop / rowHeight) - SPARE_ROWS);
    const count = Math.ceil((scroller.clientHeight || 400) / rowHeight) + 2 * SPARE_ROWS;
    body.style.paddingTop = `${first * rowHeight}px`;
    fill(body, order.slice(first, first + count).map(line));
  }

  function line(row) {
    const cell = (column) => {
      const text = cellText(column, row);
      const kind = column.wrap ? "div.ot-wrap" : column.numeric ? "div.ot-number" : "div";
      // The end of a path says more than its start.
      const path = !column.wrap && /^\S*\/\S*$/.test(text);
      const properties = { role: "gridcell", title: text, "data-column": column.name };
      return path ? h("div.ot-path", properties, h("bdi", {}, text)) : h(kind, properties, text);
    };
    const chosen = row === model.get("selected");
    const onclick = () => setTrait(model, "selected", row);
    const cells = [...columns.filter((c) => !c.wrap), ...columns.filter((c) => c.wrap)].map(cell);
    return h("div.ot-row", { role: "row", "aria-selected": chosen, "data-row": row, onclick }, cells);
  }

  function reveal() {
    const place = order.indexOf(model.get("selected"));
    if (place >= 0 && scroller.clientHeight) {
      const lowest = (place + 1) * rowHeight + head.offsetHeight - scroller.clientHeight;
      scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), place * rowHeight);
    }
    paint();
  }

  function step(event) {
    const page = Math.floor(scroller.clientHeight / rowHeight);
    const all = order.length;
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: all, Home: -all }[event.key];
    if (!by || !all) return;
    event.preventDefault();
    event.stopPropagation();
    const place = order.indexOf(model.get("selected")) + by;
    setTrait(model, "selected", order[Math.min(Math.max(place, 0), all - 1)]);
  }

  watch("_data", load);
  watch("selected", () => {
    if (kind && model.get("selected") !== null && !kind.rows.has(model.get("selected"))) {
      kind = null;
      arrange();
    }
    reveal();
  });
  watch("empty", () => fill(empty, model.get("empty")));
  const resized = new ResizeObserver(reveal);
  resized.observe(scroller);
  return () => resized.disconnect();
}
