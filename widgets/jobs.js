// The status line of a background job.
import { fill, h, panel } from "./dom.js";

export default panel("job", (root, model, watch) => {
  const sign = h("b.ot-sign");
  const message = h("span.ot-message", { role: "status" });
  const meter = h("progress");
  const cancel = h("button.ot-button", { onclick: () => model.send({ action: "cancel" }) }, "Cancel");
  root.append(sign, message, meter, cancel);
  watch("state message _fraction _ok", () => {
    const [state, ok, fraction] = ["state", "_ok", "_fraction"].map((name) => model.get(name));
    Object.assign(root.dataset, { state, ok });
    root.hidden = !model.get("message");
    meter.hidden = cancel.hidden = state !== "running";
    sign.hidden = ok === null;
    fill(sign, ok ? "✔" : "✘");
    fill(message, (message.title = model.get("message")));
    if (fraction === null) meter.removeAttribute("value");
    else meter.value = fraction;
  });
});
