// Beside the overview's map: leaks, headline figures, boxes by concentration, and the aggregation trend.

import { draw, timeAxis, upright, valueAxis } from "../charts.js";
import { themeColour, translucent } from "../colours.js";
import { fill, h, svg } from "../dom.js";
import { amount, clock, exact, HOUR, moment, number, percent, plural, weekday } from "../format.js";
import { passes, valueText } from "../levels.js";
import { now, state } from "../state.js";
import { boxAddress, boxLink, empty, table, tile } from "../widgets.js";
import { absenceText, isOld, ranked } from "./overview-layers.js";

const SPARK_HOURS = 24;
const SURPRISE = 3; // times the top of every forecast interval; single readings swing more than hourly means
const LISTED = 40;

const briefly = (hour) =>
  Math.abs(hour - now()) < 6 * 24 * HOUR ? `${weekday(hour).slice(0, 3)} ${clock(hour)}` : moment(hour);

const chanceText = (share) => (share > 0.99 ? "> 99" : share < 0.01 ? "< 1" : Math.round(100 * share));

/** The highest of `pick(box's forecast)` over every box and every hour still ahead. */
function worstAhead({ forecast, ahead }, pick) {
  const all = Object.entries(forecast?.boxes ?? {}).flatMap(([name, box]) =>
    ahead.map(({ hour, column }) => ({ name, hour, value: pick(box)?.[column] })),
  );
  return all.reduce((worst, one) => (one.value != null && !(worst?.value >= one.value) ? one : worst), null);
}

export function headlines(hours, shown) {
  const { quantity, forecast } = hours;
  const { unit } = quantity;
  const { boxes_reporting: reporting, boxes, boxes_needing_attention: ailing } = state.status;
  const [top] = ranked(shown.boxes).filter(({ value }) => value != null);
  const peak = worstAhead(hours, ({ value }) => value);
  const risk = worstAhead(hours, ({ chances }) => chances[0]);
  const level = forecast?.levels[0] ?? quantity.levels[0]?.value;
  const outdated = peak && isOld(forecast.origin);
  // A forecast knows only whole hours, and must not reassure while a leak goes on.
  const leaking =
    hours.leaking || (shown.hour == null && (shown.leaks.length > 0 || (top && passes(quantity, top))));
  const foreseen = worstAhead(hours, ({ upper }) => upper)?.value;
  const surprised = shown.hour == null && top?.value > SURPRISE * foreseen;
  const overtaken = peak && (surprised || (leaking && !passes(quantity, peak)));
  const link = (found) => found && boxAddress(found.name, { quantity: quantity.name });
  const where = (found) =>
    overtaken
      ? "Lags behind the present rise"
      : found
        ? `${found.name}, ${briefly(found.hour)}`
        : hours.browsing
          ? "Not for past days"
          : "No forecast";
  return [
    tile({
      label:
        shown.hour == null
          ? "Highest now"
          : `${shown.horizon ? "Forecast highest" : "Highest"}, ${briefly(shown.hour)}`,
      value: top && valueText(top),
      unit,
      detail: top?.name ?? "No readings",
      href: link(top),
      tone: top && passes(quantity, top) ? "alarm" : "",
    }),
    tile({
      label: outdated
        ? "Old forecast's peak"
        : forecast?.persistence
          ? "Peak ahead, by persistence"
          : "Forecast peak",
      value: peak?.value,
      unit,
      detail: where(peak),
      href: link(peak),
      tone: outdated || overtaken ? "quiet" : peak && passes(quantity, peak) ? "warning" : "",
    }),
    level == null
      ? tile({ label: "Chance of exceedance", detail: "No alarm level is set", tone: "quiet" })
      : tile({
          label: `Chance of passing ${exact(level, unit)}`,
          value: risk && !overtaken ? chanceText(risk.value) : null,
          unit: "%",
          detail: risk?.value < 0.01 && !overtaken ? "At every box, in every hour" : where(risk),
          href: link(risk),
          tone: outdated || overtaken ? "quiet" : risk?.value >= 0.5 ? "warning" : "",
        }),
    tile({
      label: "Boxes reporting",
      value: reporting,
      unit: `of ${boxes}`,
      href: "#/fleet",
      tone: reporting < boxes ? "warning" : "",
      detail: ailing
        ? plural(ailing, "needs attention", "need attention")
        : boxes
          ? "None needs attention"
          : "Imported stations only",
    }),
  ];
}

export const leakList = ({ leaks }) =>
  leaks.map(({ sentence, incident }) =>
    h("li", sentence, " ", incident != null && h("a", { href: `#/incidents/${incident}` }, `Incident\u00a0${incident}`)),
  );

export function boxList(hours, shown) {
  const { quantity, timeline, forecast, past, ahead } = hours;
  const boxes = ranked(shown.boxes).filter(({ absence }) => absence !== "no such sensor");
  const top = Math.max(...[...past.slice(-SPARK_HOURS), ...ahead].map((stop) => stop.top ?? 0)) || 1;
  const line = (kind, points) => {
    const at = ([hour, value]) =>
      `${(hour - hours.end) / HOUR + SPARK_HOURS} ${(19 - 18 * Math.max(0, value / top)).toFixed(1)}`;
    const steps = points.map((point, i) =>
      point[1] == null ? "" : `${points[i - 1]?.[1] == null ? "M" : "L"}${at(point)}h0`,
    );
    return svg(`path.${kind}`, { d: steps.join("") });
  };
  const spark = ({ name }) =>
    svg(
      "svg.spark",
      {
        viewBox: `0 0 ${(ahead.length ? 2 : 1) * SPARK_HOURS} 20`,
        preserveAspectRatio: "none",
        "aria-hidden": "true",
      },
      line("info", past.map(({ hour }, i) => [hour, timeline.boxes[name]?.[i]]).slice(-SPARK_HOURS)),
      line(
        "ahead",
        ahead.map(({ hour, column }) => [hour, forecast.boxes[name]?.value[column]]),
      ),
    );
  const value = (box) =>
    box.value == null
      ? h("small.toned.warning", absenceText(box))
      : [
          h(passes(quantity, box) ? "b.toned.alarm" : "b", passes(quantity, box) && "▲ ", valueText(box)),
          box.upper != null && h("small", ` ±${number((box.upper - box.lower) / 2)}`),
        ];
  if (!boxes.length) return empty("No box with a place measures this.");
  return [
    table(
      [
        ["Box", ({ name }) => boxLink(name, { quantity: quantity.name })],
        [ahead.length ? ["Last 24 h and ", h("span.toned.ahead", "next")] : "Last 24 h", spark],
        [quantity.unit, value, "number"],
      ],
      boxes.slice(0, LISTED),
    ),
    boxes.length > LISTED && h("a", { href: "#/fleet" }, `${boxes.length - LISTED} more in the fleet`),
  ];
}

export function drawTrend(head, chart, { timeline: { aggregation: trend }, stops, past, layer, end }) {
  const last = trend.forecast.lastIndexOf(false);
  const axis = timeAxis(past[0].hour, (stops.at(-1).hour ?? end) + HOUR);
  const bands = `Bands from ${amount(layer.edges[0], layer.unit)}${layer.edges_source === "history" ? ", scaled to this site's history" : ""}`;
  fill(
    head,
    h(
      "h2",
      { title: `Worst weight × longest duration + share of cells affected. ${bands}.` },
      "Regional aggregation",
    ),
    last >= 0 &&
      h(
        "small",
        h("b.figure", number(trend.index[last])),
        ` on ${percent(trend.share[last])} of cells, ${briefly(trend.hours[last])}`,
      ),
  );
  const bars = (name, ahead, colour) => {
    const rows = trend.hours.map((_, i) => i).filter((i) => trend.forecast[i] === ahead);
    return {
      type: "bar",
      name,
      x: rows.map((i) => axis.x(trend.hours[i])),
      y: rows.map((i) => trend.index[i]),
      width: 0.85 * HOUR * 1000,
      offset: 0,
      marker: { color: colour },
      customdata: rows.map((i) => percent(trend.share[i])),
      hovertemplate: "%{y:.2f}, %{customdata} of cells",
    };
  };
  return draw(
    chart,
    [bars("Measured", false, themeColour("accent")), bars("Forecast", true, translucent("forecast", 0.75))],
    {
      xaxis: {
        ...axis.layout,
        fixedrange: true,
        tickformatstops: [],
        tickformat: "%a %-d",
        dtick: 24 * HOUR * 1000,
      },
      yaxis: valueAxis("Index", { range: [0, 1.1 * Math.max(1, ...trend.index)], nticks: 4 }),
      margin: { l: 10, r: 10, t: 4, b: 10 },
      showlegend: false,
      barmode: "overlay",
      shapes: [upright(axis.x(end), themeColour("muted"))],
    },
  );
}
