// A leak's estimate: how much, from which equipment, and what the data cannot tell.

import { h } from "../dom.js";
import { amount, distance, moment, number, percent } from "../format.js";
import { card, table, tile } from "../widgets.js";

const LEAST_PROBABILITY = 0.01;

/** Its sentence without the doubt, which is shown apart. */
export const headline = ({ sentence, doubt }) => sentence.slice(0, sentence.length - doubt.length).trim();

const interval = ({ lower90, upper90 }, unit) =>
  `90 % interval ${number(lower90)} to ${amount(upper90, unit)}`;

function measure(label, range, unit, gas) {
  return tile({
    label: gas ? `${label}, as ${gas.replaceAll("_", " ")}` : label,
    value: range?.best,
    unit,
    detail: range ? interval(range, unit) : "The data cannot tell",
    tone: range ? "" : "quiet",
  });
}

function origin({ place, outside }) {
  const [name, probability] = (outside ? ["Outside the fence", place.outside] : place?.equipment[0]) ?? [];
  const within = place && `Within ${distance(place.radius).replace(" ", "\u00a0")}`;
  return tile({
    label: name && !outside ? "Likeliest equipment" : "Place",
    value: name ?? within,
    detail: name
      ? `Probability ${percent(probability)}. ${within}`
      : place
        ? "No listed equipment is there"
        : "The data cannot tell",
    tone: place ? "" : "quiet",
  });
}

export const leakTiles = (leak) => [
  origin(leak),
  measure("Rate", leak.rate_kg_h, "kg/h", leak.gas),
  measure(
    leak.end_ms == null ? "Mass so far" : leak.end_measured ? "Mass" : "Mass while seen",
    leak.mass_kg,
    "kg",
    leak.gas,
  ),
];

function chances({ place }) {
  const rest = 1 - place.outside - place.equipment.reduce((sum, [, probability]) => sum + probability, 0);
  const elsewhere = place.equipment.length ? "Elsewhere on the site" : "On the site";
  return [...place.equipment, [elsewhere, rest], ["Outside the fence", place.outside]]
    .filter(([, probability]) => probability >= LEAST_PROBABILITY)
    .toSorted((a, b) => b[1] - a[1]);
}

/** `leaks` are all of one incident's, the oldest first. */
export function leakCards(leaks) {
  const leak = leaks.at(-1);
  const bar = ([, probability]) => h("progress", { value: probability });
  return [
    leak?.place &&
      card(
        "Where it comes from",
        h("small", `As of ${moment(leak.issued_ms / 1000)}`),
        table(
          [
            ["Source", ([name]) => name, "wide"],
            ["", bar],
            ["Probability", ([, probability]) => percent(probability), "number"],
          ],
          chances(leak),
        ),
      ),
    leaks.length > 1 &&
      card(
        "Earlier in this incident",
        null,
        h(
          "ol.log",
          leaks
            .slice(0, -1)
            .toReversed()
            .map((one) =>
              h("li", h("p", one.sentence, one.mass_kg && ` About ${amount(one.mass_kg.best, "kg")}.`)),
            ),
        ),
      ),
  ];
}
