// A grid of things (models, ops) by backends.
import { counted, fill, h } from "./dom.js";
import { buildScroller } from "./scroller.js";

const GRID_ROW_HEIGHT = 28;

/** A bar of parts, each {kind, size, title}. */
export function stack(parts) {
  const shown = parts.filter((part) => part.size > 0);
  const piece = ({ kind, size, title }) => h("i", { "data-kind": kind, title, style: `flex-grow:${size}` });
  return h("span.ot-stack", {}, shown.map(piece));
}

/** A backend's name over a bar of its parts, and their legend. */
export function score(name, version, parts) {
  const entry = ({ kind, size, title }) =>
    size > 0 && h("span", {}, h("i", { "data-kind": kind }), h("b", {}, size.toLocaleString("en")), ` ${title}`);
  const heading = h("div", {}, h("b", {}, name), " ", h("span.ot-note", {}, version));
  return h("div.ot-score", {}, heading, stack(parts), h("div.ot-score-key", {}, parts.map(entry)));
}

/**
 * `show({columns, rows, selected})` fills it, keeping the filter and the position. A row is
 * {name, size, failing, words(), cell(column)}, and `onpick(name, column)` hears of clicks.
 */
export function buildGrid({ noun, sizeTitle, placeholder, onpick }) {
  let view = { columns: [], rows: [], selected: null };
  let narrowed = null;

  const filter = h("input.ot-input", { type: "search", placeholder, "aria-label": placeholder, oninput: rewind });
  const failing = h("button.ot-button", { "aria-pressed": false, onclick: toggle }, "Failing only");
  const chip = h("button.ot-button", { "aria-pressed": true, hidden: true, onclick: () => narrow(null) });
  const tally = h("span.ot-note.ot-grid-tally");
  const head = h("div.ot-grid-head", { role: "row" });
  const empty = h("div.ot-empty");
  const chosen = (row) => row.name === view.selected;
  const scroller = buildScroller("div.ot-grid-scroller", head, { line, chosen, choose: (row) => onpick(row.name, -1) });
  scroller.element.append(empty);
  const element = h("div.ot-grid", {}, h("div.ot-bar", {}, filter, failing, chip, tally), scroller.element);

  function toggle() {
    failing.ariaPressed = failing.ariaPressed !== "true";
    rewind();
  }

  /** Shows only the rows that pass `by.test`, under a chip that undoes it. */
  function narrow(by) {
    narrowed = by;
    chip.hidden = !by;
    fill(chip, by && `${by.title} ×`);
    rewind();
  }

  function rewind() {
    scroller.element.scrollTop = 0;
    arrange();
  }

  function arrange() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = (row) => words.every((word) => (row.text ??= row.words().toLowerCase()).includes(word));
    const all = failing.ariaPressed !== "true";
    const order = view.rows.filter((row) => (all || row.failing) && (narrowed?.test(row) ?? true) && found(row));
    const part = order.length < view.rows.length ? `${order.length.toLocaleString("en")} of ` : "";
    tally.textContent = part + counted(view.rows.length, noun);
    empty.hidden = order.length > 0;
    fill(empty, view.rows.length ? "Nothing matches." : `No ${noun}s yet.`);
    scroller.show(order, GRID_ROW_HEIGHT);
  }

  function line(row) {
    const cell = (column) => {
      const { kind, title, content } = row.cell(column);
      return h("div.ot-cell", { role: "gridcell", title, "data-kind": kind, "data-column": column }, content);
    };
    // Not on click: while a sweep runs, the row may be drawn anew between press and release.
    const onpointerdown = (event) => {
      if (event.button === 0 && event.pointerType !== "touch") pick(event);
    };
    const pick = ({ target }) => onpick(row.name, Number(target.closest(".ot-cell")?.dataset.column ?? -1));
    const onpointerup = (event) => event.pointerType === "touch" && pick(event);
    return h(
      "div.ot-grid-row",
      { role: "row", "aria-selected": chosen(row), "data-name": row.name, onpointerdown, onpointerup },
      h("div.ot-grid-name", { role: "rowheader", title: row.name }, h("bdi", {}, row.name)),
      h("div.ot-amount", { role: "gridcell" }, row.size?.toLocaleString("en")),
      view.columns.map((_, column) => cell(column)),
    );
  }

  function show(changes) {
    view = { ...view, ...changes };
    element.style.setProperty("--columns", view.columns.length || 1);
    const title = (text, kind = "div") => h(kind, { role: "columnheader", title: text }, text);
    fill(head, title(noun), title(sizeTitle, "div.ot-amount"), view.columns.map((name) => title(name)));
    arrange();
  }

  return { element, show, narrow, close: scroller.close };
}
