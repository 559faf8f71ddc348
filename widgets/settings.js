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
    inputs: box("Inputs", "For Compare and Fix: an .npz or .npy file, a test-data folder, or a variable of this notebook", (text) => set("inputs", text)),
  };
  const out = box("Write to", "The folder for Compile, bug reports and the rewritten model", (text) => setTrait(model, "out", text));
  const mode = h("select.ot-input", { "aria-label": "What Compile emits", onchange: () => setTrait(model, "mode", mode.value) });
  const variables = h("datalist", { id: `ot-variables-${Math.random().toString(36).slice(2)}` });
  boxes.inputs.setAttribute("list", variables.id);
  boxes.inputs.onfocus = () => model.send({ action: "variables" });
  listen("msg:custom", (message) => message.variables && fill(variables, message.variables.map((value) => h("option", { value }))));
  const whose = h("span.ot-whose", { role: "status" });
  const clear = h("button.ot-button", { "aria-label": "Go back to made-up inputs", title: "Go back to made-up inputs", onclick: () => model.send({ action: "clear" }) }, "×");
  const upload = button("Upload…", "An .npz or .npy file", { accept: ".npz,.npy" });
  const device = field("device", "Device", boxes.device);
  const flags = field("flags", "Flags", boxes.flags, mode);
  fill(root, device, flags, field("inputs", "Inputs", boxes.inputs, variables, whose, clear, upload, status), field("out", "Write to", out));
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
    const { kind, label, about, given } = shown.inputs ?? {};
    Object.assign(whose, { textContent: label, title: about }).dataset.kind = kind;
    clear.hidden = !given;
  });
  watch("_modes mode", () => {
    const modes = Object.entries(model.get("_modes"));
    fill(mode, [["default target", ""], ...modes].map(([label, value]) => h("option", { value }, label)));
    mode.value = model.get("mode");
    mode.hidden = !modes.length;
  });
  watch("out", () => (out.value = model.get("out")));
});
