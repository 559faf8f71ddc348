// The search box of the picture, and its list of matches.
import { counted, fill, h, setTrait } from "./dom.js";

const TYPING_PAUSE = 150;

export function buildFinder(model, watch, leave) {
  let timer;
  const submit = () => {
    clearTimeout(timer);
    setTrait(model, "search", input.value);
  };
  const input = h("input.ot-input", {
    type: "search",
    placeholder: "Search  /",
    title: "A name, an op or a tensor; op:Conv for one op; re:… for a regular expression",
    "aria-label": "Search the nodes",
    oninput: () => {
      list.hidden = false;
      clearTimeout(timer);
      timer = setTimeout(submit, TYPING_PAUSE);
    },
    onfocus: () => (list.hidden = false),
    onblur: () => (list.hidden = true),
    onkeydown: (event) => {
      const by = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
      event.stopPropagation();
      if (by) {
        event.preventDefault();
        clearTimeout(timer);
        list.hidden = event.key === "Enter";
        // The query goes along, since the trait's own message may be held back behind an earlier one.
        model.send({ action: "step", by, query: input.value });
      } else if (event.key === "Escape") {
        input.value = "";
        submit();
        leave();
      }
    },
  });
  const tally = h("span.ot-note.ot-tally", { role: "status" });
  const list = h("div.ot-matches", { hidden: true, onmousedown: (event) => event.preventDefault() });

  watch("search", () => {
    if (document.activeElement !== input) input.value = model.get("search");
  });
  watch("_found selected", () => {
    const { query, error, total = 0, place, list: matches = [] } = model.get("_found");
    const match = ({ node, op, name }) => {
      const onclick = () => {
        if (node === model.get("selected")) model.send({ action: "reveal" });
        setTrait(model, "selected", node);
        leave();
      };
      const chosen = { onclick, title: name, "aria-selected": node === model.get("selected") };
      return h("div.ot-match", chosen, h("b", {}, op), h("span", {}, h("bdi", {}, name)));
    };
    tally.textContent = place ? `${place.toLocaleString("en")} of ${total.toLocaleString("en")}` : query?.trim() ? counted(total, "match", "matches") : "";
    fill(
      list,
      error && h("div.ot-more", {}, error),
      matches.map(match),
      total > matches.length && h("div.ot-more", {}, "Enter steps through all of them."),
    );
    const chosen = list.querySelector('[aria-selected="true"]');
    if (chosen) list.scrollTop = chosen.offsetTop - list.clientHeight / 2;
  });
  return { element: h("div.ot-finder", {}, input, tally, list), input };
}
