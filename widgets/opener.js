// The samples, a box for a path, and an upload.
import { fill, h, panel } from "./dom.js";
import { uploader } from "./upload.js";

export default panel("opener", (root, model, watch, listen) => {
  const { status, button } = uploader(root, model, listen);
  const path = h("input.ot-input", { placeholder: "A path, a URL or hf://owner/repo/file", "aria-label": "Path or URL" });
  const open = () => path.value.trim() && model.send({ action: "path", path: path.value });
  path.addEventListener("keydown", (event) => event.key === "Enter" && open());
  const sample = ({ name, about }) =>
    h("button.ot-sample", { onclick: () => model.send({ action: "sample", name }) }, h("b", {}, name), about);
  const samples = h("div.ot-samples", {}, model.get("_samples").map(sample));
  const lacking = h("div.ot-lacking");
  fill(
    root,
    h(
      "div.ot-bar",
      {},
      path,
      h("button.ot-button", { onclick: open }, "Open"),
      button("Upload…", "A model, its weights files, or both. You can also drop them here.", { multiple: true }),
      button("Upload a folder…", "A folder with a model, its weights, or both", { webkitdirectory: true }),
      status,
    ),
    lacking,
    samples,
  );
  watch("missing", () => {
    const names = model.get("missing");
    const more = names.length > 3 && ` and ${names.length - 3} more`;
    fill(lacking, "The weights are in ", h("code", {}, names.slice(0, 3).join(", ")), more, ". Upload them too, to compile or run the model.");
    lacking.hidden = !names.length;
    samples.hidden = !lacking.hidden;
  });
});
