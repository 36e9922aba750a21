// The smallest leak that the boxes would find at each spot, and where another box would do most.

import { address, getSlow, newestOnly, Refusal } from "../api.js";
import { ramp, scale } from "../colours.js";
import { fill, h } from "../dom.js";
import { amount } from "../format.js";
import { Field } from "../map/field.js";
import { legend, SiteMap } from "../map/map.js";
import { remember } from "../state.js";
import { boxAddress, card, choices, empty, facts, menu, table } from "../widgets.js";

const HOURS = [
  ["1", "1 h"],
  ["6", "6 h"],
  ["24", "24 h"],
  ["72", "3 days"],
];
const LAYOUTS = [
  ["now", "As it is"],
  ["with_another", "With another box"],
];

const rate = (value) => (value == null ? "none found" : amount(value, "kg/h"));

export function coveragePage(query) {
  const chosen = { hours: query.get("hours") ?? "24", box: query.get("box"), layout: query.get("layout") };
  const map = new SiteMap();
  const [controls, key, side] = [h("header"), h("div.row.key"), h("div.stack")];
  let found; // undefined while it is being worked out; a Refusal where it cannot be

  const load = newestOnly(
    ({ hours, box }) =>
      getSlow("coverage", { hours, box }).catch((error) => {
        if (error instanceof Refusal && [404, 422].includes(error.status)) return error;
        throw error;
      }),
    (answer) => {
      found = answer;
      return show();
    },
  );

  function choose(change) {
    remember(Object.assign(chosen, change));
    if (change.layout) return show();
    found = undefined;
    return refresh().catch(() => dispatchEvent(new Event("changed")));
  }

  function show() {
    const layout = chosen.layout === "with_another" ? chosen.layout : "now";
    const ready = Boolean(found?.grid);
    fill(
      controls,
      h("small", "Found within"),
      choices("Found within", HOURS, chosen.hours, (hours) => choose({ hours })),
      found?.another && choices("Layout", LAYOUTS, layout, (value) => choose({ layout: value })),
      found?.groups?.length > 1 &&
        menu(
          "Group of boxes",
          found.groups.map((box) => [box, `Around ${box}`]),
          chosen.box,
          (box) => choose({ box }),
        ),
    );
    fill(side, ready ? findings(found, chosen) : h("section.card", empty(found?.message ?? "Working it out…")));
    const classes = ready && classesOf(found);
    fill(key, ready && legend(`Smallest leak found, kg/h${found.gas && ` as ${found.gas}`}`, classes));
    return map.show(ready ? sceneOf(found, layout, classes) : { boxes: [] });
  }

  // It takes seconds and changes over days, so it is asked for only once for each choice.
  async function refresh(everything) {
    if (found !== undefined) return everything && show();
    await show();
    await load(chosen);
  }

  return {
    element: h("div.asking", side, h("section.card.atlas", controls, map.element, key)),
    refresh,
  };
}

/** Only the edges that the site's values reach. */
function classesOf({ edges, now, with_another: later }) {
  const least = Math.min(...[now, later].flatMap(({ cells }) => cells.flat().filter((value) => value != null)));
  const reached = edges.filter((edge) => edge > least);
  return scale("heat", reached.length > 2 ? reached : edges.slice(-3));
}

function sceneOf(found, layout, classes) {
  const { grid, inside, boxes, another, quantity, unit } = found;
  const worst = 2 * classes.edges.at(-1);
  const values = found[layout].cells.map((cells, row) =>
    cells.map((value, column) => (inside[row][column] ? (value ?? worst) : null)),
  );
  const [colour] = ramp("heat", 6);
  return {
    field: Object.assign(new Field(grid, values, classes), { covers: () => false }), // so that all of it is in view
    describeCell: (row, column) =>
      inside[row][column] && facts(LAYOUTS.map(([name, label]) => [label, rate(found[name].cells[row][column])])),
    boxes: boxes.map(({ name, longitude, latitude, limit }) => ({
      name,
      place: [longitude, latitude],
      href: boxAddress(name, { quantity }),
      title: `${name}: ${limit == null ? "no readings" : `detects ${amount(limit, unit)}`}`,
      colour: limit == null ? null : colour,
    })),
    source: another && { place: another, rings: [], label: "Another box" },
    caption: h("small", `Modelled: found ${10 * found.chance} times in 10`),
  };
}

function findings({ summary, caveats, equipment }, { hours, box }) {
  const link = (path, text, more) => h("a.button", { href: address(path, { hours, box }), ...more }, text);
  const columns = [
    ["Equipment", ({ name }) => name],
    ["Smallest leak", ({ smallest }) => rate(smallest), "number"],
    ["With another box", ({ with_another: later }) => rate(later), "number"],
  ];
  return [
    h(
      "section.card.verdict",
      summary.map((text) => h("p", text)),
      h("p.muted", caveats.join(" ")),
      h(
        "div.row",
        link("coverage/report", "Page to print", { target: "_blank" }),
        link("export/coverage.geojson", "GeoJSON", { download: true }),
      ),
    ),
    equipment.length > 0 && card("Equipment", h("small", "Least covered first"), table(columns, equipment)),
  ];
}
