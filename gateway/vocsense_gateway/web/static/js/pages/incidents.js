// Open and past incidents, the site's latest leak, and its polar plots.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { amount, MINUTE, moment, span, titleOf, words } from "../format.js";
import { changed, now, remember } from "../state.js";
import { card, chip, empty, table } from "../widgets.js";
import { actions } from "./incident-actions.js";
import { headline } from "./leak.js";
import { SourceView } from "./source.js";

const PAGE = 15;
const PRIORITY_TONES = { high: "alarm", medium: "warning", low: "quiet" };
const UNSEEN_S = 10 * MINUTE;
const SOURCE_REFRESH_MS = 60_000;

export const isGas = ({ kind }) => kind === "level" || kind === "leak";
export const priorityChip = ({ priority }) => chip(PRIORITY_TONES[priority], words(priority));

export function stateText({ state, priority, acknowledged_by: who, shelved_until_ms: until }) {
  if (state === "unacknowledged") return h(`span.toned.${PRIORITY_TONES[priority]}`, "Unacknowledged");
  if (state === "shelved") return `Shelved until ${moment(until / 1000)}`;
  if (state === "past") return "Learnt of afterwards";
  return who ? `Acknowledged by ${who}` : "Ended by itself";
}

/** Gas that no box has reported for a while is neither over nor known to go on. */
const unseen = (one) => isGas(one) && !one.leak?.in_sight && now() - one.last_ms / 1000 > UNSEEN_S;

export function lasting(one) {
  const { start_ms: start, end_ms: end, last_ms: last } = one;
  if (end == null && !unseen(one)) return h("b", `${span(now() - start / 1000)}, going on`);
  const seen = span((last - start) / 1000);
  if (end == null) return h("b", `At least ${seen}, no news since`);
  return one.end_measured === false ? `At least ${seen}, end unknown` : `${seen}, over`;
}

/** For an incident or one of its alarms: a label, and the time. */
export function ending(one, active) {
  if (active) return unseen(one) && ["Last seen", moment(one.last_ms / 1000)];
  return [one.end_measured === false ? "Last seen" : "Ended", moment(one.last_ms / 1000)];
}

const COLUMNS = [
  [
    "Incident",
    (one) => [
      priorityChip(one),
      " ",
      h("a", { href: `#/incidents/${one.id}` }, h("b", one.leak ? headline(one.leak) : titleOf(one))),
      one.leak && h("small.under", one.kind === "level" && `${titleOf(one)}. `, one.leak.doubt),
    ],
    "wide",
  ],
  ["Began", ({ start_ms }) => moment(start_ms / 1000), "tight"],
  ["Lasted", lasting, "tight"],
  ["Peak", ({ peak, unit, at_least }) => peak != null && [at_least && "≥", amount(peak, unit)], "number"],
  ["State", stateText, "wide"],
];

export function incidentsPage(query) {
  let before = query.get("before");
  let sourceRead = 0;
  const [open, past, paging] = [h("div"), h("div"), h("div.row")];
  const source = new SourceView();
  const sources = h("div.sources", { hidden: true }, source.element, source.polars.element);

  function turn(to) {
    remember({ before: (before = to) });
    changed();
  }

  async function refresh(everything) {
    const [current, closed] = await Promise.all([
      get("incidents"),
      get("incidents", { state: "closed", limit: PAGE + 1, before }),
    ]);
    const buttons = ["", (one) => h("div.row.actions", actions(one, { brief: true })), "wide"];
    fill(
      open,
      current.length
        ? table([...COLUMNS, buttons], current, { folding: true })
        : empty("No incident is open."),
    );
    fill(
      past,
      closed.length
        ? table(COLUMNS, closed.slice(0, PAGE), { folding: true })
        : empty("No incident has closed yet."),
    );
    fill(
      paging,
      before && h("button", { type: "button", onclick: () => turn(null) }, "Newest"),
      closed.length > PAGE &&
        h("button", { type: "button", onclick: () => turn(closed[PAGE - 1].id) }, "Older"),
    );
    if (!everything && Date.now() - sourceRead < SOURCE_REFRESH_MS) return;
    const [found, boxes] = await Promise.all([get("source"), get("boxes")]);
    sourceRead = Date.now();
    sources.hidden = !found;
    if (found)
      await source.show(
        found.area ? "The latest leak" : "Boxes",
        boxes.filter(({ away }) => !away),
        new Map(),
        found,
        everything,
      );
  }

  return {
    element: h(
      "div.stack",
      h("div.heading", h("h1", "Incidents")),
      card("Open", null, open),
      card("Past", paging, past),
      sources,
    ),
    refresh,
  };
}
