// Where the map looks: Web Mercator, so that tiles fit, with dragging, wheel and pinch.

export const EQUATOR_M = 40_075_016.686;
const WIDEST_M_PER_PIXEL = 20_000;
const CLOSEST_M_PER_PIXEL = 0.1;

/** Metres east and south of 0°, 0°. */
export const mercator = ([longitude, latitude]) => [
  (longitude / 360) * EQUATOR_M,
  (-Math.asinh(Math.tan((latitude * Math.PI) / 180)) / (2 * Math.PI)) * EQUATOR_M,
];

export class View {
  centre = [0, 0];
  metres = 1; // of the projection, per pixel
  moved = false;
  #pointers = new Map();
  #travel = 0;

  constructor(element, redraw) {
    this.element = element;
    this.redraw = redraw;
    element.addEventListener("pointerdown", (event) => {
      this.#pointers.set(event.pointerId, this.pixelOf(event));
      this.#travel = 0;
    });
    element.addEventListener("pointermove", (event) => this.#drag(event));
    for (const end of ["pointerup", "pointercancel", "pointerleave"]) {
      element.addEventListener(end, (event) => this.#pointers.delete(event.pointerId));
    }
    element.addEventListener("dragstart", (event) => event.preventDefault());
    // A drag that ends on a box is not a click on it.
    element.addEventListener(
      "click",
      (event) => event.detail && this.#travel > 5 && event.preventDefault(),
      true,
    );
    element.addEventListener(
      "wheel",
      (event) => {
        if (document.documentElement.scrollHeight > innerHeight && !event.ctrlKey) return; // the page scrolls instead
        event.preventDefault();
        this.zoom(event.deltaY < 0 ? 1.25 : 0.8, this.pixelOf(event));
      },
      { passive: false },
    );
  }

  measure() {
    this.size = [this.element.clientWidth, this.element.clientHeight];
  }

  pixelOf(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  pixel = (point) => point.map((value, k) => (value - this.centre[k]) / this.metres + this.size[k] / 2);
  point = (pixel) => pixel.map((value, k) => (value - this.size[k] / 2) * this.metres + this.centre[k]);

  get groundMetres() {
    return this.metres / Math.cosh((this.centre[1] / EQUATOR_M) * 2 * Math.PI);
  }

  fit(points, margin) {
    if (!points.length) return;
    const extent = (k, pick) => points.reduce((best, point) => pick(best, point[k]), points[0][k]);
    const [low, high] = [Math.min, Math.max].map((pick) => [extent(0, pick), extent(1, pick)]);
    this.centre = low.map((value, k) => (value + high[k]) / 2);
    this.metres = Math.max(
      ...low.map((value, k) => Math.max(high[k] - value, 100) / Math.max(1, this.size[k] - 2 * margin)),
    );
  }

  zoom(factor, about = this.size.map((length) => length / 2)) {
    const fixed = this.point(about);
    this.metres = Math.min(WIDEST_M_PER_PIXEL, Math.max(CLOSEST_M_PER_PIXEL, this.metres / factor));
    this.#shift(about, this.pixel(fixed));
  }

  #shift(to, from) {
    this.centre = this.centre.map((value, k) => value - (to[k] - from[k]) * this.metres);
    this.moved = true;
    this.redraw();
  }

  #drag(event) {
    const from = this.#pointers.get(event.pointerId);
    if (!from) return;
    const to = this.pixelOf(event);
    const apart = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]);
    this.#pointers.set(event.pointerId, to);
    this.#travel += apart(to, from);
    const [, second] = [...this.#pointers].find(([id]) => id !== event.pointerId) ?? [];
    if (second) this.zoom(apart(to, second) / Math.max(1, apart(from, second)), second);
    else if (this.#travel > 5) this.#shift(to, from);
  }
}
