// Charts, drawn by plotly.js. It is large, so it loads only once the rest of a page is up.

import { themeColour } from "./colours.js";
import { h, rem } from "./dom.js";
import { zoneOffset } from "./format.js";
import { state } from "./state.js";

let loading;

function plotly() {
  loading ??= new Promise((resolve, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Error("The chart library did not load."));
    };
    document.head.append(
      h("script", { src: state.site.plotly, onload: () => resolve(window.Plotly), onerror }),
    );
  });
  return loading;
}

/** Plotly reads tags in its labels. */
export const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("%{", "% {");

export const axis = (more = {}) => ({
  gridcolor: themeColour("line"),
  linecolor: themeColour("line"),
  zeroline: false,
  automargin: true,
  ...more,
});

export const axisTitle = (text) => ({ text: plain(text), standoff: 8, font: { size: 0.9 * rem() } });

export const valueAxis = (title, more = {}) =>
  axis({ title: axisTitle(title), fixedrange: true, exponentformat: "none", hoverformat: ".4~r", ...more });

/** Plotly knows no zones. One offset for a whole chart keeps time running forward when the clocks change. */
export function timeAxis(start, end) {
  const offset = zoneOffset(end);
  // As text: plotly would read a number in the browser's zone.
  const x = (time) => new Date((time + offset) * 1000).toISOString().slice(0, -1);
  const tickformatstops = [
    { dtickrange: [null, 59_999], value: "%H:%M:%S\n%a %-d %b" },
    { dtickrange: [60_000, 86_399_999], value: "%H:%M\n%a %-d %b" },
    { dtickrange: [86_400_000, "M1"], value: "%-d %b\n%Y" },
    { dtickrange: ["M1", null], value: "%b\n%Y" },
  ];
  return {
    x,
    // Plotly leaves off a time's trailing zeros.
    time: (text) =>
      Date.parse(`${text.replace(" ", "T")}${"0000-00-00T00:00".slice(text.length)}Z`) / 1000 - offset,
    layout: axis({
      type: "date",
      range: [start, end].map(x),
      hoverformat: "%a %-d %b %Y %H:%M:%S",
      tickformatstops,
      tickangle: 0,
      showgrid: false,
      ticks: "outside",
      tickcolor: themeColour("line"),
      spikecolor: themeColour("muted"),
      spikethickness: -1,
    }),
  };
}

export async function draw(element, traces, layout) {
  const Plotly = await plotly();
  if (!element.isConnected || element.matches(":active")) return; // not in the middle of a drag
  const font = {
    family: getComputedStyle(document.body).fontFamily,
    size: 0.86 * rem(),
    color: themeColour("muted"),
  };
  const style = {
    font,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    separators: ".\u202f",
    margin: { l: 3.6 * rem(), r: 0.6 * rem(), t: 0.5 * rem(), b: 2 * rem() },
    hovermode: "x unified",
    hoverlabel: {
      bgcolor: themeColour("raised"),
      bordercolor: themeColour("line"),
      font: { ...font, color: themeColour("ink") },
    },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
    // On a touch screen a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    width: element.clientWidth,
    height: element.clientHeight,
  };
  await Plotly.react(
    element,
    traces,
    { ...style, ...layout },
    { displayModeBar: false, showTips: false, doubleClick: false },
  );
}

/** A band between two series, broken wherever either is missing. */
export function band(x, lower, upper, colour, more = {}) {
  const outline = { x: [], y: [] };
  for (let from = 0, to = 0; from < x.length; from = ++to) {
    while (to < x.length && lower[to] != null && upper[to] != null) to++;
    if (to === from) continue;
    outline.x.push(...x.slice(from, to), ...x.slice(from, to).reverse(), null);
    outline.y.push(...upper.slice(from, to), ...lower.slice(from, to).reverse(), null);
  }
  return { ...outline, mode: "none", fill: "toself", fillcolor: colour, hoverinfo: "skip", ...more };
}

export const upright = (x, colour) => ({
  type: "line",
  x0: x,
  x1: x,
  yref: "paper",
  y0: 0,
  y1: 1,
  line: { color: colour, width: 1, dash: "dot" },
});
