// The site map: tiles, a field, outlines, source areas and boxes, with its legend and wind.

import { get } from "../api.js";
import { css } from "../colours.js";
import { fill, h, rem as remInPixels, svg } from "../dom.js";
import { amount, compass, exact, number } from "../format.js";
import { state } from "../state.js";
import { iconButton } from "../widgets.js";
import { outlineNames, outlines, pathOf, scaleBar, shapesOf, tiles } from "./ground.js";
import { markers, roomKeeper } from "./markers.js";
import { mercator, View } from "./view.js";

const CALM_M_S = 0.5;
let siteShapes;

export class SiteMap {
  #scene = { boxes: [] };
  #layers = Object.fromEntries(
    ["tiles", "field", "outlines", "source", "names", "probe", "boxes"].map((name) => [
      name,
      svg(`g.map-${name}`),
    ]),
  );
  #surface = h(
    "div.surface",
    svg("svg", { role: "group", "aria-label": "Map" }, Object.values(this.#layers)),
  );
  #view = new View(this.#surface, () => this.#draw());
  #overlay = h("div.overlay");
  #tip = h("div.tip", { hidden: true });

  constructor() {
    const whole = () => {
      this.#view.moved = false;
      this.#draw();
    };
    this.element = h(
      "div.map",
      this.#surface,
      this.#overlay,
      this.#tip,
      h(
        "div.zoom",
        iconButton("plus", "Zoom in", () => this.#view.zoom(1.6)),
        iconButton("minus", "Zoom out", () => this.#view.zoom(1 / 1.6)),
        iconButton("fit", "Show the whole site", whole),
      ),
    );
    new ResizeObserver(() => this.#draw()).observe(this.#surface);
    this.#surface.onpointermove = this.#surface.onpointerdown = (event) => this.#probe(event);
    this.#surface.onpointerleave = (event) => event.pointerType === "mouse" && this.#probe(null);
  }

  /** A scene has boxes, and optionally: field, insets, describeCell, source (one or several), wind, caption. */
  async show(scene) {
    siteShapes ??= shapesOf((await get("outlines")).features);
    this.#scene = scene;
    this.#draw();
  }

  #draw() {
    const [view, layers] = [this.#view, this.#layers];
    const { boxes, field, insets = [], source, wind, caption } = this.#scene;
    const sources = [source].flat().filter(Boolean);
    view.measure();
    if (!view.size[0] || !siteShapes) return;
    const rem = remInPixels();
    const places = [...boxes, ...sources].map(({ place }) => mercator(place));
    // A site may have several grids, so the view is of the places on this one.
    const covered = places.filter((place) => field?.covers(place) ?? true);
    if (!view.moved)
      view.fit(
        covered.length > 2 || !field ? covered : field.corners,
        Math.max(2.6 * rem, (0.45 / Math.sqrt(Math.max(12, covered.length))) * Math.min(...view.size)),
      );
    const room = roomKeeper();
    const placed = boxes.length;
    this.element.classList.toggle("moved", view.moved);
    this.element.classList.toggle("tiled", Boolean(state.site.tiles));
    fill(layers.tiles, placed && state.site.tiles ? tiles(view, state.site.tiles) : null);
    fill(layers.field, [field, ...insets].map((one) => one?.draw(view)));
    fill(layers.outlines, outlines(view, siteShapes));
    fill(layers.boxes, markers(view, boxes, room, rem));
    fill(layers.source, sources.map((one) => sourceArea(view, one, room, rem)));
    fill(layers.names, outlineNames(view, siteShapes, room, rem));
    fill(
      this.#overlay,
      caption && h("div.caption", caption),
      wind && windDial(wind),
      placed ? scaleBar(view, rem) : null,
      state.site.tiles_credit && h("small.credit", state.site.tiles_credit),
    );
    this.#probe(null);
  }

  #probe(event) {
    const { field, insets = [], describeCell } = this.#scene;
    const pixel = event && !event.target.closest(".marker") && this.#view.pixelOf(event);
    const cells = pixel ? [field, ...insets].map((one) => one?.cellAt(this.#view, pixel)) : [];
    const finest = cells.findLastIndex(Boolean);
    const cell = cells[finest];
    const content = cell && describeCell(cell.row, cell.column, finest);
    fill(this.#layers.probe, content && cell.outline);
    this.#tip.hidden = !content;
    if (!content) return;
    fill(this.#tip, content);
    const size = [this.#tip.offsetWidth, this.#tip.offsetHeight];
    const [left, top] = pixel.map((at, k) =>
      Math.max(0, at + size[k] + 16 > this.#view.size[k] ? at - size[k] - 16 : at + 16),
    );
    this.#tip.style.translate = `${left}px ${top}px`;
  }
}

function sourceArea(view, { place, rings, label = "Likely source" }, room, rem) {
  const [x, y] = view.pixel(mercator(place));
  const drop = [-1.2, 1.2, -2.6, 2.6].find((rems) => room(x, y + rems * rem, 0.5 * label.length * rem, rem)) ?? -1.2;
  return [
    svg("path.area", {
      d: pathOf(
        view,
        rings.map((ring) => ring.map(mercator)),
      ),
    }),
    svg("path.cross", { d: `M${x - 0.6 * rem} ${y}h${1.2 * rem}M${x} ${y - 0.6 * rem}v${1.2 * rem}` }),
    svg("text.place", { x, y: y + (drop + 0.3) * rem }, label),
  ];
}

function windDial({ direction, speed, unit }) {
  const calm = speed != null && speed < CALM_M_S;
  return h(
    "div.wind",
    svg(
      "svg",
      { viewBox: "-24 -24 48 48", "aria-hidden": "true" },
      svg("circle", { r: 22 }),
      svg("text", { y: -13 }, "N"),
      !calm && svg("path", { d: "M0 15l7-13-5 2v-16h-4v16l-5-2z", transform: `rotate(${direction})` }),
    ),
    h(
      "div",
      h("b", calm ? "Calm" : `From ${compass(direction)}`),
      h("small", speed == null ? "Wind" : amount(speed, unit)),
    ),
  );
}

/** The classes of a scale, with their edges between them. */
export function legend(title, { colours, edges, level }) {
  const label = (edge) =>
    edge === level
      ? h("span.toned.alarm", { title: "Alarm level" }, `▲${exact(edge)}`)
      : h("span", number(edge));
  const steps = colours.map((colour, i) =>
    h("li", { style: `border-color:${css(colour)}` }, i > 0 && label(edges[i - 1])),
  );
  return h("div.legend", h("small", title), h("ol", steps));
}
