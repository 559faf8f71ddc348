// A table that sorts and filters.
import { counted, fill, h, select, setTrait } from "./dom.js";
import { buildScroller } from "./scroller.js";

const ROW_HEIGHT = 26;
const WRAPPED_ROW_HEIGHT = 66;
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
  if (column.bar) return "minmax(72px, 12fr)";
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
  const empty = h("div.ot-empty");
  const chosen = (row) => row === model.get("selected");
  const choose = (row) => select(model, root, row);
  const scroller = buildScroller("div.ot-scroller", head, { line, chosen, choose });
  root.append(summary, bar, scroller.element, empty);

  function load() {
    columns = (model.get("_data").columns ?? []).map((column) => ({ ...column }));
    for (const column of columns) column.most = column.bar && column.cells.reduce((a, b) => Math.max(a, b), 0);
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
    bar.hidden = scroller.element.hidden = !rows;
    empty.hidden = rows > 0;
    fill(head, columns.filter((column) => !column.wrap).map(heading));
    scroller.element.scrollTop = 0;
    scroller.show(order, rowHeight);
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

  function line(row) {
    const cell = (column) => {
      const text = cellText(column, row);
      const kind = column.wrap ? "div.ot-wrap" : column.numeric ? "div.ot-number" : "div";
      // The end of a path, or of a file and its line, says more than its start.
      const path = !column.wrap && /^\S*(\/\S*|\.py:\d+)$/.test(text);
      const properties = { role: "gridcell", title: text, "data-column": column.name };
      if (column.bar) return h("div.ot-number.ot-measure", { ...properties, style: `--part:${(100 * column.cells[row]) / column.most}%` }, text);
      return path ? h("div.ot-path", properties, h("bdi", {}, text)) : h(kind, properties, text);
    };
    const cells = [...columns.filter((c) => !c.wrap), ...columns.filter((c) => c.wrap)].map(cell);
    return h("div.ot-row", { role: "row", "aria-selected": chosen(row), "data-row": row, onclick: () => choose(row) }, cells);
  }

  watch("_data", load);
  watch("selected", () => {
    if (kind && model.get("selected") !== null && !kind.rows.has(model.get("selected"))) {
      kind = null;
      arrange();
    }
    scroller.reveal();
  });
  watch("empty", () => fill(empty, model.get("empty")));
  return scroller.close;
}
