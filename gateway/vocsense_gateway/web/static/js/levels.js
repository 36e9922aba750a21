// A box's value against its alarm levels.

import { number } from "./format.js";

export const levelsAt = ({ levels }, box) =>
  levels.filter(({ boxes }) => !boxes.length || boxes.includes(box));

export const passes = (quantity, { name, value }) =>
  value != null && levelsAt(quantity, name).some((level) => value >= level.value);

/** Whole, where the uncertainty leaves no meaning in a fraction. */
export const valueText = ({ value, at_least, lower, upper }) =>
  `${at_least ? "≥" : ""}${number(upper - lower > 20 ? Math.round(value) : value)}`;
