// What the explorer's buttons work with. Python owns the values: a box only asks for a change.
import { fill, h, panel, setTrait } from "./dom.js";
import { uploader } from "./upload.js";

export default panel("settings", (root, model, watch, listen) => {
  const { status, button } = uploader(root, model, listen);
  const set = (name, text) => model.send({ action: "set", name, text });
  const onkeydown = ({ key, target }) => key === "Enter" && target.blur(); // JupyterLab keeps Enter from a box
  const box = (label, title, onchange) =>
    h("input.ot-input", { "aria-label": label, title, spellcheck: false, onkeydown, onchange: ({ target }) => onchange(target.value) });
  const field = (kind, label, ...parts) => h(`div.ot-setting.ot-setting-${kind}`, {}, h("span.ot-note", {}, label), parts);

  const boxes = {
    device: box("Device", "The chip, device or provider", (text) => set("device", text)),
    flags: box("Flags", "The backend's flags, for every button", (text) => set("flags", text)),
    inputs: box("Inputs", "For Compare and Fix: an .npz or .npy file, a folder of samples, or a variable of this notebook", (text) => set("inputs", text)),
    original: box("Original", "For Compare and Fix: the model that this one was quantized or converted from", (text) => set("original", text)),
  };
  const out = box("Write to", "The folder for Compile, bug reports and the rewritten model", (text) => setTrait(model, "out", text));
  const mode = h("select.ot-input", { "aria-label": "What Compile emits", onchange: () => setTrait(model, "mode", mode.value) });
  const variables = h("datalist", { id: `ot-variables-${Math.random().toString(36).slice(2)}` });
  listen("msg:custom", (message) => message.variables && fill(variables, message.variables.map((value) => h("option", { value }))));

  /** A box that takes a path, a variable or an upload, with a tag that says what it holds. */
  function source(name, label, undo, upload) {
    boxes[name].setAttribute("list", variables.id);
    boxes[name].onfocus = () => model.send({ action: "variables", name });
    const tag = h("span.ot-whose", { role: "status" });
    const clear = h("button.ot-button", { "aria-label": undo, title: undo, onclick: () => model.send({ action: "clear", name }) }, "×");
    const show = ({ kind, label, about, given } = {}) => {
      Object.assign(tag, { textContent: label, title: about, hidden: !label }).dataset.kind = kind;
      clear.hidden = !given;
    };
    return { element: field(name, label, boxes[name], tag, clear, upload), show };
  }

  const inputs = source("inputs", "Inputs", "Go back to made-up inputs", button("Upload…", "An .npz file for each sample, or an .npy file", { accept: ".npz,.npy", multiple: true }));
  const original = source("original", "Original", "Compare the model with itself again", button("Upload…", "A model, with its weights files", { multiple: true }));
  // Most models have no original, so its box takes no room until it is wanted.
  const showOriginal = (wanted) => {
    original.element.hidden = !wanted;
    offer.hidden = wanted;
  };
  const offer = h("button.ot-button", { title: boxes.original.title, onclick: () => (showOriginal(true), boxes.original.focus()) }, "Original…");
  const device = field("device", "Device", boxes.device);
  const flags = field("flags", "Flags", boxes.flags, mode);
  inputs.element.append(offer, status, variables);
  fill(root, device, flags, inputs.element, original.element, field("out", "Write to", out));
  out.placeholder = "a folder";

  let before = {};
  watch("_shown", () => {
    const shown = model.get("_shown");
    for (const [name, input] of Object.entries(boxes)) {
      const { text = "", hint = "" } = shown[name] ?? {};
      if (text !== before[name]?.text || input !== document.activeElement) input.value = text;
      input.placeholder = hint;
    }
    before = shown;
    device.hidden = !shown.device;
    flags.hidden = !shown.flags;
    inputs.show(shown.inputs);
    original.show(shown.original);
    showOriginal(Boolean(shown.original?.wanted || shown.original?.given || document.activeElement === boxes.original));
  });
  watch("_modes mode", () => {
    const modes = Object.entries(model.get("_modes"));
    fill(mode, [["default target", ""], ...modes].map(([label, value]) => h("option", { value }, label)));
    mode.value = model.get("mode");
    mode.hidden = !modes.length;
  });
  watch("out", () => (out.value = model.get("out")));
});
