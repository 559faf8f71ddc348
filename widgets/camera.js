// Pan and zoom: which part of a picture the stage shows.

const MIN_SCALE = 0.03;
const MAX_SCALE = 3;
const READABLE = 0.6; // a picture that would have to be smaller than this starts at its top instead
const DRAG_PIXELS = 4;

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  dragged = false; // whether the last press moved, so that its click is not a choice
  touched = false; // whether the user has chosen a view, which a resize must then leave alone

  /** `sheet` is the element that moves inside `stage`. */
  constructor(stage, sheet, { takesWheel, onMove }) {
    Object.assign(this, { stage, sheet, onMove });
    const pointers = new Map();
    let start = null;
    stage.addEventListener("pointerdown", (event) => {
      if (event.button === 2) return;
      if (event.isPrimary) pointers.clear();
      pointers.set(event.pointerId, (start = this.#point(event)));
      this.dragged = false;
    });
    stage.addEventListener("pointermove", (event) => {
      const before = pointers.get(event.pointerId);
      if (!before || !event.buttons) return;
      const now = this.#point(event);
      if (!this.dragged && Math.hypot(now.x - start.x, now.y - start.y) < DRAG_PIXELS) return;
      this.dragged = true;
      stage.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, now);
      const other = [...pointers.values()].find((point) => point !== now);
      const gap = (point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
      if (other) this.zoom(gap(now) / gap(before), other);
      else this.pan(now.x - before.x, now.y - before.y);
    });
    for (const name of ["pointerup", "pointercancel"]) {
      stage.addEventListener(name, (event) => pointers.delete(event.pointerId));
    }
    const onWheel = (event) => {
      const zooming = event.ctrlKey || event.metaKey;
      // Until the picture is clicked the wheel scrolls the notebook, or readers would be trapped in it.
      if (!zooming && !takesWheel()) return;
      const unit = event.deltaMode ? 30 : 1;
      const [across, down] = [event.deltaX * unit, event.deltaY * unit];
      if (zooming) this.zoom(Math.exp(-Math.max(-25, Math.min(down, 25)) / 110), this.#point(event));
      else if (this.sees(sheet)) return; // nothing to scroll to, so the notebook may have it
      else if (event.shiftKey) this.scroll(across || down, 0);
      else this.scroll(across, down);
      event.preventDefault();
    };
    stage.addEventListener("wheel", onWheel, { passive: false });
  }

  #point(event) {
    const corner = this.stage.getBoundingClientRect();
    return { x: event.clientX - corner.left, y: event.clientY - corner.top };
  }

  #apply() {
    this.sheet.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    this.stage.classList.toggle("ot-distant", this.scale < 0.45);
    this.onMove();
  }

  /** Where an element is on the stage. */
  place(element) {
    const [box, corner] = [element.getBoundingClientRect(), this.stage.getBoundingClientRect()];
    return { x: box.left - corner.left, y: box.top - corner.top, width: box.width, height: box.height };
  }

  pan(across, down) {
    this.x += across;
    this.y += down;
    this.touched = true;
    this.#apply();
  }

  /** Pan, but no further than to the picture's end. */
  scroll(across, down) {
    const { x, y, width, height } = this.place(this.sheet);
    const limited = (by, start, size, room) => Math.max(Math.min(by, Math.max(start + size - room, 0)), Math.min(start, 0));
    this.pan(-limited(across, x, width, this.stage.clientWidth), -limited(down, y, height, this.stage.clientHeight));
  }

  zoom(factor, at = { x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2 }) {
    const scale = Math.min(Math.max(this.scale * factor, MIN_SCALE), MAX_SCALE);
    const change = scale / this.scale;
    this.scale = scale;
    this.pan((at.x - this.x) * (1 - change), (at.y - this.y) * (1 - change));
  }

  /** Show the whole picture, or with `readable` as much of its top as leaves the text legible. */
  fit({ readable = false } = {}) {
    const { clientWidth: width, clientHeight: height } = this.stage;
    const [wide, high] = [this.sheet.offsetWidth, this.sheet.offsetHeight];
    if (!width || !wide) return;
    this.scale = Math.min(width / wide, height / high, 1.15);
    if (readable && this.scale < READABLE) this.scale = Math.min(Math.max(width / wide, READABLE), 0.85);
    this.x = (width - wide * this.scale) / 2;
    this.y = Math.max((height - high * this.scale) / 2, 0);
    this.touched = !readable;
    this.#apply();
  }

  center(element) {
    if (this.scale < 0.8) this.zoom(0.95 / this.scale);
    const { x, y, width, height } = this.place(element);
    // Near the picture's top or bottom, stop short of the middle: beyond it there is nothing to see.
    const spare = this.stage.clientHeight - this.sheet.offsetHeight * this.scale;
    const wanted = this.y + this.stage.clientHeight / 2 - y - height / 2;
    const top = spare > 0 ? spare / 2 : Math.min(Math.max(wanted, spare), 0);
    this.pan(this.stage.clientWidth / 2 - x - width / 2, top - this.y);
  }

  /** Move as little as it takes to bring an element in. Of one too large, its top left corner. */
  bring(element, margin = 24) {
    const { x, y, width, height } = this.place(element);
    const shift = (start, size, room) => Math.max(Math.min(0, room - margin - start - size), margin - start);
    this.pan(shift(x, width, this.stage.clientWidth), shift(y, height, this.stage.clientHeight));
  }

  sees(element) {
    const { x, y, width, height } = this.place(element);
    return x > -1 && y > -1 && x + width < this.stage.clientWidth + 1 && y + height < this.stage.clientHeight + 1;
  }
}
