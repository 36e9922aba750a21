// "Was it us?": a place and a time, the air's path, what the boxes saw, and the answer.

import { address, get, getSlow } from "../api.js";
import { draw, plain, timeAxis, valueAxis } from "../charts.js";
import { ramp, themeColour, translucent } from "../colours.js";
import { fill, h, svg } from "../dom.js";
import { amount, DAY, number, quantityLabel, words, zoneLabel, zoneOffset } from "../format.js";
import { pathOf } from "../map/ground.js";
import { SiteMap } from "../map/map.js";
import { EQUATOR_M, mercator } from "../map/view.js";
import { now, remember } from "../state.js";
import { boxAddress, boxLink, card, facts, field, form, table } from "../widgets.js";

const ROUGHLY = [5, 10, 20, 30, 60, 120];
const AROUND_M = 1500; // of the projection, shown beyond the boxes until a place is chosen
const TONES = { "likely ours": "alarm", "from outside": "good", "cannot tell": "warning" };
const DASHES = ["solid", "dash", "dot"];

const wallText = (time) => new Date((time + zoneOffset(time)) * 1000).toISOString().slice(0, 16);

/** The times at which the site's clocks showed this: none or two when they change. */
function timesOf(text) {
  const wall = Date.parse(`${text}Z`) / 1000;
  if (Number.isNaN(wall)) return [];
  const times = new Set([-DAY, DAY].map((shift) => wall - zoneOffset(wall + shift)));
  return [...times].filter((time) => time + zoneOffset(time) === wall);
}

const degrees = ([east, south]) => [
  (east / EQUATOR_M) * 360,
  (Math.atan(Math.sinh((-south / EQUATOR_M) * 2 * Math.PI)) * 180) / Math.PI,
];

/** Stands on the map where a field would. It draws the fence, the air's paths and the place, and tells clicks. */
class Paths {
  view = null;
  corners = [];
  answer = null;
  place = null;

  covers = () => false; // so that the map fits `corners`
  cellAt = () => null;

  frame(places, margin) {
    this.corners = places
      .map(mercator)
      .flatMap((point) => [-margin, margin].map((shift) => point.map((at) => at + shift)));
  }

  draw(view) {
    this.view = view;
    const path = (name, lines) =>
      svg(`path.${name}`, {
        d: pathOf(
          view,
          lines.map((line) => line.map(mercator)),
        ),
      });
    const [x, y] = this.place ? view.pixel(mercator(this.place)) : [];
    return svg(
      "g.air",
      this.answer && [path("fence", [this.answer.fence]), path("back", this.answer.paths)],
      this.place && [
        svg("circle", { cx: x, cy: y, r: 7 }),
        svg("text.place", { x, y: y - 14 }, "The place"),
      ],
    );
  }
}

export function complaintPage(query) {
  const map = new SiteMap();
  const paths = new Paths();
  const given = (name) => (query.get(name) && Number.isFinite(Number(query.get(name))) ? query.get(name) : null);
  const time = Math.min(Math.max(given("time") ?? now(), 0), now());
  const minutes = Number(given("minutes") ?? 20);
  const inputs = {
    place: h("input", {
      required: true,
      placeholder: "51.9012, 4.3175",
      value: given("latitude") && `${given("latitude")}, ${given("longitude")}`,
      oninput: () => forget(),
    }),
    time: h("input", { type: "datetime-local", required: true, value: wallText(time), oninput: () => forget() }),
    zone: h("select", { onchange: () => forget() }),
    minutes: h(
      "select",
      { onchange: () => forget() },
      [...new Set([...ROUGHLY, minutes])].map((value) =>
        h("option", { value, selected: value === minutes }, `${value} min`),
      ),
    ),
  };
  const twice = field("The clocks changed, so that time came twice", inputs.zone);
  const question = form(
    () => ask(asked()),
    [
      field("Place: click the map, or type latitude, longitude", inputs.place),
      h("div.pair", field("Time at the site", inputs.time), field("Give or take", inputs.minutes)),
      twice,
    ],
    h("button.primary", "Ask"),
  );
  const verdict = h("section.card.verdict", { hidden: true, "aria-live": "polite" });
  const chart = h("div.chart.rises");
  const rises = h("div");
  const about = h("small");
  const saw = card("What the boxes saw", about, chart, rises);
  let [boxes, turn] = [null, 0];

  function place() {
    const [latitude, longitude, ...rest] = inputs.place.value.trim().split(/[,;\s]+/).map(Number);
    return !rest.length && Math.abs(latitude) < 90 && Math.abs(longitude) <= 180 ? [longitude, latitude] : null;
  }

  function asked() {
    const refuse = (message) => Object.assign(new Error(message), { status: 422 });
    const times = timesOf(inputs.time.value);
    if (!place()) throw refuse("Give the latitude and then the longitude in degrees, as in 51.9012, 4.3175.");
    if (!times.length) throw refuse("The site's clocks skipped that time.");
    const [longitude, latitude] = place();
    return { latitude, longitude, time: times[inputs.zone.selectedIndex] ?? times[0], minutes: inputs.minutes.value };
  }

  /** An answer never stays beside a question that it was not given for. */
  function forget() {
    turn++;
    const times = timesOf(inputs.time.value);
    twice.hidden = times.length < 2;
    if (inputs.zone.length !== times.length)
      fill(
        inputs.zone,
        times.map((one, i) => h("option", { selected: one === time }, `${i ? "Second" : "First"}, ${zoneLabel(one)}`)),
      );
    Object.assign(paths, { answer: null, place: place() });
    verdict.hidden = saw.hidden = true;
    return showMap();
  }

  async function ask(parameters) {
    const own = ++turn;
    const answer = await getSlow("complaint", parameters);
    if (own !== turn) return;
    remember(parameters);
    Object.assign(paths, { answer, place: [answer.longitude, answer.latitude] });
    paths.frame([...answer.fence, paths.place], 0);
    question.querySelector(".error").textContent = "";
    fill(verdict, verdictOf(answer, parameters));
    fill(rises, boxTable(answer));
    fill(about, `${quantityLabel(answer.quantity, answer.gas)}, shaded while that air passed`);
    verdict.hidden = saw.hidden = false;
    await showMap();
    await drawRises(chart, answer);
  }

  function showMap() {
    const { answer } = paths;
    return map.show({
      boxes: answer ? markersOf(answer) : (boxes ?? []),
      field: paths,
      source: answer?.source && {
        place: [answer.source.longitude, answer.source.latitude],
        rings: [answer.source.outline],
      },
      wind: answer?.wind_direction != null && {
        direction: answer.wind_direction,
        speed: answer.wind_speed,
        unit: "m/s",
      },
      caption: answer?.paths.length > 0 && h("small", "Lines: where the air had come from"),
    });
  }

  map.element.querySelector(".surface").addEventListener("click", (event) => {
    if (event.defaultPrevented || event.target.closest(".marker") || !boxes?.length) return;
    const [longitude, latitude] = degrees(paths.view.point(paths.view.pixelOf(event)));
    inputs.place.value = `${latitude.toFixed(5)}, ${longitude.toFixed(5)}`;
    forget();
  });

  async function refresh(everything) {
    if (boxes) return everything && paths.answer && drawRises(chart, paths.answer);
    boxes = (await get("boxes"))
      .filter((box) => box.place)
      .map(({ name, place: { longitude, latitude } }) => ({
        name,
        place: [longitude, latitude],
        href: boxAddress(name),
        title: name,
        colour: ramp("heat", 6)[0],
      }));
    paths.frame(
      boxes.map((box) => box.place),
      AROUND_M,
    );
    await forget();
    if (place()) question.requestSubmit();
  }

  twice.hidden = saw.hidden = true;
  return {
    element: h(
      "div.stack",
      h("div.asking", h("div.stack", h("section.card", question), verdict), h("section.card.atlas", map.element)),
      saw,
    ),
    refresh,
  };
}

const verdictOf = (answer, parameters) => [
  h(
    "header",
    h(`h2.toned.${TONES[answer.verdict]}`, words(answer.verdict)),
    h("a.button", { href: address("complaint/report", parameters), target: "_blank" }, "Page to print"),
  ),
  h("p", answer.reason),
  facts(Object.entries(answer.facts)),
  h("p.muted", answer.caveats.join(" ")),
];

function markersOf({ boxes, quantity, unit }) {
  const [quiet, , , , risen] = ramp("heat", 6);
  return boxes.map(({ name, longitude, latitude, rise, minutes_above: minutes }) => ({
    name,
    place: [longitude, latitude],
    href: boxAddress(name, { quantity }),
    title: `${name}: ${rise == null ? "no readings" : `rose by ${amount(Math.max(rise, 0), unit)}`}`,
    text: minutes > 0 ? `+${number(rise)}` : null,
    colour: rise == null ? null : minutes > 0 ? risen : quiet,
  }));
}

const charted = ({ boxes }) => boxes.filter((box) => box.rises);

const boxTable = (answer) =>
  table(
    [
      ["Box", ({ name }) => boxLink(name, { quantity: answer.quantity })],
      ["Lay", ({ side, on_path: onPath }) => [side, onPath && "on the path"].filter(Boolean).join(", ")],
      ["Highest rise", ({ rise }) => (rise == null ? "no readings" : amount(Math.max(rise, 0), answer.unit)), "number"],
      ["Detection limit", ({ limit }) => amount(limit, answer.unit), "number"],
      ["Minutes above it", ({ minutes_above: minutes }) => minutes, "number"],
    ],
    charted(answer),
    { folding: true },
  );

function drawRises(element, answer) {
  const { times, crossing, unit } = answer;
  const { x, layout } = timeAxis(times[0] ?? crossing[0], times.at(-1) ?? crossing[1]);
  const sides = Map.groupBy(charted(answer), (box) => box.side);
  const traces = [...sides].flatMap(([side, boxes]) =>
    boxes.map((box, i) => ({
      x: times.map(x),
      y: box.rises,
      name: plain(box.name + (side ? `, ${side}` : "")),
      mode: "lines",
      line: { color: themeColour(side === "upwind" ? "accent" : "warning"), width: 1.5, dash: DASHES[i] },
    })),
  );
  const shade = { fillcolor: translucent("muted", 0.18), line: { width: 0 }, layer: "below" };
  return draw(element, traces, {
    xaxis: layout,
    yaxis: valueAxis(`Rise, ${unit}`),
    shapes: [{ type: "rect", x0: x(crossing[0]), x1: x(crossing[1]), yref: "paper", y0: 0, y1: 1, ...shade }],
    showlegend: true,
  });
}
