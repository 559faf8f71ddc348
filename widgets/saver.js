// The Save menu of the picture. Python makes the file, and the browser downloads it.
import { h } from "./dom.js";

const FILES = { "": "Save", ".svg": "SVG", ".png": "PNG", ".dot": "DOT", ".html": "Offline page", ".onnx": "Selection as ONNX" };

export function buildSaver(model, listen) {
  let waiting = 0; // every view hears the answer, and only the one that asked should act
  const options = Object.entries(FILES).map(([value, text]) => h("option", { value, hidden: !value }, text));
  const menu = h("select.ot-button.ot-saver", { "aria-label": "Save as" }, options);
  menu.onchange = () => {
    waiting += 1;
    model.send({ action: "download", suffix: menu.value });
    menu.value = "";
  };
  listen("msg:custom", ({ name }, buffers) => {
    if (!waiting) return;
    waiting -= 1;
    const href = URL.createObjectURL(new Blob(buffers));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  return menu;
}
