// A page of a long text. Python holds the whole of it.
import { copyText, counted, fill, h, panel, select } from "./dom.js";

const ALARM = /(error|exception|\bfatal|\bfailed)\b/i; // "RuntimeError" too

export default panel("log", (root, model, watch, listen) => {
  const turn = (label, title, first) =>
    h("button.ot-button", { title, onclick: () => model.send({ action: "page", first: first(model.get("_page")) }) }, label);
  const pager = [
    turn("Start", "The first lines", () => 0),
    turn("‹", "Earlier lines", (page) => page.first - page.lines.length),
    turn("›", "Later lines", (page) => page.first + page.lines.length),
    turn("End", "The last lines, as they come", () => null),
  ];
  let copying = false; // every view hears the answer, and only the one that asked should act
  const copy = h("button.ot-button", { title: "Copy the whole text" }, "Copy");
  copy.onclick = () => {
    copying = true;
    model.send({ action: "copy" });
  };
  listen("msg:custom", (message) => {
    if (copying) copyText(message.copy, copy);
    copying = false;
  });
  const tally = h("span.ot-note");
  const bar = h("div.ot-bar", {}, tally, pager, copy);
  const text = h("pre.ot-lines", { tabIndex: 0 });
  const empty = h("div.ot-empty");
  root.append(bar, text, empty);

  function line(content, node) {
    const element = h("div.ot-line", {}, content || " ");
    if (ALARM.test(content)) element.classList.add("ot-alarm");
    if (node !== null) {
      element.dataset.node = node;
      element.title = "Show this node";
      element.onclick = () => select(model, root, node);
    }
    return element;
  }

  function mark() {
    const chosen = [...text.children].filter((element) =>
      element.classList.toggle("ot-chosen", element.dataset.node === String(model.get("selected"))),
    );
    const inSight = (element) => Math.abs(element.offsetTop - text.scrollTop - text.clientHeight / 2) < text.clientHeight / 2;
    if (chosen.length && !chosen.some(inSight)) text.scrollTop = chosen[0].offsetTop - 40;
  }

  let before = {};
  watch("_page title", () => {
    const page = model.get("_page");
    const { first = 0, total = 0, lines = [], nodes = [], following } = page;
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    bar.hidden = text.hidden = !total;
    empty.hidden = total > 0;
    for (const button of pager) button.hidden = lines.length === total;
    const range = `${(first + 1).toLocaleString("en")}–${(first + lines.length).toLocaleString("en")} of `;
    const size = (lines.length < total ? range : "") + counted(total, "line");
    tally.textContent = model.get("title") || size;
    fill(text, lines.map((content, row) => line(content, nodes[row])));
    if (following && (atEnd || !before.following)) text.scrollTop = text.scrollHeight;
    if (!following && first !== before.first) text.scrollTop = 0;
    before = page;
    mark();
  });
  watch("selected", mark);
  watch("empty", () => fill(empty, model.get("empty")));
  const resized = new ResizeObserver(mark);
  resized.observe(text);
  return () => resized.disconnect();
});
