// The samples, a box for a path, and an upload in pieces.
import { fill, h, panel, setTrait } from "./dom.js";

const CHUNK_BYTES = 4 << 20;

export default panel("opener", (root, model, _watch, listen) => {
  let answered = null;
  listen("msg:custom", (message) => answered?.(message.written));
  const ask = (message) => {
    setTrait(model, "_error", "");
    model.send(message);
  };

  async function upload(files) {
    if (answered || !files.length) return;
    const total = files.reduce((sum, file) => sum + file.size, 0);
    let sent = 0;
    ask({ action: "begin" });
    try {
      for (const file of files) {
        for (let start = 0; start === 0 || start < file.size; start += CHUNK_BYTES) {
          const written = new Promise((resolve) => (answered = resolve));
          const piece = await file.slice(start, start + CHUNK_BYTES).arrayBuffer();
          model.send({ action: "chunk", name: file.name }, undefined, [piece]);
          if (!(await written)) return;
          sent += piece.byteLength;
          fill(status, `Uploading ${Math.round((100 * sent) / (total || 1))}%`);
        }
      }
      model.send({ action: "end" });
    } catch (error) {
      setTrait(model, "_error", `Cannot read that file: ${error.message}`);
    } finally {
      answered = null;
      picker.value = "";
      fill(status);
    }
  }

  const path = h("input.ot-input", { placeholder: "A path, a URL or hf://owner/repo/file", "aria-label": "Path or URL" });
  const open = () => path.value.trim() && ask({ action: "path", path: path.value });
  path.onkeydown = (event) => event.key === "Enter" && open();
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => upload([...picker.files]) });
  const status = h("span.ot-note", { role: "status" });
  const title = "A model and its weights files. You can also drop them here.";
  const sample = ({ name, about }) =>
    h("button.ot-sample", { onclick: () => ask({ action: "sample", name }) }, h("b", {}, name), about);
  for (const name of ["dragover", "drop"]) {
    root.addEventListener(name, (event) => {
      event.preventDefault();
      event.stopPropagation();
      if (name === "drop") upload([...event.dataTransfer.files]);
    });
  }
  fill(
    root,
    h(
      "div.ot-bar",
      {},
      path,
      h("button.ot-button", { onclick: open }, "Open"),
      h("button.ot-button", { title, onclick: () => picker.click() }, "Upload…"),
      picker,
      status,
    ),
    h("div.ot-samples", {}, model.get("_samples").map(sample)),
  );
});
