// A box's details, calibrations and history.

import { address } from "../api.js";
import { draw, timeAxis, valueAxis } from "../charts.js";
import { themeColour } from "../colours.js";
import { h } from "../dom.js";
import {
  ago,
  amount,
  date,
  DAY,
  due,
  exact,
  moment,
  percent,
  quantityLabel,
  span,
  words,
} from "../format.js";
import { now } from "../state.js";
import { chip, empty, facts, table } from "../widgets.js";
import { backlogText, clockText } from "./fleet.js";

const OUTCOME_TONES = {
  passed: "good",
  failed: "alarm",
  refused: "warning",
  aborted: "warning",
  done: "quiet",
};

export function details(box) {
  const { health, latest, place } = box;
  const byQuantity = (values, text) =>
    Object.entries(values)
      .filter(([, value]) => text(value))
      .map(([name, value]) => h("div", `${quantityLabel(name, "")}: ${text(value)}`));
  const some = (list) => list?.length > 0 && list;
  return facts([
    [
      "Place",
      place
        ? `${place.latitude.toFixed(5)}, ${place.longitude.toFixed(5)}${box.away ? " (away for co-location)" : ""}`
        : "None",
    ],
    latest && ["Newest reading", `${moment(latest.time)}, one each ${span(latest.period)}`],
    latest && ["Sensors", some(byQuantity(latest.values, ({ sensor }) => sensor))],
    latest && ["Calibrations", some(byQuantity(latest.values, ({ calibration }) => calibration))],
    ["Drift", some(box.drift.map((text) => h("div", text)))],
    ...(health
      ? [
          ["Next check", some(byQuantity(health.checks_due, (time) => `${date(time)}, ${due(time)}`))],
          [
            "Certificate ends",
            health.certificate_expires &&
              `${date(health.certificate_expires)}, ${due(health.certificate_expires)}`,
          ],
          ["Backlog", backlogText(box)],
          ["Clock", clockText(health)],
          ["Disk free", amount(health.disk_free_bytes / 1e9, "GB")],
          ["Software", health.software],
          ["Health reported", ago(health.time)],
        ]
      : []),
  ]);
}

export function calibrations(path, routines) {
  if (!routines.length) return empty("No zero, span or check has been recorded.");
  const found = ({ points, unit }) =>
    points.map((point) => h("div.tight", `${exact(point.applied)} read ${exact(point.as_found, unit)}`));
  return h(
    "div.scroll.limited",
    table(
      [
        [
          "Routine",
          (routine) => [
            h("b", `${words(routine.kind)}, ${quantityLabel(routine.quantity || "box", "")} `),
            chip(OUTCOME_TONES[routine.outcome], words(routine.outcome), routine.note),
          ],
          "wide",
        ],
        ["When", ({ time }) => moment(time)],
        ["As found", found],
        ["By", ({ technician }) => technician],
        [
          "",
          ({ id }) =>
            h(
              "a",
              { href: address(`${path}/certificate`, { routine: id }), target: "_blank" },
              "Certificate",
            ),
          "wide",
        ],
      ],
      routines,
      { folding: true },
    ),
  );
}

export function wearText(wear) {
  if (!(wear?.points.length > 1)) return null;
  return [
    `${quantityLabel(wear.quantity, "")} sensitivity is ${percent(wear.share_left)} of what it was when new.`,
    wear.worn_out_ms && ` At this rate it is down to half by ${date(wear.worn_out_ms / 1000)}.`,
  ];
}

/** A lamp or cell wearing out shows as a falling line. */
export async function drawSensitivity(element, wear) {
  element.hidden = !(wear?.points.length > 1);
  if (element.hidden) return;
  const times = wear.points.map(({ time_ms }) => time_ms / 1000);
  const time = timeAxis(times[0] - DAY, now() + DAY);
  const trace = {
    name: "Sensitivity",
    x: times.map(time.x),
    y: wear.points.map(({ share }) => 100 * share),
    mode: "lines+markers",
    line: { color: themeColour("accent") },
  };
  await draw(element, [trace], {
    xaxis: { ...time.layout, fixedrange: true },
    yaxis: valueAxis("% of new", { rangemode: "tozero" }),
  });
}

export const history = (entries) =>
  entries.length
    ? h(
        "ol.log.scroll.limited",
        entries.map(({ time, kind, text }) =>
          h("li", h("small", `${moment(time)} · ${words(kind)}`), h("p", text)),
        ),
      )
    : empty("Nothing has been recorded.");
