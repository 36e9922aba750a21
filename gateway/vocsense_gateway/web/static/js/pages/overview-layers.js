// What the overview's map shows in each layer, and what it says of itself.

import { address } from "../api.js";
import { roundEdges, scale } from "../colours.js";
import { h } from "../dom.js";
import {
  ago,
  amount,
  clockSeconds,
  distance,
  exact,
  HOUR,
  hourSpan,
  number,
  percent,
  quantityLabel,
  words,
} from "../format.js";
import { passes, valueText } from "../levels.js";
import { Field } from "../map/field.js";
import { legend } from "../map/map.js";
import { now, state } from "../state.js";
import { boxAddress, facts } from "../widgets.js";

const METHODS = {
  idw: "inverse distance",
  kriging: "kriging",
  median: "the median, and inverse distance near boxes",
};
const OLD_AFTER_S = 2 * HOUR;

const halfWidth = (lower, upper) => (lower == null || upper == null ? null : (upper - lower) / 2);
const known = (rows) => rows.flat().filter((value) => value != null);

export const LAYERS = {
  value: {
    label: "Concentration",
    title: ({ quantity, unit }) => `${quantityLabel(quantity)}, ${unit}`,
    cells: ({ value }) => value,
    scale: (shown, hours) => scaleFor(hours, shown),
  },
  doubt: {
    label: "Uncertainty",
    title: ({ unit }) => `± ${unit}, 90 % interval`,
    cells: ({ lower, upper }) => lower.map((row, i) => row.map((low, k) => halfWidth(low, upper[i][k]))),
    scale(shown) {
      const widths = known(this.cells(shown.cells)).sort((a, b) => a - b);
      return scale("doubt", roundEdges(0.7 * (widths[0] ?? 0), widths.at(-1) ?? 1));
    },
  },
  chance: {
    label: "Exceedance",
    title: ({ levels, unit }, level) => `Chance of passing ${exact(levels[level], unit)}, %`,
    cells: ({ chances }, level) =>
      chances[level].cells.map((row) => row.map((share) => (share == null ? null : 100 * share))),
    scale: () => scale("chance", [5, 10, 20, 35, 50, 65, 80, 95]),
  },
  aggregation: {
    label: "Aggregation",
    title: () => "Aggregation index (weight × hours)",
    cells: ({ aggregation }) => aggregation,
    scale: () => scale("heat", [0.1, 0.5, 1, 2, 3, 5, 8]),
    blocky: true,
  },
};

/** Why a layer cannot be shown, if so. */
export function hindrance(layer, { cells, levels }) {
  if (layer === "value") return null;
  if (layer === "chance" && !levels.length) return "No alarm level is set for this quantity.";
  return cells ? null : "There is no map for this time.";
}

/** One scale for every hour on the slider, so that colours can be compared; only a new extreme widens it. */
export function scaleFor({ quantity, timeline, stops }, shown) {
  const values = known(Object.values(timeline.boxes)).sort((a, b) => a - b);
  const present = known(shown?.boxes.map(({ value }) => value) ?? []);
  const tops = [
    ...known(stops.map(({ top }) => top)),
    ...present,
    ...quantity.levels.slice(0, 1).map(({ value }) => value),
  ];
  const low = values[Math.floor(0.15 * values.length)] ?? (present.length ? Math.min(...present) : 0);
  const top = tops.length ? Math.max(...tops) : 1;
  // Where clean air reads either side of 0, that scatter gets no colour of its own.
  const scatters = low < 0 && quantity.name === "voc";
  const round = scatters ? roundEdges(-10 * low, Math.max(top, -100 * low)) : roundEdges(low, top);
  // The colour changes at the lowest alarm level, so that the map shows where it is passed.
  const level = quantity.levels[0]?.value;
  if (level == null) return scale("heat", round);
  const apart = round.filter((edge) => Math.abs(edge - level) > 0.08 * level);
  return {
    ...scale(
      "heat",
      [...apart, level].sort((a, b) => a - b),
    ),
    level,
  };
}

/** Of a forecast, by the last hour that it knew. */
export const isOld = (origin) => now() - (origin + HOUR) > OLD_AFTER_S;

export const absenceText = ({ absence, flags }) => words(absence === "flagged" ? flags.join(", ") : absence);

export function sceneOf(shown, hours, name, level) {
  const { cells, unit } = shown;
  const layer = LAYERS[name];
  const colours = layer.scale(shown, hours);
  const concentration = scaleFor(hours, shown);
  const marker = (box) => ({
    name: box.absence === "no such sensor" ? "" : box.name,
    place: [box.longitude, box.latitude],
    href: boxAddress(box.name, { quantity: shown.quantity }),
    wind: box.wind?.direction,
    tone: passes(hours.quantity, box) ? "alarm" : "",
    ...(box.value == null
      ? { text: box.absence === "no such sensor" ? null : "?", title: `${box.name}: ${absenceText(box)}` }
      : {
          text: `${passes(hours.quantity, box) ? "▲" : ""}${valueText(box)}`,
          colour: name === "value" ? concentration.colour(box.value) : [120, 130, 148],
          title: `${box.name}: ${valueText(box)} ${unit}`,
        }),
  });
  const parts = cells ? [cells, ...shown.insets] : [];
  const [field, ...insets] = parts.map(
    (part) =>
      new Field(part.grid, layer.cells(part, level), colours, {
        smooth: !layer.blocky,
        hatched: part.modelled && shown.leaks.some(({ drawn }) => !drawn),
      }),
  );
  const describeCell = (row, column, part) => {
    const cells = parts[part];
    const at = (values) => values[row][column];
    return (
      at(cells.value) != null &&
      facts([
        [quantityLabel(shown.quantity), [h("b", amount(at(cells.value), unit)), cells.modelled && ", modelled"]],
        at(cells.lower) != null && [
          "90 % interval",
          `${number(at(cells.lower))} to ${amount(at(cells.upper), unit)}`,
        ],
        ...cells.chances.map((chance) => [`Above ${exact(chance.level, unit)}`, percent(at(chance.cells))]),
        ["Aggregation", number(at(cells.aggregation))],
      ])
    );
  };
  const plume = cells?.modelled && shown.leaks.some(({ drawn }) => drawn) && name !== "aggregation";
  const download = address("export/map.geojson", {
    quantity: shown.quantity,
    grid: hours.layer?.grid,
    hour: shown.hour,
  });
  return {
    boxes: ranked(shown.boxes).map(marker),
    field,
    insets,
    source: shown.leaks.filter(({ place }) => place).map(leakArea),
    describeCell,
    wind: shown.wind && { ...shown.wind, unit: "m/s" },
    caption: [caption(shown, hours, name), modelRemark(shown, name)],
    key: [
      legend(layer.title(shown, level), colours),
      h(
        "small.method",
        cells &&
          `${distance(parts.at(-1).grid.cell_m)} cells by ${METHODS[cells.method]}${plume ? ", plus the fitted plume; boxes as measured" : ""}${name === "value" ? "" : `; boxes in ${unit}`} · `,
        h("a", { href: download, download: true }, "GeoJSON"),
      ),
    ],
  };
}

function leakArea({ place, outside }) {
  const [equipment, probability] = place.equipment[0] ?? [];
  return {
    place: [place.longitude, place.latitude],
    rings: [place.outline],
    label: outside ? "Outside source" : equipment ? `${equipment}, ${percent(probability)}` : "Leak",
  };
}

function modelRemark({ cells, leaks }, layer) {
  if (!cells?.modelled) return null;
  if (layer === "aggregation") return h("small", "From the boxes alone, without the plume.");
  return [
    leaks.some(({ drawn }) => drawn) && h("b.modelled", "Modelled plume"),
    leaks.some(({ drawn }) => !drawn) &&
      h("small.toned.warning", "Hatched: not known, as a leak's plume cannot be drawn."),
  ];
}

export const ranked = (boxes) => boxes.toSorted((a, b) => (b.value ?? -1e9) - (a.value ?? -1e9));

function caption({ hour, horizon, cells, boxes }, { forecast, leaking }, layer) {
  const lack = !boxes.length ? "No box has a place yet." : !cells && "No map for this time.";
  const remark = (text) => h("small", [text, lack].filter(Boolean).join(" "));
  if (hour == null) {
    if (!boxes.some(({ value }) => value != null))
      return [h("b.toned.warning", "No current readings"), !boxes.length && remark()];
    return [
      h("b", `Now, ${clockSeconds(state.status.now)}`),
      remark(layer === "aggregation" ? "Aggregation of the last whole hour." : "Newest readings."),
    ];
  }
  if (!horizon)
    return [h("b.toned.warning", hourSpan(hour)), remark(`Hourly means from ${ago(hour + HOUR)}.`)];
  const origin = hour - horizon * HOUR;
  return [
    h("b.toned.ahead", `Forecast for ${hourSpan(hour)}`),
    remark(`${horizon} h ahead${forecast?.persistence ? ", by persistence: no model yet" : ""}.`),
    leaking && h("small.toned.warning", "A level is passed now, and a forecast lags behind a leak."),
    isOld(origin) && h("small.toned.warning", `Made from data that ended ${ago(origin + HOUR)}.`),
  ];
}
