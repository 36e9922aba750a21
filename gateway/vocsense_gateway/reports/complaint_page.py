"""The answer to a complaint on one sheet of paper."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from vocsense_analysis.leaks.estimate import rounded
from vocsense_analysis.report import COLOURS, Report
from vocsense_core.times import to_datetime
from vocsense_gateway.reports.complaint_view import BoxSeen, ComplaintView
from vocsense_gateway.reports.site_plan import INK, SitePlan, short
from vocsense_gateway.site import Site

_SIDES = {"upwind": COLOURS[0], "downwind": COLOURS[1], None: INK}
_DASHES = ("solid", "dash", "dot")
_WIDTH, _HEIGHT = 680, 330  # pixels: a printer does not resize a chart


def complaint_page(site: Site, view: ComplaintView) -> Report:
    subtitle = site.settings.name + ". Simulated data." * view.simulated
    report = Report(f"Was it us? {view.verdict.capitalize()}", subtitle, compact=True)
    report.warning(view.reason).facts(view.facts).figure(_figure(site, view))
    return report.table(box_table(view)).text(" ".join(view.caveats))


def box_table(view: ComplaintView) -> pd.DataFrame:
    rows = [
        [
            short(box.name),
            ", ".join(filter(None, [box.side, "on the path" * box.on_path])) or "–",
            "no readings" if box.rise is None else rounded(max(box.rise, 0)),
            "–" if box.rise is None or box.limit is None else rounded(box.limit),
            box.minutes_above,
        ]
        for box in _charted(view)
    ]
    columns = ["Box", "Lay", f"Highest rise, {view.unit}", "Detection limit", "Minutes above it"]
    return pd.DataFrame(rows, columns=columns)


def _charted(view: ComplaintView) -> list[BoxSeen]:
    return sorted((box for box in view.boxes if box.rises is not None), key=lambda box: box.side or "")


def _figure(site: Site, view: ComplaintView) -> Any:
    plan = SitePlan(view.fence)
    figure, shown = go.Figure(_map(plan, view)), plan.metres([*view.fence, (view.longitude, view.latitude)])
    middle, reach = (shown.min(axis=0) + shown.max(axis=0)) / 2, 0.65 * np.ptp(shown, axis=0).max()
    east, north = (middle[:, None] + [-reach, reach]).tolist()
    zone = to_datetime(1000 * view.time, site.zone).utcoffset()  # one offset keeps time running forward

    def clock(times: Any) -> Any:
        return pd.to_datetime(times, unit="s") + zone

    for side, colour in _SIDES.items():
        for box, dash in zip([box for box in _charted(view) if box.side == side], _DASHES, strict=False):
            line, name = {"color": colour, "dash": dash, "width": 1.3}, escape(short(box.name))
            figure.add_scatter(
                x=clock(view.times), y=box.rises, mode="lines", line=line, name=name, xaxis="x2", yaxis="y2"
            )
    first, last = clock(list(view.crossing))
    band = {"fillcolor": "#8884", "line_width": 0, "layer": "below"}
    figure.add_shape(x0=first, x1=last, y0=0, y1=1, xref="x2", yref="paper", **band)
    rise = escape(f"Rise, {view.unit}" + f" as {view.gas}" * bool(view.gas))
    heading = {"y": 1, "yref": "paper", "xref": "paper", "yanchor": "bottom", "xanchor": "left"}
    for x, text in (
        (0, "The air's path. Boxes upwind blue, downwind orange"),
        (0.57, f"{rise}; grey while that air passed"),
    ):
        figure.add_annotation(x=x, text=text, showarrow=False, **heading)
    return figure.update_layout(
        width=_WIDTH,
        height=_HEIGHT,
        font_size=11,
        margin={"l": 10, "r": 5, "t": 20, "b": 20},
        xaxis={"domain": [0, 0.48], "range": east, "ticksuffix": " m", "zeroline": False, "nticks": 5},
        yaxis={"scaleanchor": "x", "range": north, "showticklabels": False, "zeroline": False},
        xaxis2={"domain": [0.57, 1], "anchor": "y2", "type": "date", "tickformat": "%H:%M"},
        yaxis2={"anchor": "x2"},
        legend={"orientation": "h", "x": 0.5, "xanchor": "center", "y": -0.1, "font_size": 10},
    )


def _map(plan: SitePlan, view: ComplaintView) -> list[Any]:
    traces = [plan.line(view.fence, INK), *(plan.line(path, COLOURS[2], 1) for path in view.paths)]
    if view.source:
        traces.append(plan.line(view.source.outline, COLOURS[3], dash="dot", fill="toself"))
        cross = {"symbol": "x", "color": COLOURS[3]}
        traces.append(plan.marks([(view.source.longitude, view.source.latitude)], ["Source"], cross))
    dots = {
        "color": [_SIDES[box.side] for box in view.boxes],
        "symbol": ["circle-open" if box.rise is None else "circle" for box in view.boxes],
    }
    names = [box.name * (box.rises is not None) for box in view.boxes]
    star = {"symbol": "star", "size": 13, "color": INK}
    return [
        *traces,
        plan.marks([(box.longitude, box.latitude) for box in view.boxes], names, dots),
        plan.marks([(view.longitude, view.latitude)], ["The place"], star),
    ]
