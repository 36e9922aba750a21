// One incident: what was seen, where it may come from, and who did what.

import { get } from "../api.js";
import { draw, plain, timeAxis, valueAxis } from "../charts.js";
import { isDark } from "../colours.js";
import { fill, h } from "../dom.js";
import { amount, exact, HOUR, MINUTE, moment, plural, quantityLabel, titleOf, words } from "../format.js";
import { valueText } from "../levels.js";
import { now, quantityNamed, state } from "../state.js";
import { boxLink, card, chip, facts, table } from "../widgets.js";
import { levelLine, meanLine } from "./box-chart.js";
import { actions } from "./incident-actions.js";
import { ending, isGas, lasting, priorityChip, stateText } from "./incidents.js";
import { headline, leakCards, leakTiles } from "./leak.js";
import { SourceView } from "./source.js";

// Okabe and Ito's colours, which differ under every kind of colour vision.
const LINES = {
  dark: ["#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#f0e442"],
  light: ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#000000"],
};
const SLOW_REFRESH_MS = 15_000;

export function incidentPage(id) {
  const parts = {
    heading: h("div.heading"),
    doubt: h("p.lead"),
    tiles: h("div.tiles.leak"),
    leaks: h("div.stack"),
    facts: h("div"),
    alarms: h("div.scroll.limited"),
    log: h("ol.log"),
    sent: h("div.scroll.limited"),
    chart: h("div.chart"),
  };
  const source = new SourceView();
  const [seen, alarmed, sent] = [
    card("What the boxes saw", null, parts.chart),
    card("Alarms", null, parts.alarms),
    card("Notifications", null, parts.sent),
  ];
  const element = h(
    "div.stack",
    parts.heading,
    parts.doubt,
    parts.tiles,
    h(
      "div.incident",
      h("div.stack", seen, h("div.columns.located", source.element, source.polars.element)),
      h(
        "div.stack",
        parts.leaks,
        card("Summary", null, parts.facts),
        alarmed,
        card("Log", null, parts.log),
        sent,
      ),
    ),
  );
  let slowRead = 0;
  let boxes = [];

  async function refresh(everything) {
    const slow = everything || Date.now() - slowRead > SLOW_REFRESH_MS;
    const [{ incident, alarms, timeline, deliveries, leaks }, fleet] = await Promise.all([
      get(`incidents/${encodeURIComponent(id)}`),
      slow ? get("boxes") : boxes,
    ]);
    boxes = fleet;
    const isBox = (name) => boxes.some((box) => box.name === name);
    const quantity = quantityNamed(incident.quantity) ?? state.site.quantities[0];
    const [start, end] = periodAround(incident);
    const named = (name) =>
      isBox(name) ? boxLink(name, { quantity: quantity?.name, span: end - start, end }) : name;
    const { leak } = incident;
    fill(
      parts.heading,
      priorityChip(incident),
      h("h1", leak ? headline(leak) : titleOf(incident)),
      actions(incident),
    );
    fill(
      parts.doubt,
      leak && incident.kind === "level" && `${titleOf(incident)}. `,
      h("span.toned.warning", leak?.doubt),
    );
    fill(parts.tiles, leak && leakTiles(leak));
    fill(parts.leaks, leakCards(leaks));
    for (const part of [parts.doubt, parts.tiles, parts.leaks]) part.hidden = !part.textContent;
    alarmed.hidden = !alarms.length;
    fill(
      parts.facts,
      facts([
        ["State", stateText(incident)],
        ["Began", moment(incident.start_ms / 1000)],
        ending(incident, incident.end_ms == null),
        ["Lasted", lasting(incident)],
        incident.peak != null && [
          "Peak",
          `${alarms.some(({ at_least }) => at_least) ? "At least " : ""}${amount(incident.peak, incident.unit)}`,
        ],
        incident.level != null && ["Level", exact(incident.level, incident.unit)],
        leak && ["Highest rise", amount(leak.peak, leak.unit)],
        leak && ["Seen at", leak.boxes.flatMap((box, i) => [i > 0 && ", ", named(box)])],
        ["Number", incident.id],
      ]),
    );
    fill(
      parts.alarms,
      h(
        "ol.log",
        alarms.map((alarm) =>
          h(
            "li",
            h(
              "div.row",
              h("b", named(alarm.box)),
              h("small.grow", moment(alarm.start_ms / 1000)),
              alarmChip(alarm),
            ),
            h(
              "p",
              alarm.text,
              alarm.peak != null &&
                ` Peak ${alarm.at_least ? "at least " : ""}${amount(alarm.peak, alarm.unit)}.`,
              ending(alarm, alarm.active) && ` ${ending(alarm, alarm.active).join(" ")}.`,
            ),
          ),
        ),
      ),
    );
    fill(
      parts.log,
      timeline
        .toReversed()
        .map(({ time_ms, event, who, text }) =>
          h(
            "li",
            h("small", [moment(time_ms / 1000), words(event), who].filter(Boolean).join(" · ")),
            h("p", text),
          ),
        ),
    );
    sent.hidden = !deliveries.length;
    fill(
      parts.sent,
      table(
        [
          ["Route", ({ route, recipient }) => [route, recipient && `, ${recipient}`]],
          ["Of", ({ event }) => words(event)],
          ["Outcome", outcome],
        ],
        deliveries.toReversed(),
      ),
    );
    if (!slow) return;
    slowRead = Date.now();
    const involved = incident.boxes.filter(isBox);
    const peaks = new Map(
      alarms
        .toReversed()
        .map(({ box, peak, at_least }) => [box, peak == null ? "!" : valueText({ value: peak, at_least })]),
    );
    const isLeak = isGas(incident);
    seen.hidden = !involved.length || !quantity;
    source.element.hidden = !involved.length;
    await source.show(
      incident.kind === "level"
        ? `Source area, and each box's peak in ${incident.unit}`
        : isLeak
          ? "Source area"
          : "Where",
      boxes.filter(({ away }) => !away),
      peaks,
      isLeak ? await get("source", { incident: id }) : null,
      everything,
      leak,
    );
    if (!seen.hidden) await drawSeen(parts.chart, incident, involved, quantity, start, end);
  }

  return { element, refresh };
}

function alarmChip({ active, end_measured: measured }) {
  if (active) return chip("warning", "Active");
  return measured === false ? chip("warning", "End unknown") : chip("quiet", "Cleared");
}

function periodAround(incident) {
  const { start_ms: from, end_ms: to } = incident;
  const [start, end] = [from / 1000, to == null ? now() : to / 1000];
  const margin = Math.max(isGas(incident) ? 20 * MINUTE : 6 * HOUR, (end - start) / 4);
  return [Math.floor(start - margin), Math.ceil(Math.min(now(), end + margin))];
}

const outcome = ({ sent_ms: sent, attempts, problem }) =>
  sent != null
    ? `Sent ${moment(sent / 1000)}`
    : h(
        "span.toned.warning",
        attempts ? `Not sent after ${plural(attempts, "try", "tries")}: ${problem}` : problem || "Waiting",
      );

/** A reading that is left out of means may still raise an alarm. Span gas may not, and stays off the chart. */
function alarmingPeaks({ peak, excluded, left_out: flags }) {
  const barred = state.site.flags.reduce((mask, { bit, alarms }) => (alarms ? mask : mask | bit), 0);
  return peak.map((top, i) =>
    excluded[i] == null || flags[i] & barred ? top : Math.max(top ?? -Infinity, excluded[i]),
  );
}

async function drawSeen(chart, { level }, involved, { name: quantity, unit }, start, end) {
  const colours = LINES[isDark() ? "dark" : "light"];
  const all = await Promise.all(
    involved
      .slice(0, colours.length)
      .map((box) => get(`boxes/${encodeURIComponent(box)}/series`, { quantity, start, end, points: 600 })),
  );
  const time = timeAxis(start, end);
  const traces = all.map((series, i) =>
    meanLine({ ...series, mean: alarmingPeaks(series) }, time.x, colours[i], { name: plain(series.box) }),
  );
  await draw(chart, traces, {
    xaxis: { ...time.layout, fixedrange: true },
    yaxis: valueAxis(`${quantityLabel(quantity)} peaks, ${unit}`, { rangemode: "tozero" }),
    showlegend: true,
    uirevision: "kept",
    shapes: level == null ? [] : [levelLine(level)],
  });
}
