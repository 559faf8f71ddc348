// Sends files to a `Receiver` in Python, a piece at a time.
import { fill, h, setTrait } from "./dom.js";

const CHUNK_BYTES = 4 << 20;

/** The [path, file] pairs of something that was dropped, which may be a folder. */
async function filesIn(entry) {
  const promised = (owner, method) => new Promise((resolve, reject) => owner[method](resolve, reject));
  if (entry.isFile) return [[entry.fullPath.slice(1), await promised(entry, "file")]];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await promised(reader, "readEntries")).length; ) {
    for (const inner of batch) found.push(...(await filesIn(inner)));
  }
  return found;
}

/** Takes what is dropped on `root`. Returns a `status` element, and `button(label, title, pickerProperties)`. */
export function uploader(root, model, listen) {
  const status = h("span.ot-note", { role: "status" });
  let answered = null;
  let busy = false;
  listen("msg:custom", (message) => "written" in message && answered?.(message.written));

  async function upload(listing) {
    if (busy) return;
    busy = true;
    try {
      const files = await listing;
      if (!files.length) return;
      const total = files.reduce((sum, [, file]) => sum + file.size, 0);
      let sent = 0;
      model.send({ action: "begin" });
      for (const [name, file] of files) {
        for (let start = 0; start === 0 || start < file.size; start += CHUNK_BYTES) {
          const written = new Promise((resolve) => (answered = resolve));
          const piece = await file.slice(start, start + CHUNK_BYTES).arrayBuffer();
          model.send({ action: "chunk", name }, undefined, [piece]);
          if (!(await written)) return;
          sent += piece.byteLength;
          fill(status, `Uploading ${Math.round((100 * sent) / (total || 1))}%`);
        }
      }
      model.send({ action: "end" });
    } catch (error) {
      setTrait(model, "_error", `Cannot read that file: ${error.message}`);
    } finally {
      busy = false;
      fill(status);
    }
  }

  for (const name of ["dragover", "drop"]) {
    root.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      if (name !== "drop") return;
      const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
      upload(Promise.all(entries.map(filesIn)).then((lists) => lists.flat()));
    });
  }

  function button(label, title, properties) {
    const onchange = async () => {
      await upload([...picker.files].map((file) => [file.webkitRelativePath || file.name, file]));
      picker.value = "";
    };
    const picker = h("input", { type: "file", hidden: true, onchange, ...properties });
    return [h("button.ot-button", { title, onclick: () => picker.click() }, label), picker];
  }

  return { status, button };
}
