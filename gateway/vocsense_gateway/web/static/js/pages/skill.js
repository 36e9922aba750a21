// How the forecasts that this gateway issued have turned out, against persistence.

import { get } from "../api.js";
import { axis, axisTitle, draw, timeAxis, valueAxis } from "../charts.js";
import { themeColour } from "../colours.js";
import { fill, h } from "../dom.js";
import { DAY, number, percent, quantityLabel } from "../format.js";
import { changed, remember } from "../state.js";
import { card, choices, empty, quantityMenu, table, tile } from "../widgets.js";

const PERIODS = [
  ["7", "7 days"],
  ["30", "30 days"],
  ["", "All"],
];
const REFRESH_MS = 60_000;

const gain = ({ mae, persistence_mae: plain }) => (plain > 0 ? 1 - mae / plain : null);

export function skillPage(query) {
  const chosen = { quantity: query.get("quantity"), days: query.get("days") };
  const [heading, summary, rows] = [h("div.heading"), h("div.tiles"), h("div")];
  const [byHorizon, byDay, coverage] = [0, 1, 2].map(() => h("div.chart"));
  const unscored = h("section.card", { hidden: true });
  const scored = h(
    "div.stack",
    { hidden: true },
    summary,
    h(
      "div.columns",
      card("Error by hours ahead", null, byHorizon),
      card("Error by day", null, byDay),
      card("Inside the 90 % interval", null, coverage),
    ),
    card("By hours ahead", null, rows),
  );
  let read = 0;

  function choose(change) {
    remember(Object.assign(chosen, change));
    changed();
  }

  async function refresh(everything) {
    if (!everything && Date.now() - read < REFRESH_MS) return;
    const layers = await get("maps");
    const layer =
      layers.find(({ quantity }) => quantity === chosen.quantity) ??
      layers.find(({ quantity }) => quantity === "voc") ??
      layers[0];
    const scores = layer && (await get("skill", { quantity: layer.quantity, days: chosen.days }));
    read = Date.now();
    fill(
      heading,
      h("h1", "Forecast skill"),
      layer &&
        quantityMenu([...new Set(layers.map(({ quantity }) => quantity))], layer.quantity, (quantity) =>
          choose({ quantity }),
        ),
      layer && choices("Period", PERIODS, chosen.days ?? "", (days) => choose({ days: days || null })),
    );
    unscored.hidden = Boolean(scores?.by_horizon.length);
    scored.hidden = !unscored.hidden;
    if (scored.hidden) return fill(unscored, empty(whyUnscored(layer)));
    fill(summary, tiles(scores, layer));
    fill(
      rows,
      table(
        [
          ["Hours ahead", ({ horizon }) => horizon],
          [`Error, ${scores.unit}`, ({ mae }) => precise(mae), "number"],
          ["Persistence", ({ persistence_mae: plain }) => precise(plain), "number"],
          ["Gain", (row) => h(gain(row) < 0 ? "span.toned.warning" : "span", percent(gain(row))), "number"],
          ["RMSE", ({ rmse }) => precise(rmse), "number"],
          ["In interval", ({ coverage90 }) => percent(coverage90), "number"],
          ["Scored", ({ count }) => number(count), "number"],
        ],
        scores.by_horizon,
      ),
    );
    await drawCharts(scores, byHorizon, byDay, coverage);
  }

  return { element: h("div.stack", heading, unscored, scored), refresh };
}

const precise = (value) => (value == null || value >= 100 ? number(value) : value.toPrecision(3));

function whyUnscored(layer) {
  if (!layer) return "There is no forecast yet: it starts once boxes with a place have a complete hour.";
  if (!layer.persistence)
    return "No forecast has been scored in this period: each is scored once its hour has been measured.";
  return [
    `${quantityLabel(layer.quantity)} is forecast by persistence, so there is nothing to compare. Train a model with `,
    h("code", "vocsense forecaster train"),
    " and install it with ",
    h("code", "vocsense gateway deploy"),
    ".",
  ];
}

function tiles({ by_horizon: rows, unit }, layer) {
  const count = rows.reduce((sum, row) => sum + row.count, 0);
  const mean = (name) => rows.reduce((sum, row) => sum + row[name] * row.count, 0) / count;
  const overall = { mae: mean("mae"), persistence_mae: mean("persistence_mae") };
  const [better, covered] = [gain(overall), mean("coverage90")];
  return [
    tile({
      label: "Against persistence",
      value: better == null ? null : Math.abs(Math.round(100 * better)),
      unit: `% ${better < 0 ? "more" : "less"} error`,
      detail: "Persistence repeats the last hour measured",
      tone: better < 0 ? "warning" : "",
    }),
    tile({
      label: "Mean absolute error",
      value: precise(overall.mae),
      unit,
      detail: `Persistence: ${precise(overall.persistence_mae)} ${unit}`,
    }),
    tile({
      label: "Inside the 90 % interval",
      value: Math.round(100 * covered),
      unit: "%",
      detail: "Honest intervals hold about 90 %",
      tone: covered < 0.85 ? "warning" : "",
    }),
    tile({ label: "Forecasts scored", value: count, detail: `Now in use: ${layer.model}` }),
  ];
}

const asBars = ({ name, x, y, line }, i) => ({
  type: "bar",
  name,
  x,
  y,
  marker: { color: line.color },
  width: 0.4 * DAY * 1000,
  offset: (i - 1) * 0.4 * DAY * 1000,
});

async function drawCharts({ by_horizon: horizons, by_day: days, unit }, byHorizon, byDay, coverage) {
  const pair = (x, rows) => [
    {
      name: "Forecast",
      x,
      y: rows.map(({ mae }) => mae),
      mode: "lines+markers",
      line: { color: themeColour("forecast"), width: 2.5 },
    },
    {
      name: "Persistence",
      x,
      y: rows.map((row) => row.persistence_mae),
      mode: "lines+markers",
      marker: { size: 4 },
      line: { color: themeColour("muted"), dash: "dot" },
    },
  ];
  const ahead = horizons.map(({ horizon }) => horizon);
  const hoursAxis = () =>
    axis({
      title: axisTitle("Hours ahead"),
      fixedrange: true,
      showgrid: false,
      ...(ahead.length < 8 && { tickvals: ahead }),
    });
  const errorAxis = () => valueAxis(`Mean absolute error, ${unit}`, { rangemode: "tozero" });
  await draw(byHorizon, pair(ahead, horizons), { xaxis: hoursAxis(), yaxis: errorAxis() });
  const time = timeAxis(Math.min(days[0].day, days.at(-1).day - 6 * DAY) - DAY, days.at(-1).day + DAY);
  const dayAxis = { ...time.layout, fixedrange: true, hoverformat: "%a %-d %b %Y", nticks: 6 };
  await draw(
    byDay,
    pair(
      days.map(({ day }) => new Date(day * 1000).toISOString().slice(0, -1)),
      days,
    ).map(asBars),
    { xaxis: dayAxis, yaxis: errorAxis() },
  );
  const shares = horizons.map(({ coverage90 }) => 100 * coverage90);
  await draw(
    coverage,
    [
      {
        name: "Measured",
        x: ahead,
        y: shares,
        mode: "lines+markers",
        line: { color: themeColour("forecast"), width: 2.5 },
      },
      {
        name: "Promised",
        x: ahead,
        y: ahead.map(() => 90),
        mode: "lines",
        line: { color: themeColour("muted"), dash: "dot" },
      },
    ],
    {
      xaxis: hoursAxis(),
      yaxis: valueAxis("Share of hours, %", { range: [Math.min(60, ...shares) - 2, 102] }),
    },
  );
}
