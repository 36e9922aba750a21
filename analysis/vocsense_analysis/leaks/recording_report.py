"""The report of `vocsense leaks find`."""

import html
from collections.abc import Sequence
from datetime import tzinfo

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from vocsense_analysis.leaks.attribution import Attribution
from vocsense_analysis.leaks.estimate import Estimate, Range, rounded, sentence
from vocsense_analysis.leaks.findings import Findings
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import SPAN_S
from vocsense_analysis.report import COLOURS, Report
from vocsense_core.times import local_text
from vocsense_core.units import expressed_as

_MOST_DRAWN = 30  # leaks with a chart of their own: the largest
_MOST_BOXES = 3  # in a leak's chart
_MOST_POINTS = 1500  # of a line


def recording_report(
    sites: Sequence[Findings], source: str, quantity: str, unit: str, zone: tzinfo
) -> Report:
    report, gas = Report("Leaks", f"{quantity} in {source}"), expressed_as(quantity, unit)
    report.text(
        "Places, rates and masses are modelled, from a plume fitted to the stations' rises and the wind. "
        "Areas and intervals are meant to hold the truth nine times in ten."
    )
    for site in sites:
        leaks = sorted(site.leaks, key=lambda leak: leak.start_s)
        if len(sites) > 1:
            report.heading(f"Around {site.layout.names[0]}")
        report.facts(_facts(site, unit, zone))
        if leaks:
            report.table(pd.DataFrame(_row(leak, zone, gas) for leak in leaks))
        report.figure(_plan(site.layout, leaks))
        drawn = {leak.leak for leak in sorted(leaks, key=lambda leak: -leak.peak)[:_MOST_DRAWN]}
        for leak in (leak for leak in leaks if leak.leak in drawn):
            report.heading(f"Leak {leak.leak}").text(sentence(leak, zone, gas, dated=True))
            report.figure(_rises(site, leak, unit, zone))
    return report


def _facts(site: Findings, unit: str, zone: tzinfo) -> dict[str, object]:
    found, air = site.found, site.found.rows.air
    read = np.isfinite(found.excess).any(axis=1)
    limits = found.limit[np.isfinite(found.limit)]
    return {
        "From": local_text(1000 * int(air.time_s[0]), zone),
        "To": local_text(1000 * int(air.time_s[-1] + air.step_s), zone),
        "Stations": len(site.layout.boxes),
        "Rows": f"{air.step_s // 60} min",
        "Usual detection limit": f"{rounded(np.median(limits))} {unit}" if len(limits) else None,
        "Not covered": f"{(~read).mean():.0%} without readings; {(read & ~air.is_moving).mean():.0%} calm or "
        "without wind, in which a leak is found but not placed",
        "Leaks": len(site.leaks),
    }


def _row(leak: Estimate, zone: tzinfo, gas: str) -> dict[str, object]:
    def interval(given: Range | None) -> str | None:
        return (
            f"{rounded(given.best)} ({rounded(given.lower90)} to {rounded(given.upper90)})" if given else None
        )

    end = "going on" if leak.end_s is None else local_text(1000 * leak.end_s, zone)
    source = leak.equipment and f"{leak.equipment[0]} ({leak.equipment[1]:.0%})"
    as_gas = f" as {gas}" * bool(gas)
    return {
        "Leak": leak.leak,
        "Start": local_text(1000 * leak.start_s, zone),
        "End": end if leak.end_measured or leak.end_s is None else f"{end} or later",
        "Source": "outside the fence" if leak.is_outside else source,
        "Within, m": leak.place and f"{leak.place.radius:.0f}",
        f"kg/h{as_gas}": interval(leak.rate),
        f"kg{as_gas}": interval(leak.mass),
    }


def _plan(layout: Layout, leaks: list[Estimate]) -> go.Figure:
    figure, middle = go.Figure(), layout.fence.mean(axis=0)

    def add(points: np.ndarray, name: str, **style: object) -> None:
        east, north = (points - middle).round(1).T
        figure.add_scatter(x=east, y=north, name=name, **style)

    fence = "Fence" if layout.fence_degrees else "Assumed fence"
    add(
        np.vstack([layout.fence, layout.fence[:1]]),
        fence,
        mode="lines",
        line={"color": "#999", "dash": "dash"},
    )
    for at, (leak, place) in enumerate((leak, leak.place) for leak in leaks if leak.place):
        colour, name = COLOURS[at % len(COLOURS)], f"Leak {leak.leak}"
        add(layout.ring_metres(place.outline), name, mode="lines", line_color=colour, legendgroup=name)
        best = layout.projection.to_metres([place.latitude], [place.longitude])
        add(
            best, name, marker={"color": colour, "symbol": "x", "size": 9}, legendgroup=name, showlegend=False
        )
    for name, spots, symbol in (
        ("Equipment", layout.equipment, "square-open"),
        ("Stations", layout.boxes, "circle"),
    ):
        text = [html.escape(spot.name) for spot in spots]
        marker = {"color": "#1c2530", "symbol": symbol, "size": 9}
        mode = "markers+text" if len(spots) <= 30 else "markers"
        add(layout.metres(spots), name, mode=mode, text=text, textposition="top center", marker=marker)
    east, north = 0.65 * np.ptp(layout.fence, axis=0)
    figure.update_xaxes(title="Metres east", range=[-east, east])
    figure.update_yaxes(title="Metres north", range=[-north, north], scaleanchor="x")
    return figure.update_layout(title="Where each leak is", height=560)


def _rises(site: Findings, leak: Estimate, unit: str, zone: tzinfo) -> go.Figure:
    time_s = site.found.rows.air.time_s
    found = site.found[slice(*time_s.searchsorted([leak.start_s - SPAN_S, (leak.end_s or np.inf) + SPAN_S]))]
    time_s, boxes = found.rows.air.time_s, leak.boxes[:_MOST_BOXES]
    modelled = Attribution(site.layout, found).modelled(leak.plume, leak.start_s)
    modelled[time_s >= (leak.end_s or np.inf)] = 0
    groups = np.arange(len(time_s)) // -(-len(time_s) // _MOST_POINTS)
    times = pd.to_datetime(time_s[np.unique(groups, return_index=True)[1]], unit="s", utc=True).tz_convert(
        zone
    )
    figure = make_subplots(len(boxes), 1, shared_xaxes=True, vertical_spacing=0.05)
    lines = [("Measured rise", found.excess), ("Modelled plume", modelled)][: 2 if leak.plume else 1]
    for row, box in enumerate(boxes, 1):
        for (name, table), colour in zip(lines, COLOURS, strict=False):
            highest = pd.Series(table[:, site.layout.names.index(box)]).groupby(groups).max()
            style = {"line": {"color": colour, "width": 1}, "legendgroup": name, "showlegend": row == 1}
            figure.add_scatter(x=times.tz_localize(None), y=highest, name=name, row=row, col=1, **style)
        figure.update_yaxes(title=html.escape(f"{box}, {unit}"), row=row, col=1)
    return figure.update_layout(height=110 + 120 * len(boxes), margin_t=20)
