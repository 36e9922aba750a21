"""The site's coverage, ready to print."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from vocsense_analysis.leaks.coverage import LARGEST
from vocsense_analysis.report import COLOURS, Report
from vocsense_gateway.reports.coverage_view import CoverageView, rate_text
from vocsense_gateway.reports.site_plan import INK, SitePlan
from vocsense_gateway.site import Site

_NAMED = 30  # boxes or pieces of equipment: more would hide the map


def coverage_page(site: Site, view: CoverageView) -> Report:
    period = f"wind from {site.when(1000 * view.start)} to {site.when(1000 * view.end)}"
    subtitle = f"{site.settings.name}, in the {period}." + " Simulated data." * view.simulated
    report = Report(f"The smallest leak found within {view.hours} h", subtitle)
    for sentence in view.summary:
        report.text(sentence)
    report.figure(_figure(view)).text(" ".join(view.caveats))
    if view.equipment:
        report.heading("Equipment, the least covered first").table(equipment_table(view))
    limits = [(box.name, box.limit) for box in view.boxes]
    return report.heading("Boxes").table(
        pd.DataFrame(limits, columns=["Box", f"Detection limit, {view.unit}"])
    )


def equipment_table(view: CoverageView) -> pd.DataFrame:
    rows = [(one.name, rate_text(one.smallest), rate_text(one.with_another)) for one in view.equipment]
    return pd.DataFrame(rows, columns=["Equipment", "Smallest leak, kg/h", "With another box"])


def _figure(view: CoverageView) -> Any:
    plan, grid = SitePlan(view.fence), view.grid
    (west, south), *_ = plan.metres(grid.corners)
    rates = np.where(view.inside, np.nan_to_num(np.array(view.now.cells, float), nan=LARGEST), np.nan)
    ticks = [*view.edges, LARGEST]
    cells = go.Heatmap(
        z=np.log10(rates),
        x0=west + grid.cell_m / 2,
        y0=south + grid.cell_m / 2,
        dx=grid.cell_m,
        dy=grid.cell_m,
        colorscale=[[0, "#ffffe5"], [0.5, "#fec44f"], [1, "#cc4c02"]],
        colorbar={
            "title": "kg/h",
            "tickvals": np.log10(ticks),
            "ticktext": [*(f"{edge:g}" for edge in view.edges), "none found"],
        },
        hoverinfo="skip",
    )
    traces = [cells, plan.line(view.fence, INK)]
    square = {"symbol": "square-open", "color": INK, "size": 8}
    dots = {"color": COLOURS[0], "size": 9, "symbol": [100 * (box.limit is None) for box in view.boxes]}
    groups: list[tuple[str, Any, dict[str, Any]]] = [
        ("Equipment", view.equipment, square),
        ("Box", view.boxes, dots),
    ]
    for name, spots, marker in groups:
        places = [(one.longitude, one.latitude) for one in spots]
        labels = [one.name * (len(spots) <= _NAMED) for one in spots]
        traces.append(plan.marks(places, labels, marker, name=name, showlegend=True))
    if view.another:
        star = {"symbol": "star", "size": 16, "color": COLOURS[2], "line": {"color": INK, "width": 1}}
        traces.append(plan.marks([view.another], [""], star, name="Another box", showlegend=True))
    axis = {"ticksuffix": " m", "zeroline": False, "showgrid": False}
    return go.Figure(traces).update_layout(
        width=680,
        height=560,
        margin_t=30,
        xaxis=axis,
        yaxis=axis | {"scaleanchor": "x"},
        legend={"orientation": "h", "y": 1, "yanchor": "bottom"},
    )
