// Starts the page, follows its address, and keeps it fresh.

import { get, Refusal } from "./api.js";
import { h } from "./dom.js";
import { boxPage } from "./pages/box.js";
import { exportPage } from "./pages/export.js";
import { fleetPage } from "./pages/fleet.js";
import { incidentPage } from "./pages/incident.js";
import { incidentsPage } from "./pages/incidents.js";
import { leaksPage } from "./pages/leaks.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { skillPage } from "./pages/skill.js";
import { drawShell, link } from "./shell.js";
import { state } from "./state.js";

const REFRESH_MS = 5000;
const SITE_REFRESH_MS = 60_000;

// A page is made from its query and the rest of its path, and gives `element` and `refresh(everything)`.
const PAGES = {
  "": overviewPage,
  boxes: boxPage,
  fleet: fleetPage,
  incidents: (query, id) => (id ? incidentPage(id) : incidentsPage(query)),
  leaks: leaksPage,
  skill: skillPage,
  export: exportPage,
};

const main = document.querySelector("main");
let page = null;
let siteRead = 0;
let listening = 0;
let filling = 0;

function show(next) {
  page?.close?.();
  document.querySelectorAll(".js-plotly-plot").forEach((chart) => window.Plotly.purge(chart));
  page = next;
  link.failure = null;
  main.ariaBusy = String(Boolean(page.refresh));
  main.replaceChildren(page.element);
}

function addressedPage() {
  const { pathname, searchParams } = new URL(`${location.origin}/${location.hash.replace(/^#\/?/, "")}`);
  const [, name, rest = ""] = pathname.split("/");
  // Decoded as a query is, which never fails on a mangled link.
  const part = new URLSearchParams(`part=${rest.replaceAll("+", "%2B")}`).get("part");
  if (Object.hasOwn(PAGES, name)) return PAGES[name](searchParams, part);
  return { element: h("p.empty", "There is no such page."), refresh() {} };
}

/** Reads the gateway's status, and says whether there is a page to fill. */
async function listen() {
  listening++;
  try {
    const status = await get("status");
    // Settings change only with a restart, but a new box can bring a new quantity.
    const siteIsOld =
      link.lost ||
      status.quantities !== state.site?.quantities.length ||
      Date.now() - siteRead > SITE_REFRESH_MS;
    const site = siteIsOld ? await get("site") : state.site;
    if (state.site && site.version !== state.site.version) location.reload();
    if (siteIsOld) siteRead = Date.now();
    Object.assign(state, { site, status });
    Object.assign(link, { heard: Date.now(), lost: null });
    return true;
  } catch (error) {
    if (error.status === 401) {
      Object.assign(state, { site: null, status: null });
      link.lost = null;
      show(loginPage(error.message, reopen));
    } else {
      link.lost = error instanceof Refusal ? error.message : "It does not answer.";
    }
    return false;
  } finally {
    listening--;
    drawShell();
  }
}

/** A slow page never holds up the status, which carries the alarms. */
async function refresh(everything) {
  if (page && !page.refresh) return; // the login form stays as it was typed
  if (listening && !everything) return drawShell();
  if (!(await listen()) || (filling && !everything)) return;
  if (!page) show(addressedPage());
  const asked = page;
  let failure = null;
  filling++;
  try {
    await asked.refresh(everything);
  } catch (error) {
    failure = error.message;
    if (!(error instanceof Refusal)) console.error(error);
  }
  filling--;
  if (asked === page) [link.failure, main.ariaBusy] = [failure, "false"];
  drawShell();
}

function reopen() {
  if (state.site) show(addressedPage());
  else page = null;
  scrollTo(0, 0);
  return refresh(true);
}

let [width, resizing] = [innerWidth, null];

addEventListener("hashchange", reopen);
addEventListener("changed", () => refresh(true));
addEventListener("resize", () => {
  if (width === innerWidth) return; // a phone changes its height as it scrolls
  width = innerWidth;
  clearTimeout(resizing);
  resizing = setTimeout(() => refresh(true), 250);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh(true));
setInterval(() => refresh(false), REFRESH_MS);
refresh(true);
