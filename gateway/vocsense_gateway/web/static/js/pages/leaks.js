// Questions about leaks that need no incident.

import { h } from "../dom.js";
import { choices } from "../widgets.js";
import { complaintPage } from "./complaint.js";
import { coveragePage } from "./coverage.js";

const PARTS = [
  ["complaint", "Was it us?", complaintPage],
  ["coverage", "Coverage", coveragePage],
];

export function leaksPage(query, part) {
  const [chosen, title, make] = PARTS.find(([name]) => name === part) ?? PARTS[0];
  const { element, refresh } = make(query);
  const options = PARTS.map((one) => one.slice(0, 2));
  const parts = choices("Question", options, chosen, (name) => (location.hash = `#/leaks/${name}`));
  return { element: h("div.stack", h("div.heading", h("h1", title), parts), element), refresh };
}
