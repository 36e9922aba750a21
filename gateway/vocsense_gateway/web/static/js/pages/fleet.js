// Every box, worst first.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, due, NOTHING, quantityLabel, span } from "../format.js";
import { passes, valueText } from "../levels.js";
import { state } from "../state.js";
import { boxLink, chip, empty, table, tile } from "../widgets.js";

const CALM = {
  ok: ["good", "Working"],
  imported: ["quiet", "Imported station"],
  revoked: ["quiet", "Revoked"],
};

export const concernChips = ({ concerns, state: standing }) =>
  h(
    "span.chips",
    concerns.map(({ severity, text }) => chip(severity, text)),
    !concerns.length && chip(...CALM[standing]),
  );

const isStation = ({ state: standing, watch }) =>
  standing === "imported" || Object.values(watch).includes("feed_stopped");

export const clockText = ({ clock_trusted: trusted, clock_ahead: ahead }) =>
  !trusted ? "Not synchronised" : ahead ? `${span(ahead)} ahead` : "Synchronised";

/** A box that is not heard may be storing readings, or may be dead. */
export const backlogText = ({ health, concerns }) =>
  health &&
  (concerns.some(({ topic }) => topic === "heard")
    ? "Unknown"
    : health.backlog >= 60
      ? span(health.backlog)
      : "None");

export function fleetPage() {
  const search = h("input", {
    type: "search",
    placeholder: "Name or problem",
    "aria-label": "Filter",
    oninput: () => show(),
  });
  const [summary, list] = [h("div.tiles"), h("section.card")];
  let boxes = [];

  function show() {
    const count = (...standings) => boxes.filter((box) => standings.includes(box.state)).length;
    const about = (...topics) =>
      boxes.filter(({ concerns }) => concerns.some(({ topic }) => topics.includes(topic))).length;
    const figure = (label, value, detail, tone) => tile({ label, value, detail, tone: value ? tone : "" });
    const wanted = search.value.trim().toLowerCase();
    const matching = boxes.filter(({ name, concerns }) =>
      [name, ...concerns.map(({ text }) => text)].join(" ").toLowerCase().includes(wanted),
    );
    fill(
      summary,
      tile({
        label: "Reporting",
        value: state.status.boxes_reporting,
        unit: `of ${state.status.boxes}`,
        detail: "with a current reading",
      }),
      figure("Need a visit", count("alarm"), "not watching, or a sensor has failed", "alarm"),
      figure("To watch", count("warning"), "excused for now, or something amiss", "warning"),
      figure("Due", about("check", "certificate"), "a check or a certificate, soon or overdue", "warning"),
    );
    fill(
      list,
      matching.length
        ? table(columns(), matching, { folding: true })
        : empty(boxes.length ? "No box matches." : "This site has no boxes yet."),
    );
  }

  return {
    element: h("div.stack", h("div.heading", h("h1", "Fleet"), search), summary, list),
    async refresh() {
      boxes = await get("boxes");
      show();
    },
  };
}

function columns() {
  const [main] = state.site.quantities;
  // Colour marks the cell that a concern is about. What a silent box last said is grey.
  const cell = (topic, text) => (box) => {
    const concern = box.concerns.find((one) => one.topic === topic);
    return h(
      concern ? `span.toned.${concern.severity}` : box.latest?.current ? "span" : "span.muted",
      text(box) || NOTHING,
    );
  };
  const fromHealth = (topic, text) => cell(topic, ({ health }) => health && text(health));
  const reading = ({ name, latest }) => {
    const found = latest?.current && latest.values[main.name];
    if (!found?.counts || found.value == null) return null;
    const text = `${valueText(found)}\u00a0${main.unit}`;
    return passes(main, { name, value: found.value }) ? h("span.toned.alarm", `▲ ${text}`) : text;
  };
  const soonest = ({ checks_due: times }) =>
    Object.keys(times).length > 0 && due(Math.min(...Object.values(times)));
  const failing = ({ failing: devices }) => Object.keys(devices).join(", ") || "None";
  return [
    ["Box", ({ name }) => h("b", boxLink(name)), "wide.tight"],
    ["State", concernChips, "wide"],
    [
      "Last heard",
      cell("heard", (box) => !isStation(box) && ago(box.heard)),
      "tight",
    ],
    main && [quantityLabel(main.name), cell(null, reading), "number"],
    ["Backlog", cell("backlog", backlogText), "tight"],
    ["Failing", fromHealth("failing", failing), "minor"],
    [
      "Drift",
      cell("drift", ({ drift, heard }) => heard != null && (drift.length ? "Drifting" : "None found")),
      "tight.minor",
    ],
    ["Clock", fromHealth("clock", clockText), "tight.minor"],
    ["Software", fromHealth("software", ({ software }) => software)],
    ["Check due", fromHealth("check", soonest), "tight"],
    [
      "Certificate ends",
      fromHealth("certificate", ({ certificate_expires: time }) => time && due(time)),
      "tight",
    ],
  ].filter(Boolean);
}
