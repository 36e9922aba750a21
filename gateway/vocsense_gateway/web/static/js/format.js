// Numbers, names and times as operators read them. Times are Unix seconds, shown in the site's zone.

import { now, quantityNamed, state } from "./state.js";

export const MINUTE = 60;
export const HOUR = 3600;
export const DAY = 86_400;
export const NOTHING = "–";

const NAMES = {
  voc: "Total VOC",
  nmhc: "NMHC",
  pm1: "PM1",
  pm25: "PM2.5",
  pm10: "PM10",
  no: "NO",
  no2: "NO₂",
  nox: "NOx",
  o3: "O₃",
  so2: "SO₂",
  co: "CO",
  h2s: "H₂S",
  nh3: "NH₃",
  hcl: "HCl",
  cl2: "Cl₂",
  hcho: "HCHO",
};
const POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split(" ");

export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
const quantityName = (name) => (Object.hasOwn(NAMES, name) ? NAMES[name] : words(name));
/** With the gas that it is expressed as: the site's, unless the data at hand name their own. */
export const quantityLabel = (name, gas = quantityNamed(name)?.gas) =>
  quantityName(name) + (gas ? ` as ${gas.replaceAll("_", " ")}` : "");
export const titleOf = ({ title, quantity }) =>
  quantity && title.startsWith(`${quantity} `)
    ? quantityName(quantity) + title.slice(quantity.length)
    : title;
export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const compass = (degrees) => POINTS[Math.round(degrees / 22.5) % 16];
export const distance = (metres) =>
  metres < 1000 ? `${Math.round(metres)} m` : `${number(metres / 1000)} km`;

const WHOLE = new Intl.NumberFormat("en-GB", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en-GB", { maximumSignificantDigits: 2 });
const FINE = new Intl.NumberFormat("en-GB", { maximumSignificantDigits: 4 });

const typeset = (text) => text.replaceAll(",", "\u202f").replace("-", "−");

/** Thousands are set apart by a thin space, which no reader takes for a decimal mark. */
export function number(value) {
  if (value == null) return NOTHING;
  return typeset((Math.abs(value) >= 10 ? WHOLE : SMALL).format(Math.abs(value) < 5e-5 ? 0 : value));
}

/** An alarm level or a calibration's figure, which two digits would misstate. */
export const exact = (value, unit = "") =>
  value == null
    ? NOTHING
    : `${typeset((Math.abs(value) >= 1000 ? WHOLE : FINE).format(value))}\u00a0${unit}`.trim();

export const amount = (value, unit) => (value == null ? NOTHING : `${number(value)}\u00a0${unit}`.trim());
export const percent = (share) =>
  share == null ? NOTHING : `${Math.round(share * 100)}\u00a0%`.replace("-", "−");

export function span(seconds) {
  const size = Math.abs(seconds);
  if (size < 90) return `${Math.round(size)}\u00a0s`;
  if (size < 90 * MINUTE) return `${Math.round(size / MINUTE)}\u00a0min`;
  if (size < 2 * DAY) return `${Math.round(size / HOUR)}\u00a0h`;
  if (size < 730 * DAY) return `${Math.round(size / DAY)}\u00a0days`;
  return `${number(size / (365.25 * DAY))}\u00a0years`;
}

export const ago = (time) =>
  time == null ? "never" : now() - time < 1 ? "just now" : `${span(now() - time)} ago`;
export const due = (time) => (time < now() ? `${span(now() - time)} ago` : `in ${span(time - now())}`);

const formats = new Map();

function zoned(time, options) {
  const key = JSON.stringify(options) + state.site.zone;
  if (!formats.has(key))
    formats.set(key, new Intl.DateTimeFormat("en-GB", { timeZone: state.site.zone, ...options }));
  return formats.get(key).format(time * 1000);
}

export const clock = (time) => zoned(time, { hour: "2-digit", minute: "2-digit" });
export const clockSeconds = (time) => zoned(time, { timeStyle: "medium" });
export const weekday = (time) =>
  zoned(time, { weekday: "short", day: "numeric", month: "short" }).replace(",", "");
export const date = (time) => zoned(time, { day: "numeric", month: "short", year: "numeric" });
export const moment = (time) =>
  `${Math.abs(now() - time) < 180 * DAY ? weekday(time) : date(time)} ${clock(time)}`;
export const hourSpan = (hour) => `${moment(hour)}–${clock(hour + HOUR)}`;

/** The zone at `time`, as in "UTC+05:30". */
export const zoneLabel = (time) =>
  zoned(time, { timeZoneName: "longOffset" }).replace(/.*GMT/, "UTC").replace("+00:00", "");

export function zoneOffset(time) {
  const [, sign = "+", hours = 0, minutes = 0] = zoneLabel(time).match(/([+-])(\d\d):(\d\d)/) ?? [];
  return (sign === "-" ? -1 : 1) * (hours * HOUR + minutes * MINUTE);
}

/** The site's calendar day, as a date input holds it. */
export const isoDay = (time) => new Date((time + zoneOffset(time)) * 1000).toISOString().slice(0, 10);

export function startOfDay(day, daysLater = 0) {
  const wall = Date.parse(day) / 1000 + daysLater * DAY;
  return wall - zoneOffset(wall - zoneOffset(wall));
}
