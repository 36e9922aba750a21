// The bar and the notices that every page has.

import { send } from "./api.js";
import { isDark } from "./colours.js";
import { fill, h } from "./dom.js";
import { ago, clockSeconds, plural, span, titleOf, weekday, zoneLabel } from "./format.js";
import { acknowledge } from "./pages/incident-actions.js";
import { changed, mayOperate, state } from "./state.js";
import { chip, iconButton } from "./widgets.js";

const LATE_MS = 12_000;
const BEEP_EVERY_MS = 4000;

/** How the page stands with the gateway: when it last answered, why it is lost, why this page failed to load. */
export const link = { heard: null, lost: null, failure: null };

let speaker = null; // browsers allow sound only after a click
let beeped = 0;

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
}
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));

function switchTheme() {
  setTheme((localStorage.theme = isDark() ? "light" : "dark"));
  changed();
}

function switchSound() {
  speaker?.close();
  speaker = speaker ? null : new AudioContext();
  if (speaker) beep();
  drawShell();
}

function beep() {
  const tone = new OscillatorNode(speaker, { frequency: 880 });
  tone.connect(new GainNode(speaker, { gain: 0.2 })).connect(speaker.destination);
  tone.start();
  tone.stop(speaker.currentTime + 0.3);
  beeped = Date.now();
}

async function logOut() {
  await send("DELETE", "session");
  location.reload();
}

export function drawShell() {
  const { site, status } = state;
  const late = site && !document.hidden && Date.now() - link.heard > LATE_MS;
  const lost = link.lost ?? (late ? "It does not answer." : null);
  const urgent = status?.calling.some(({ priority }) => priority === "high");
  document.body.classList.toggle("lost", Boolean(lost));
  document.body.classList.toggle("failing", Boolean(link.failure));
  document.title = `${lost ? "LOST · " : urgent ? "▲ ALARM · " : ""}${site ? `${site.name} · ` : ""}vocsense`;
  fill(document.getElementById("site-name"), site?.name ?? "vocsense");
  fill(document.getElementById("pages"), site && pages(status));
  fill(document.getElementById("tools"), site && tools(site, status, lost));
  fill(document.getElementById("notices"), lost ? lostNotice(lost) : site && notices(status));
  fill(
    document.getElementById("remarks"),
    status?.warnings.map((text) => h("p", h("b.toned.warning", "Set-up: "), text)),
  );
  if (speaker && (lost || urgent) && Date.now() - beeped > BEEP_EVERY_MS) beep();
}

function pages({ open_incidents: open, calling, boxes_needing_attention: ailing }) {
  const here = location.hash.split(/[/?]/)[1] ?? "";
  const count = (tone, value) => value > 0 && h(`span.count.${tone}`, value);
  return [
    ["", "Overview"],
    ["fleet", "Fleet", count("warning", ailing)],
    ["incidents", "Incidents", count(calling[0]?.priority === "high" ? "alarm" : "warning", open)],
    ["leaks", "Leaks"],
    ["skill", [h("span.roomy", "Forecast skill"), h("span.cramped", "Skill")]],
    ["export", "Export"],
  ].map(([name, ...content]) =>
    h("a", { href: `#/${name}`, "aria-current": name === here.replace("boxes", "fleet") && "page" }, content),
  );
}

const tools = ({ visitor, zone }, { now, simulated }, lost) => [
  simulated &&
    h(
      "span.simulated",
      { title: "These readings were not measured in real air." },
      "Simulated",
      h("span.roomy", " data"),
    ),
  lost ? chip("alarm", "Lost") : h("span.chip.good.roomy", "Connected"),
  h(
    "time",
    { title: zone },
    h("small.roomy", `${weekday(now)} `),
    clockSeconds(now),
    h("small.roomy", ` ${zoneLabel(now)}`),
  ),
  iconButton(speaker ? "sound" : "silent", "Sound alarms", switchSound, {
    "aria-pressed": String(Boolean(speaker)),
  }),
  iconButton("theme", "Switch between light and dark", switchTheme),
  visitor.name && [
    h("small.roomy", `${visitor.name}, ${visitor.role}`),
    iconButton("leave", "Log out", logOut),
  ],
];

const notice = (tone, lead, text, action) =>
  h(`div.notice.${tone}`, h("span", h("strong", lead), " ", text), action);

function lostNotice(cause) {
  const since =
    state.status &&
    ` What you see is from ${clockSeconds(state.status.now)}, ${span((Date.now() - link.heard) / 1000)} ago.`;
  return notice("urgent", "Gateway lost.", [cause, since]);
}

function notices({ calling: [worst, ...others], faults, failing_routes: routes }) {
  return [
    worst &&
      notice(
        worst.priority === "high" ? "urgent" : "warning",
        h("a", { href: `#/incidents/${worst.id}` }, `▲ ${worst.leak?.sentence ?? titleOf(worst)}`),
        h(
          "span.aside",
          `Opened ${ago(worst.opened_ms / 1000)}.`,
          others.length > 0 && ` ${plural(others.length, "other")} unacknowledged.`,
        ),
        mayOperate() && h("button", { onclick: () => acknowledge(worst) }, "Acknowledge"),
      ),
    link.failure && notice("alarm", "This page could not be refreshed.", link.failure),
    faults.map((text) => notice("alarm", "Gateway fault.", text)),
    routes.map(({ route, recipient, since_ms: since, problem }) =>
      notice(
        "alarm",
        `Alarms are not reaching ${[route, recipient].filter(Boolean).join(", ")}.`,
        `${problem} It first failed ${ago(since / 1000)}.`,
      ),
    ),
  ];
}
