// Small helpers for building pages. Text always goes in as text, never as markup.

/** h("div.a.b", {title, onclick}, ...children) */
export function h(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "role" || name.includes("-")) element.setAttribute(name, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value); // as a property, a result of false would cancel the event
    else element[name] = value;
  }
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export const counted = (number, noun, nouns = `${noun}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : nouns}`;

export function setTrait(model, name, value) {
  model.set(name, value);
  model.save_changes();
}

/** A click on what is selected already changes no trait, yet it should bring the node back and start its work anew. */
export function select(model, root, value) {
  if (value !== model.get("selected")) return setTrait(model, "selected", value);
  model.send({ action: "again" });
  root.dispatchEvent(new Event("ot-again", { bubbles: true })); // for the pictures around it
}

/**
 * anywidget gives a module two seconds to load. On a busy machine it can take longer: the panel is then drawn,
 * but every message from Python is dropped, for good. This routes them past that check, and asks for what was lost.
 */
async function keepListening(model) {
  const inner = await model.widget_manager.get_model(model.get("_comm_id"));
  const dropping = await inner._handle_comm_msg({ content: { data: {} } }).then(() => false, () => true);
  if (!dropping) return;
  const plain = Object.getPrototypeOf(inner.constructor.prototype); // ipywidgets' own model
  inner.comm.on_msg(plain._handle_comm_msg.bind(inner));
  inner.comm.send({ method: "request_state" }, {});
}

/** Makes an anywidget of `build(root, model, watch)`. `watch(names, f)` calls f now and on each change. */
export function panel(kind, build) {
  return {
    initialize({ model }) {
      keepListening(model).catch(() => {}); // a host without ipywidgets' models has no such fault
    },
    render({ model, el }) {
      const undo = [];
      const listen = (event, callback) => {
        model.on(event, callback);
        undo.push(() => model.off(event, callback));
      };
      const watch = (names, callback) => {
        for (const name of names.split(" ")) listen(`change:${name}`, callback);
        callback();
      };
      const root = h(`div.ot-${kind}`);
      const banner = h("div.ot-error", { role: "alert" });
      // MathJax would typeset a `$` in a name, and Jupyter would take our keys as its own shortcuts.
      el.classList.add("ot-panel", `ot-${kind}-panel`, "tex2jax_ignore", "mathjax_ignore");
      el.dataset.lmSuppressShortcuts = "true";
      el.append(banner, root);
      watch("_error", () => showError(banner, model));
      undo.push(build(root, model, watch, listen));
      return () => undo.forEach((step) => step?.());
    },
  };
}

function showError(banner, model) {
  const text = model.get("_error") ?? "";
  const [summary, trace] = text.split(/\n(?=Traceback \(most)/, 2);
  banner.hidden = !text;
  fill(
    banner,
    trace
      ? h("details", {}, h("summary", {}, summary), h("pre", {}, text.slice(summary.length + 1)))
      : h("div", {}, summary),
    h("button.ot-button", { "aria-label": "Dismiss", onclick: () => setTrait(model, "_error", "") }, "×"),
  );
}

export async function copyText(text, button) {
  // The clipboard API is missing on plain http, where many notebook servers run.
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else {
    const field = h("textarea", { value: text });
    button.after(field);
    field.select();
    document.execCommand("copy");
    field.remove();
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1200);
}
