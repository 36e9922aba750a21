// Acknowledging, shelving and annotating. Each takes a name and a note, which go into the record.
// An answer carries the incident's scope as it was when the dialog opened, and covers no more.

import { send } from "../api.js";
import { h } from "../dom.js";
import { titleOf } from "../format.js";
import { changed, mayOperate, state } from "../state.js";
import { ask, field } from "../widgets.js";

function act(incident, route, verb, hint, ...more) {
  const login = state.site.visitor.name;
  const name = login ? "" : localStorage.signer;
  const fields = [
    h("p.muted", titleOf(incident)),
    field(
      login ? `Your name, if ${login} is a shared login` : "Your name",
      h("input", {
        name: "name",
        value: name,
        required: !login,
        maxlength: 30,
        autocomplete: "name",
        autofocus: !login && !name,
      }),
    ),
    more,
    field(
      "Note",
      h("textarea", {
        name: "note",
        rows: 3,
        required: true,
        maxlength: 2000,
        placeholder: hint,
        autofocus: Boolean(login || name),
      }),
    ),
  ];
  ask(`Incident ${incident.id}`, fields, verb, async (values) => {
    await send("POST", `incidents/${incident.id}/${route}`, { ...values, seen: incident.scope });
    if (!login) localStorage.signer = values.name;
    changed();
  });
}

export const acknowledge = (incident) =>
  act(incident, "acknowledge", "Acknowledge", "What you know, and what is being done");

function shelve(incident) {
  const longest = state.site.longest_shelf_hours;
  const hours = h("input", {
    name: "hours",
    type: "number",
    required: true,
    min: 0,
    max: longest,
    step: "any",
    value: Math.min(2, longest),
  });
  act(incident, "shelve", "Shelve", "Why it can wait", field(`Hours, up to ${longest}`, hours));
}

export function actions(incident, { brief = false } = {}) {
  const button = (kind, text, onclick) => h(kind, { type: "button", onclick }, text);
  const { state: standing } = incident;
  return (
    mayOperate() && [
      standing === "unacknowledged" && button("button.primary", "Acknowledge", () => acknowledge(incident)),
      incident.shelved_until_ms != null &&
        button("button", "Unshelve", () => act(incident, "unshelve", "Unshelve", "Why it is back")),
      standing.endsWith("acknowledged") && button("button", "Shelve", () => shelve(incident)),
      !brief && button("button", "Add a note", () => act(incident, "notes", "Add the note")),
    ]
  );
}
