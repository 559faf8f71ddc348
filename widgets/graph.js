// The picture. Python lays it out and sends SVG; this moves it about and reports clicks and keys.
import { Camera } from "./camera.js";
import { fill, h, setTrait } from "./dom.js";
import { buildFinder } from "./finder.js";
import { buildSaver } from "./saver.js";

const SVG = "http://www.w3.org/2000/svg";
const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
const HELP = [
  ["click", "select a node; open or close a group"],
  ["drag, wheel", "move (the wheel works after a click)"],
  ["Ctrl + wheel, + −", "zoom"],
  ["arrows, Enter", "go from box to box; select or open"],
  ["Backspace", "close the group around the box"],
  ["f  /  n  Esc", "fit, search, neighbours, select nothing"],
  ["2×3", "a float32 shape; other types are named"],
  ["ƒ", "computed from constants alone"],
];

/** With `live` false there is no Python behind it, so the buttons that need a new layout are left out. */
export function buildGraph(root, model, watch, listen, { live = true } = {}) {
  const sheet = h("div.ot-canvas");
  const label = "The model's graph. Arrow keys move between boxes.";
  const stage = h("div.ot-stage", { tabIndex: 0, role: "application", "aria-label": label }, sheet);
  const camera = new Camera(stage, sheet, {
    takesWheel: () => !live || root.contains(document.activeElement),
    onMove: drawTrail,
  });
  const trail = h("div.ot-trail");
  const finder = buildFinder(model, watch, () => stage.focus({ preventScroll: true }));
  const legend = h("div.ot-legend");
  const help = h("dl.ot-help", { hidden: true }, HELP.map(([keys, use]) => [h("dt", {}, keys), h("dd", {}, use)]));
  const voice = h("span.ot-voice", { "aria-live": "polite" });
  let shown; // which model is drawn
  let cursor = null; // the key of the box that the keyboard is on
  let framed = false; // false until the stage has had a size to fit the picture to

  const keyed = (key) => sheet.querySelector(`[data-key="${key}"]`);
  const outline = (element) => element.querySelector(".ot-shape, .ot-outline");
  const chosen = () => sheet.querySelector(`.ot-box[data-node="${model.get("selected")}"]`);
  const focus = () => chosen() ?? sheet.querySelector(`.ot-box[data-node="${model.get("_beside")}"]`);
  const button = (text, title, onclick) => h("button.ot-button", { title, "aria-label": title, onclick }, text);
  const setSteps = (steps) => setTrait(model, "neighborhood", steps);
  const toggleNear = () => setSteps(model.get("neighborhood") ? 0 : 2);
  const near = button("Neighbours", "Only the nodes around the selected one (n)", toggleNear);
  const steps = h("input.ot-input.ot-reach", { type: "number", min: 1, max: 20, title: "Steps" });
  steps.addEventListener("change", () => steps.checkValidity() && steps.value && setSteps(Number(steps.value)));
  const folders = [
    button("Fold", "Back to the first picture", () => model.send({ action: "fold" })),
    button("Unfold", "Open as many groups as fit", () => model.send({ action: "unfold" })),
  ];
  const tools = h(
    "div.ot-tools",
    {},
    button("+", "Zoom in (+)", () => camera.zoom(1.3)),
    button("−", "Zoom out (−)", () => camera.zoom(1 / 1.3)),
    button("Fit", "Fit to view (f)", () => camera.fit()),
    button("?", "Keys and signs", () => (help.hidden = !help.hidden)),
  );
  root.append(
    h("div.ot-bar", {}, finder.element, live && [near, steps, folders, buildSaver(model, listen)]),
    h("div.ot-window", {}, stage, trail, tools, help, voice),
    legend,
  );

  function frame() {
    framed = stage.clientWidth > 0;
    camera.fit({ readable: true });
    const boxes = [...sheet.querySelectorAll(".ot-box")];
    const top = boxes.sort((a, b) => camera.place(a).y - camera.place(b).y)[0];
    if (focus()) {
      if (!camera.sees(focus()) || camera.scale < 0.8) camera.center(focus());
    } else if (top && !camera.sees(top)) camera.bring(top, 12);
  }

  /** What should stay where it is across a new layout: the clicked group, or else what the user looks at. */
  function anchors(key) {
    const middle = ({ x, y }) => Math.hypot(x - stage.clientWidth / 2, y - stage.clientHeight / 2);
    const all = [...sheet.querySelectorAll("[data-key]")].map((element) => {
      const place = camera.place(outline(element));
      const selected = element === focus() && camera.sees(element);
      const rank = element.dataset.key === key ? -2 : selected ? -1 : middle(place);
      return { key: element.dataset.key, rank, ...place };
    });
    return all.sort((a, b) => a.rank - b.rank);
  }

  function draw() {
    const picture = model.get("_picture");
    const before = anchors(picture.anchor);
    // The only markup that is not built here. draw/svg.py escapes every name in it.
    sheet.innerHTML = picture.svg ?? "";
    drawLegend(picture.legend);
    if (!framed || picture.shown !== shown || picture.fit) {
      if (live && picture.shown !== shown) requestAnimationFrame(() => model.send({ action: "seen" }));
      shown = picture.shown;
      frame();
    } else {
      const anchor = before.find(({ key }) => keyed(key));
      if (anchor) hold(anchor, anchor.key === picture.anchor);
      if (picture.reveal && focus() && !(anchor?.rank === -1 && camera.sees(focus()))) camera.center(focus());
      else if (!anchor || (!picture.anchor && !camera.touched)) frame();
      glide(before);
    }
    highlight();
  }

  function hold(before, clicked) {
    const element = keyed(before.key);
    const now = camera.place(outline(element));
    const touched = camera.touched;
    camera.pan(before.x + before.width / 2 - now.x - now.width / 2, before.y - now.y);
    camera.touched = touched || clicked;
    if (!clicked) return;
    const room = stage.clientWidth - 32;
    if (now.width > room && camera.scale > 0.6) {
      camera.zoom(Math.max(room / now.width, 0.6 / camera.scale), { x: before.x + before.width / 2, y: before.y });
    }
    const { x, y, width } = camera.place(outline(element));
    const across = Math.max(Math.min(0, room + 16 - x - width), 16 - x);
    const hidden = y > stage.clientHeight - 120 && element.matches(".ot-open");
    camera.pan(width <= room + 1 ? across : 0, hidden ? stage.clientHeight / 2 - y : 0);
    if (element.matches(".ot-box") && !camera.sees(element)) camera.center(element); // closed from far inside
  }

  /** Boxes slide from where they were and new things fade in, so that the eye can follow. */
  function glide(before) {
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    const was = new Map(before.map((place) => [place.key, place]));
    const moves = [...sheet.querySelectorAll(".ot-box")].map((box) => [box, camera.place(outline(box))]);
    const still = ([box, now]) => Math.hypot(was.get(box.dataset.key)?.x - now.x, was.get(box.dataset.key)?.y - now.y) < 1;
    if (moves.every(still) || moves.length > 200) return;
    const timing = { duration: 200, easing: "ease-out" };
    for (const [box, now] of moves) {
      const old = was.get(box.dataset.key);
      const translate = old && [`${(old.x - now.x) / camera.scale}px ${(old.y - now.y) / camera.scale}px`, "0 0"];
      box.animate(old ? { translate } : { opacity: [0, 1] }, timing);
    }
    for (const part of sheet.querySelectorAll(".ot-link, .ot-label")) part.animate({ opacity: [0, 0, 1] }, timing);
  }

  /** The open groups that the middle of the stage is in, where their own titles are out of sight. */
  function drawTrail() {
    const [across, down] = [stage.clientWidth / 2, stage.clientHeight / 2];
    const around = [...sheet.querySelectorAll(".ot-open")].filter((group) => {
      const { x, y, width, height } = camera.place(group);
      return (x < -20 || y < -8) && x < across && y < down && x + width > across && y + height > down;
    });
    const crumb = (group) => {
      const title = sheet.querySelector(`[data-closes="${group.dataset.key}"] text`)?.textContent;
      return button(title, `Close ${title}`, () => live && toggle(group));
    };
    fill(trail, around.map(crumb));
  }

  function drawLegend({ title = "", keys = [] } = {}) {
    const key = ([name, tone, tint]) => h("span", {}, h("i", { style: `--tone:${tone};--tint:${tint * 100}%` }), name);
    fill(legend, title && h("b", {}, title), keys.map(key));
  }

  function highlight() {
    const { boxes = {}, holder, total } = model.get("_found");
    const selected = chosen() ?? (model.get("selected") === null ? null : keyed(holder));
    const beside = selected ? null : focus();
    stage.classList.toggle("ot-searching", total > 0);
    for (const old of sheet.querySelectorAll(".ot-hits")) old.remove();
    for (const box of sheet.querySelectorAll("[data-key]")) {
      const hits = boxes[box.dataset.key] ?? 0;
      box.classList.toggle("ot-selected", box === selected);
      box.classList.toggle("ot-beside", box === beside);
      box.classList.toggle("ot-cursor", box.dataset.key === cursor);
      box.classList.toggle("ot-hit", hits > 0);
      if (hits && box.matches(".ot-is-group")) {
        const text = box.appendChild(document.createElementNS(SVG, "text"));
        text.setAttribute("class", "ot-hits");
        text.setAttribute("y", -5);
        text.textContent = `${hits} found`;
      }
    }
    for (const link of sheet.querySelectorAll(".ot-link")) {
      link.classList.toggle("ot-selected", [link.dataset.source, link.dataset.target].includes(selected?.dataset.key));
    }
  }

  function toggle(element) {
    model.send({ action: "toggle", key: element.dataset.key, opened: !element.matches(".ot-open"), shown });
  }

  function activate(box) {
    const node = box.dataset.node ?? box.dataset.far;
    if (box.dataset.far === String(model.get("selected"))) model.send({ action: "reveal" });
    if (box.matches(".ot-is-group, .ot-open")) toggle(box);
    if (node !== undefined) {
      setTrait(model, "selected", Number(node));
      model.send({ action: "click", node: Number(node) });
    } else if (!box.matches(".ot-is-group, .ot-open")) setTrait(model, "selected", null);
  }

  stage.addEventListener("click", (event) => {
    const target = event.target.closest(".ot-box") ?? keyed(event.target.closest(".ot-handle")?.dataset.closes);
    stage.focus({ preventScroll: true });
    // The second click of a double one would undo the first, or hit whatever has moved under the pointer.
    if (camera.dragged || event.detail > 1) return;
    cursor = target?.dataset.key ?? null;
    if (target) activate(target);
    else setTrait(model, "selected", null);
  });

  function move([across, down]) {
    const boxes = [...sheet.querySelectorAll(".ot-box")];
    const from = keyed(cursor) ?? chosen();
    const middle = (box) => {
      const { x, y, width, height } = camera.place(outline(box));
      return [x + width / 2, y + (box.matches(".ot-open") ? 0 : height / 2)];
    };
    const [x0, y0] = from ? middle(from) : [stage.clientWidth / 2, down < 0 ? stage.clientHeight : -1e4];
    const end = down > 0 ? ["source", "target"] : ["target", "source"];
    const links = down && from ? sheet.querySelectorAll(`[data-${end[0]}="${from.dataset.key}"]`) : [];
    const linked = [...links].map((link) => keyed(link.dataset[end[1]]));
    const cost = (box) => {
      const [x, y] = middle(box);
      const [ahead, aside] = across ? [(x - x0) * across, y - y0] : [(y - y0) * down, x - x0];
      return !from ? Math.hypot(ahead, aside) : ahead > 1 ? ahead + 3 * Math.abs(aside) : Infinity;
    };
    const [best] = (linked.length ? linked : boxes).map((box) => ({ box, cost: cost(box) })).sort((a, b) => a.cost - b.cost);
    if (!best || (best.cost === Infinity && !linked.length)) return;
    cursor = best.box.dataset.key;
    voice.textContent = [...best.box.querySelectorAll("text")].map((text) => text.textContent).join(" ");
    camera.bring(best.box, 60);
    highlight();
  }

  function closeAround() {
    const from = keyed(cursor) ?? chosen();
    const group = from?.matches(".ot-open") ? from : keyed(from?.dataset.frame);
    if (!group) return;
    cursor = group.dataset.key;
    toggle(group);
  }

  const actions = {
    Enter: () => keyed(cursor) && activate(keyed(cursor)),
    " ": () => actions.Enter(),
    Backspace: closeAround,
    Escape: () => setTrait(model, "selected", null),
    "+": () => camera.zoom(1.3),
    "=": () => camera.zoom(1.3),
    "-": () => camera.zoom(1 / 1.3),
    f: () => camera.fit(),
    n: () => near.click(),
    "/": () => finder.input.focus(),
    "?": () => (help.hidden = !help.hidden),
  };
  stage.addEventListener("keydown", (event) => {
    const direction = DIRECTIONS[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(direction || actions[event.key])) return;
    event.preventDefault();
    event.stopPropagation();
    if (direction && event.shiftKey) camera.scroll(80 * direction[0], 80 * direction[1]);
    else if (direction) move(direction);
    else actions[event.key]();
  });

  watch("_picture", draw);
  watch("_found _beside", highlight);
  watch("selected", () => {
    const box = chosen();
    if (box && box.dataset.key !== cursor && framed && (!camera.sees(box) || camera.scale < 0.8)) camera.center(box);
    if (model.get("selected") !== null) cursor = box?.dataset.key ?? `n${model.get("selected")}`;
    highlight();
  });
  watch("selected neighborhood", () => {
    const count = model.get("neighborhood");
    near.disabled = !count && model.get("selected") === null;
    near.setAttribute("aria-pressed", count > 0);
    Object.assign(steps, { hidden: !count, value: count });
    for (const folder of folders) folder.hidden = count > 0;
  });
  const resized = new ResizeObserver(() => stage.clientWidth && !(framed && camera.touched) && frame());
  resized.observe(stage);
  const again = ({ target }) => (root.closest(".ot-frame") ?? document).contains(target) && model.send({ action: "reveal" });
  document.addEventListener("ot-again", again);
  return () => {
    resized.disconnect();
    document.removeEventListener("ot-again", again);
  };
}
