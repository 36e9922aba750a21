// Where a source may be: its area on the map, among the boxes that saw it.

import { ramp } from "../colours.js";
import { fill, h } from "../dom.js";
import { distance, moment, plural, quantityLabel } from "../format.js";
import { SiteMap } from "../map/map.js";
import { boxAddress } from "../widgets.js";
import { Polars } from "./polar.js";

export class SourceView {
  #map = new SiteMap();
  #header = h("header");
  #note = h("p.muted");
  #drawn = null;
  polars = new Polars();
  element = h("section.card.source", this.#header, this.#map.element, this.#note);

  /**
   * `labels` has text for the boxes that matter; the rest are dots. With no `source`, there is only the map.
   * A `leak` is newer than the source that was worked out from it.
   */
  async show(title, boxes, labels, source, redraw, leak = null) {
    const area = leak
      ? leak.place && { ...leak.place, radius_m: leak.place.radius, boxes: leak.boxes }
      : source?.area;
    const period = source && `${moment(source.start_ms / 1000)} to ${moment(source.end_ms / 1000)}`;
    const [plain, , , , marked] = ramp("heat", 6);
    const markers = boxes
      .filter(({ place }) => place)
      .map(({ name, place }) => ({
        name,
        place: [place.longitude, place.latitude],
        href: boxAddress(name, source && { quantity: source.quantity }),
        title: name,
        text: labels.get(name),
        colour: labels.has(name) || (leak ?? area)?.boxes.includes(name) ? marked : plain,
      }));
    fill(this.#header, h("h2", title), h("small", period));
    fill(
      this.#note,
      area &&
        `Likeliest at ${area.latitude.toFixed(5)}, ${area.longitude.toFixed(5)}, to within ${distance(area.radius_m)}, ` +
          `from ${plural(area.boxes.length, "box", "boxes")}. The outline holds it nine times in ten. `,
      leak ? !area && leak.doubt : source?.note,
    );
    await this.#map.show({
      boxes: markers.sort((a, b) => Boolean(b.text) - Boolean(a.text)),
      source: area && { place: [area.longitude, area.latitude], rings: [area.outline] },
    });
    this.polars.element.hidden = !source;
    if (!source || (!redraw && this.#drawn === source.computed_ms)) return;
    this.#drawn = source.computed_ms;
    await this.polars.show(
      source.polars,
      `${quantityLabel(source.quantity, source.polars[0]?.gas)} above each box's baseline.`,
    );
  }
}
