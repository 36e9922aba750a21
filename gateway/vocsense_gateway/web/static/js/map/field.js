// A grid of values as a picture. `grid.corners` run south-west, south-east, north-east, north-west; row 0 is south.

import { h, svg } from "../dom.js";
import { mercator } from "./view.js";

const PICTURE_PIXELS = 900;
const HATCH = new Uint32Array(Uint8Array.of(140, 148, 162, 150).buffer)[0];

export class Field {
  /**
   * With `smooth`, values are interpolated between cell centres and then classed, as filled contours are.
   * With `hatched`, masked cells are striped, so that they cannot pass for clean air.
   */
  constructor(grid, values, scale, { smooth, hatched } = {}) {
    this.grid = grid;
    this.corners = grid.corners.map(mercator);
    this.picture = paint(grid, values, scale, smooth, hatched);
  }

  /** From columns and rows to pixels. */
  #matrix(view) {
    const [origin, east, , north] = this.corners.map(view.pixel);
    const step = (corner, count) => corner.map((value, k) => (value - origin[k]) / count);
    return new DOMMatrix([...step(east, this.grid.columns), ...step(north, this.grid.rows), ...origin]);
  }

  covers(point) {
    return point.every(
      (at, k) =>
        this.corners.some((corner) => corner[k] < at) && this.corners.some((corner) => corner[k] > at),
    );
  }

  draw(view) {
    const { columns: width, rows: height } = this.grid;
    return svg("image", {
      href: this.picture,
      width,
      height,
      preserveAspectRatio: "none",
      transform: this.#matrix(view),
    });
  }

  cellAt(view, [x, y]) {
    const point = this.#matrix(view).inverse().transformPoint({ x, y });
    const [row, column] = [Math.floor(point.y), Math.floor(point.x)];
    if (row < 0 || column < 0 || row >= this.grid.rows || column >= this.grid.columns) return null;
    const outline = svg("rect.cell", {
      x: column,
      y: row,
      width: 1,
      height: 1,
      transform: this.#matrix(view),
    });
    return { row, column, outline };
  }
}

function paint({ rows, columns }, values, { edges, colours }, smooth, hatched) {
  const fine = Math.max(1, Math.floor(PICTURE_PIXELS / Math.max(rows, columns)));
  const picture = new ImageData(columns * fine, rows * fine);
  const pixels = new Uint32Array(picture.data.buffer);
  const palette = new Uint32Array(Uint8Array.from(colours.flatMap((colour) => [...colour, 255])).buffer);
  const offsets = Float64Array.from({ length: fine }, (_, i) => (smooth ? (i + 0.5) / fine - 0.5 : 0));
  if (hatched)
    for (let i = 0; i < pixels.length; i++)
      if (((i % picture.width) + Math.floor(i / picture.width)) % 12 < 2) pixels[i] = HATCH;
  values.forEach((cells, row) =>
    cells.forEach((own, column) => {
      if (own == null) return;
      // A masked neighbour counts as the cell itself.
      const near = Float64Array.from(
        { length: 9 },
        (_, i) => values[row + Math.floor(i / 3) - 1]?.[column + (i % 3) - 1] ?? own,
      );
      for (let y = 0; y < fine; y++) {
        const up = offsets[y] < 0 ? -3 : 3;
        const dy = Math.abs(offsets[y]);
        const middle = own + (near[4 + up] - own) * dy;
        for (let x = 0; x < fine; x++) {
          const side = offsets[x] < 0 ? 3 : 5;
          const value =
            middle + (near[side] + (near[side + up] - near[side]) * dy - middle) * Math.abs(offsets[x]);
          let band = 0;
          while (band < edges.length && value >= edges[band]) band++;
          pixels[(row * fine + y) * picture.width + column * fine + x] = palette[band];
        }
      }
    }),
  );
  const canvas = h("canvas", { width: picture.width, height: picture.height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas.toDataURL();
}
