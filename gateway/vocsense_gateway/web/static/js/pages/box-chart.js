// A box's series: the calibrated value with its bands and forecast, then its flags, then its raw signals.

import { axis, band, draw, plain, timeAxis, upright, valueAxis } from "../charts.js";
import { themeColour, translucent } from "../colours.js";
import { amount, exact, HOUR, quantityLabel, words } from "../format.js";
import { levelsAt } from "../levels.js";
import { quantityNamed, state } from "../state.js";

const AHEAD_SHARE = 0.5; // of the period shown

/** Row numbers with a null wherever data are missing, so that no line crosses a gap. */
const rowsOf = ({ time, length }) =>
  time.flatMap((start, i) =>
    i && start - time[i - 1] > length[i - 1] + 0.9 * Math.min(length[i - 1], length[i]) ? [null, i] : [i],
  );

const pick = (rows, values) => rows.map((i) => (i == null ? null : values[i]));

/** A value with no neighbour to join gets a dot, or it would not show. */
function line(x, y, colour, width, more) {
  const size = y.map((value, i) => (value != null && y[i - 1] == null && y[i + 1] == null ? 5 : 0));
  const marker = { color: colour, line: { width: 0 }, opacity: 1, size };
  return {
    x,
    y,
    mode: size.some(Boolean) ? "lines+markers" : "lines",
    line: { color: colour, width },
    marker,
    ...more,
  };
}

export function meanLine(series, x, colour, more) {
  const rows = rowsOf(series);
  return line(pick(rows, series.time.map(x)), pick(rows, series.mean), colour, 1.6, more);
}

export const levelLine = (value) => ({
  type: "line",
  xref: "paper",
  x0: 0,
  x1: 1,
  y0: value,
  y1: value,
  line: { color: themeColour("alarm"), width: 1, dash: "dash" },
});

function valueTraces(series, x) {
  const rows = rowsOf(series);
  const at = pick(rows, series.time.map(x));
  const [mean, peak, doubt] = [series.mean, series.peak, series.uncertainty].map((values) =>
    pick(rows, values),
  );
  const edge = (sign) =>
    mean.map((value, i) => (value == null || doubt[i] == null ? null : value + sign * doubt[i]));
  const remark = (i) =>
    (series.uncertainty[i] == null ? "" : ` ± ${amount(series.uncertainty[i], "")}`) +
    (series.completeness[i] < 0.75 ? `, only ${Math.round(100 * series.completeness[i])} % complete` : "");
  const value = {
    name: "Calibrated",
    text: rows.map((i) => (i == null ? "" : remark(i))),
    hovertemplate: "%{y}%{text}",
    legendrank: 1,
  };
  if (series.quantity === "wind_direction")
    return [{ ...value, x: at, y: mean, mode: "markers", marker: { size: 3, color: themeColour("accent") } }];
  // Span gas would flatten the air's own values, so what is left out is drawn no farther than the chart's edge.
  const excluded = pick(rows, series.excluded);
  const [low, high] = [Math.min(0, ...series.minimum), Math.max(0, ...series.peak)];
  const clipped = (one) => (one == null || high === low ? one : Math.max(low, Math.min(1.15 * high, one)));
  return [
    doubt.some((one) => one != null) &&
      band(at, edge(-1), edge(1), translucent("accent", 0.22), { name: "95 % uncertainty", legendrank: 2 }),
    peak.some((top, i) => top > mean[i]) &&
      line(at, peak, translucent("ink", 0.4), 1, { name: "Peak", legendrank: 3 }),
    series.physical &&
      meanLine(series.physical, x, translucent("good", 0.7), { name: "Uncorrected", legendrank: 4 }),
    series.zero && meanLine(series.zero, x, themeColour("warning"), { name: "Learnt zero", legendrank: 5 }),
    line(at, mean, themeColour("accent"), 1.8, value),
    excluded.some((one) => one != null) && {
      name: "Left out",
      x: at,
      y: excluded.map(clipped),
      customdata: excluded,
      hovertemplate: "%{customdata:.4~r}",
      mode: "markers",
      marker: { symbol: "x-thin", size: 5, line: { width: 1, color: themeColour("muted") } },
    },
  ];
}

function forecastTraces(forecast, name, x) {
  const { value, lower, upper } = forecast.boxes[name];
  const at = forecast.hours.map((hour) => x(hour + HOUR / 2));
  const label = forecast.persistence ? "Persistence forecast" : "Forecast";
  return [
    band(at, lower, upper, translucent("forecast", 0.2), { showlegend: false, legendgroup: "ahead" }),
    {
      name: `${label}, 90 %`,
      legendgroup: "ahead",
      x: at,
      y: value,
      mode: "lines",
      line: { color: themeColour("forecast"), width: 2, dash: "dot" },
      customdata: lower.map((low, i) => [low, upper[i]]),
      hovertemplate: "%{y} (%{customdata[0]:.3~r} to %{customdata[1]:.3~r})",
    },
  ];
}

/** A row of bars for each flag that occurs: amber where the readings still count, red where they are left out. */
function flagTraces(series, x) {
  return state.site.flags
    .flatMap(({ name, bit, counts }) => {
      const runs = [];
      series.time.forEach((start, i) => {
        if (!((series.flags[i] | series.left_out[i]) & bit)) return;
        const end = start + Math.max(series.length[i], (series.end - series.start) / 400);
        if (runs.at(-1)?.[1] >= start) runs.at(-1)[1] = end;
        else runs.push([start, end]);
      });
      return runs.length
        ? [
            {
              x: runs.flatMap((run) => [...run.map(x), null]),
              y: runs.flatMap(() => [name, name, null]),
              yaxis: "y2",
              name: words(name),
              mode: "lines",
              line: { width: 5, color: themeColour(counts ? "warning" : "alarm") },
              showlegend: false,
              hoverinfo: "skip",
            },
          ]
        : [];
    })
    .map((trace, row) => ({ ...trace, y: trace.y.map((name) => name && row) }));
}

function rawTraces(series, x) {
  return series.raw.flatMap((raw, i) => {
    const rows = rowsOf(raw);
    const at = pick(rows, raw.time.map(x));
    const colour = i % 2 ? "warning" : "muted";
    return [
      band(at, pick(rows, raw.minimum), pick(rows, raw.peak), translucent(colour, 0.35), {
        yaxis: "y3",
        showlegend: false,
      }),
      line(at, pick(rows, raw.mean), themeColour(colour), 1, {
        name: `Raw ${plain(raw.name)}`,
        yaxis: "y3",
        hovertemplate: "%{y:.5~r} mV",
      }),
    ];
  });
}

export async function drawSeries(element, name, series, forecast, { zoom, widen }) {
  const ahead = forecast?.boxes[name] && forecast.hours.at(-1) + HOUR > series.end;
  const until = ahead
    ? Math.min(forecast.hours.at(-1) + HOUR / 2, series.end + AHEAD_SHARE * (series.end - series.start))
    : series.end;
  const time = timeAxis(series.start, Math.max(until, series.end));
  const [flags, raw] = [flagTraces(series, time.x), rawTraces(series, time.x)];
  const rawTop = raw.length ? 0.2 : 0;
  const flagsTop = rawTop + (flags.length ? 0.02 + Math.min(0.3, 0.055 * flags.length) : 0);
  const highest = Math.max(...series.peak, ...(ahead ? forecast.boxes[name].upper : []));
  // A level far above the data would flatten them.
  const levels = levelsAt(quantityNamed(series.quantity), name).filter(({ value }) => value < 3 * highest);
  const label = (text, more) => ({
    text,
    showarrow: false,
    xref: "paper",
    x: 0,
    xanchor: "left",
    yanchor: "bottom",
    ...more,
  });
  const traces = [
    ...valueTraces(series, (start) => time.x(Math.max(start, series.start))),
    ...(ahead ? forecastTraces(forecast, name, time.x) : []),
    ...flags,
    ...raw,
  ];
  const isEmpty = !series.time.length;
  await draw(element, traces.filter(Boolean), {
    uirevision: `${series.quantity} ${series.end - series.start}`,
    showlegend: !isEmpty,
    xaxis: { ...time.layout, anchor: "free", position: 0, uirevision: series.end },
    yaxis: valueAxis(`${quantityLabel(series.quantity)}, ${series.unit}`, {
      domain: [flagsTop + (flagsTop ? 0.04 : 0), 1],
      visible: !isEmpty,
    }),
    yaxis2: axis({
      domain: [rawTop + 0.02, Math.max(flagsTop, rawTop + 0.03)],
      range: [-0.3, flags.length - 0.1],
      visible: flags.length > 0,
      tickvals: flags.map((_, row) => row),
      showticklabels: false,
      fixedrange: true,
    }),
    yaxis3: valueAxis("Raw, mV", { domain: [0, Math.max(rawTop, 0.01)], nticks: 4, visible: raw.length > 0 }),
    hoversubplots: "axis",
    shapes: [
      ...(ahead ? [upright(time.x(series.end), themeColour("muted"))] : []),
      ...levels.map(({ value }) => levelLine(value)),
    ],
    annotations: [
      ...(isEmpty
        ? [label("No data in this period.", { x: 0.5, y: 0.5, yref: "paper", xanchor: "center" })]
        : []),
      ...levels.map(({ value }) =>
        label(plain(`Alarm level, ${exact(value, series.unit)}`), {
          y: value,
          font: { color: themeColour("alarm") },
          bgcolor: translucent("card", 0.8),
        }),
      ),
      ...flags.map((trace, row) => label(trace.name, { y: row, yref: "y2", yshift: 1 })),
    ],
  });
  if (!element.on) return;
  element.removeAllListeners("plotly_relayout").removeAllListeners("plotly_doubleclick");
  element.on("plotly_doubleclick", widen);
  element.on(
    "plotly_relayout",
    ({ "xaxis.range[0]": from, "xaxis.range[1]": to }) => from && to && zoom(time.time(from), time.time(to)),
  );
}
