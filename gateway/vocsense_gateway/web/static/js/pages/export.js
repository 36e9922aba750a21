// Downloads, the printable report and the audit log.

import { address, get } from "../api.js";
import { fill, h } from "../dom.js";
import { DAY, isoDay, moment, quantityLabel, startOfDay, words } from "../format.js";
import { now, state } from "../state.js";
import { card, empty, field, form, table } from "../widgets.js";

const select = (name, options) =>
  h(
    "select",
    { name },
    options.map(([value, text]) => h("option", { value }, text)),
  );
const period = ({ first, last }) => ({ start: startOfDay(first), end: startOfDay(last, 1) });

const days = (back) =>
  h(
    "div.pair",
    [
      ["first", "First day", back],
      ["last", "Last day", 0],
    ].map(([name, label, before]) =>
      field(label, h("input", { type: "date", name, required: true, value: isoDay(now() - before * DAY) })),
    ),
  );

/** Asks first, so that a refusal shows here and is not saved as the file. */
async function download(values) {
  const { box, quantity, resolution, layout } = values;
  const query = {
    ...period(values),
    box,
    quantity,
    resolution,
    layout: layout === "openair" ? layout : null,
    detail: layout === "detail",
  };
  await get("export/size", query);
  h("a", { href: address("export/series.csv", query), download: true }).click();
}

function downloadLeaks(form) {
  if (!form.reportValidity()) return;
  const href = address("export/leaks.csv", period(Object.fromEntries(new FormData(form))));
  h("a", { href, download: true }).click();
}

export function exportPage() {
  const boxes = select("box", []);
  const audit = h("div");
  const series = form(
    download,
    [
      days(7),
      h(
        "div.pair",
        field("Box", boxes),
        field(
          "Quantity",
          select("quantity", [
            ["", "All"],
            ...state.site.quantities.map(({ name }) => [name, quantityLabel(name)]),
          ]),
        ),
      ),
      h(
        "div.pair",
        field(
          "Rows",
          select("resolution", [
            ["hour", "Hourly means"],
            ["minute", "Minute means"],
            ["reading", "Every reading"],
          ]),
        ),
        field(
          "Layout",
          select("layout", [
            ["detail", "With flags and calibration ids"],
            ["plain", "Values only"],
            ["openair", "For openair"],
          ]),
        ),
      ),
    ],
    h("button.primary", "Download CSV"),
  );
  const report = form(
    (values) => open(address("report", period(values)), "_blank"),
    [
      days(1),
      h(
        "p.muted",
        "Exceedances, leaks and their mass, incidents, completeness, detection limits and certificates, ready to print.",
      ),
    ],
    [
      h("button.primary", "Open report"),
      h("button", { type: "button", onclick: ({ target }) => downloadLeaks(target.form) }, "Leaks as CSV"),
    ],
  );
  const links = [
    ["api/export/boxes.geojson", "Boxes as GeoJSON", "with their state and newest values"],
    ["openapi.json", "OpenAPI description", "of every route"],
    ["metrics", "Prometheus metrics", "for the gateway and each box"],
    ["healthz", "Health check", "200 while all is well, otherwise 503"],
  ].map(([href, name, text]) => h("li", h("a", { href }, name), h("small", ` ${text}`)));

  async function refresh(everything) {
    if (everything)
      fill(
        boxes,
        h("option", { value: "" }, "All"),
        (await get("boxes"))
          .map(({ name }) => name)
          .sort()
          .map((name) => h("option", { value: name }, name)),
      );
    const entries = await get("audit");
    fill(
      audit,
      entries.length
        ? table(
            [
              ["When", ({ time }) => moment(time), "tight"],
              ["Who", ({ who }) => who],
              ["Did", ({ action }) => words(action)],
              ["To", ({ subject }) => subject],
              ["Detail", ({ detail }) => detail, "wide"],
            ],
            entries,
            { folding: true },
          )
        : empty("Nothing has been changed yet."),
    );
  }

  return {
    element: h(
      "div.stack",
      h("div.heading", h("h1", "Export")),
      h(
        "div.columns",
        card("Series", null, series),
        card("Report", null, report),
        card("For other tools", null, h("ul.stack", links)),
      ),
      card("Audit log", h("small", "Newest first"), audit),
    ),
    refresh,
  };
}
