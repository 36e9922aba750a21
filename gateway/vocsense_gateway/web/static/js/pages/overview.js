// Where it is bad, where it is heading, and how sure that is.

import { get, newestOnly } from "../api.js";
import { fill, h } from "../dom.js";
import { DAY, exact, HOUR, isoDay, startOfDay } from "../format.js";
import { SiteMap } from "../map/map.js";
import { now, quantityNamed, remember, state } from "../state.js";
import { card, choices, empty, menu, quantityMenu } from "../widgets.js";
import { hindrance, LAYERS, scaleFor, sceneOf } from "./overview-layers.js";
import { boxList, drawTrend, headlines, leakList } from "./overview-side.js";
import { Slider } from "./slider.js";

const PAST_S = 2 * DAY;
const AHEAD_S = 3 * DAY;
const HOURLY_REFRESH_MS = 30_000;

export function overviewPage(query) {
  const chosen = Object.fromEntries(
    ["quantity", "grid", "layer", "level", "day", "hour"].map((name) => [name, query.get(name)]),
  );
  const map = new SiteMap();
  const slider = new Slider(
    (stop) => choose({ hour: stop.hour ?? "now" }, true),
    (day) => choose({ day, hour: null }),
  );
  const parts = {
    controls: h("header"),
    leaks: h("ul.leaks"),
    key: h("div.row.key"),
    headlines: h("div.tiles"),
    boxes: h("section.card.ranking"),
    trendHead: h("header"),
    trend: h("div.chart"),
  };
  const trendCard = h("section.card.trend", parts.trendHead, parts.trend);
  const body = h(
    "div.overview",
    h("section.card.atlas", parts.controls, parts.leaks, map.element, parts.key, slider.element),
    parts.headlines,
    parts.boxes,
    trendCard,
  );
  const element = h("div.whole");
  let hourly = null;

  function choose(change, sameHours) {
    Object.assign(chosen, change);
    remember(chosen);
    return (sameHours ? showMap() : refresh(true)).catch(() => dispatchEvent(new Event("changed")));
  }

  const loadHours = newestOnly(
    () => readHours(chosen),
    (loaded) => (hourly = loaded),
  );

  const showMap = newestOnly(
    async () => {
      const of = hourly;
      const stop = stopOf(of, chosen.hour);
      slider.show(of, stop);
      return [of, await get("map", { quantity: of.quantity.name, grid: of.layer?.grid, hour: stop.hour })];
    },
    async ([of, shown]) => {
      const level = Math.min(Number(chosen.level) || 0, Math.max(0, shown.levels.length - 1));
      const layer =
        Object.hasOwn(LAYERS, chosen.layer) && !hindrance(chosen.layer, shown) ? chosen.layer : "value";
      const { key, ...scene } = sceneOf(shown, of, layer, level);
      fill(parts.controls, controls(of, shown, layer, level, choose));
      fill(parts.leaks, leakList(shown));
      fill(parts.key, key);
      fill(parts.headlines, headlines(of, shown));
      fill(parts.boxes, boxList(of, shown));
      await map.show(scene);
    },
  );

  async function refresh(everything) {
    if (!state.site.quantities.length) return fill(element, welcome());
    if (!body.isConnected) element.replaceChildren(body);
    const due = everything || !hourly?.layer || Date.now() - hourly.read > HOURLY_REFRESH_MS;
    if (due) await loadHours();
    if (due || stopOf(hourly, chosen.hour).hour == null) await showMap();
    trendCard.hidden = !hourly.timeline.aggregation;
    if (due && !trendCard.hidden) await drawTrend(parts.trendHead, parts.trend, hourly);
  }

  return { element, refresh, close: () => slider.pause() };
}

/** All that changes only by the hour: the layers, the hours around the chosen day, and the forecast. */
async function readHours(chosen) {
  const layers = await get("maps");
  const mapped = state.site.quantities.filter(({ name }) => layers.some((layer) => layer.quantity === name));
  const quantity = quantityNamed(chosen.quantity) ?? mapped[0] ?? state.site.quantities[0];
  const grids = layers.filter((layer) => layer.quantity === quantity.name);
  const layer = grids.find(({ grid }) => grid === chosen.grid) ?? grids[0];
  const thisHour = Math.floor(now() / HOUR) * HOUR;
  // With nothing but old recordings, the page opens on their last hours and says how old they are.
  const onlyOld =
    layer?.newest_hour != null && !state.status.boxes_reporting && layer.newest_hour < thisHour - PAST_S;
  const newest = onlyOld ? layer.newest_hour + HOUR : thisHour;
  const dayEnd = Date.parse(chosen.day) ? Math.ceil(startOfDay(chosen.day, 1) / HOUR) * HOUR : Infinity;
  const end = Math.min(newest, dayEnd);
  const [timeline, forecast, leaking] = await Promise.all([
    get("timeline", {
      quantity: quantity.name,
      grid: layer?.grid,
      start: end - PAST_S,
      end: end + (end === newest ? AHEAD_S : 0),
    }),
    get("forecast", { quantity: quantity.name }),
    levelIsPassed(quantity.name),
  ]);
  const past = timeline.hours
    .filter((hour) => hour < end)
    .map((hour, i) => ({ hour, top: highest(Object.values(timeline.boxes).map((values) => values[i])) }));
  const ahead = (end === newest && forecast ? forecast.hours : [])
    .map((hour, i) => ({
      hour,
      ahead: true,
      column: i,
      top: highest(Object.values(forecast.boxes).map(({ value }) => value[i])),
    }))
    .filter(({ hour }) => hour >= end);
  const stops = [...past, ...(end === thisHour ? [{ hour: null }] : []), ...ahead];
  const hours = {
    quantity,
    grids,
    layer,
    timeline,
    forecast,
    leaking,
    past,
    ahead,
    stops,
    end,
    day: isoDay(end - 1),
    browsing: end < newest,
    read: Date.now(),
  };
  return { ...hours, scale: scaleFor(hours) };
}

function highest(values) {
  const known = values.filter((value) => value != null);
  return known.length ? Math.max(...known) : null;
}

const levelIsPassed = async (quantity) =>
  (await get("incidents")).some((one) => one.kind === "level" && one.quantity === quantity && one.end_ms == null);

function stopOf({ stops, past }, hour) {
  const live = stops.find((stop) => stop.hour == null);
  const usual =
    live && (state.status.boxes_reporting || hour === "now") ? live : past.findLast(({ top }) => top != null);
  return stops.find((stop) => stop.hour === Number(hour)) ?? usual ?? live ?? past.at(-1);
}

const controls = ({ quantity, grids, layer: mapped }, shown, layer, level, choose) => [
  quantityMenu(
    state.site.quantities.map(({ name }) => name).filter((name) => name !== "wind_direction"),
    quantity.name,
    (name) => choose({ quantity: name, level: null }),
  ),
  grids.length > 1 &&
    menu(
      "Grid",
      grids.map(({ grid }) => [grid, grid]),
      mapped.grid,
      (grid) => choose({ grid }),
    ),
  h("span.grow"),
  layer === "chance" &&
    shown.levels.length > 1 &&
    menu(
      "Level",
      shown.levels.map((value, i) => [i, `Above ${exact(value, shown.unit)}`]),
      level,
      (i) => choose({ level: i }, true),
    ),
  choices(
    "Layer",
    Object.entries(LAYERS).map(([name, { label }]) => [name, label, hindrance(name, shown)]),
    layer,
    (name) => choose({ layer: name }, true),
  ),
];

const welcome = () =>
  card(
    "No readings yet",
    null,
    empty([
      "Add a box with ",
      h("code", "vocsense gateway enroll"),
      ", or load recordings with ",
      h("code", "vocsense gateway import"),
      ". This page fills in by itself.",
    ]),
  );
