"""The report's part on events above the baseline, and the winds that bring them."""

import html

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from vocsense_analysis.report import Report
from vocsense_core.times import HOUR_MS
from vocsense_core.units import as_gas
from vocsense_gateway.leaks.fenceline import BoxPolar

_PLOTS = 6
_ACROSS = 3
_OPEN_CLASS_WIDTH = 2.0  # m/s


def add_plumes(report: Report, polars: list[BoxPolar]) -> None:
    if not polars:
        return
    quantity, unit = polars[0].quantity, as_gas(polars[0].unit, polars[0].gas)
    highest = {plot.box: max((event.peak for event in plot.events), default=0.0) for plot in polars}
    report.heading("Events above the baseline").text(
        f"Runs of {quantity} above the live baseline by more than the detection limit, from "
        "five-minute means, or from hourly ones before the last seven days."
    )
    report.table(
        pd.DataFrame(
            {
                "Box": plot.box,
                "Events": len(plot.events),
                "Hours": round(sum(event.end_ms - event.start_ms for event in plot.events) / HOUR_MS, 1),
                f"Highest ({unit})": highest[plot.box],
                "Wind that brings most (°)": float("nan") if plot.strongest is None else plot.strongest,
                "Wind sensor": plot.wind_from or "none",
            }
            for plot in polars
        )
    )
    shown = sorted((plot for plot in polars if plot.cells), key=lambda plot: -highest[plot.box])[:_PLOTS]
    if shown:
        report.text(
            "Mean above the baseline, by the direction that the wind comes from and its speed in m/s:"
        )
        report.figure(_figure(shown))


def _figure(polars: list[BoxPolar]) -> go.Figure:
    rows, columns = -(-len(polars) // _ACROSS), min(len(polars), _ACROSS)
    figure = make_subplots(
        rows,
        columns,
        specs=[[{"type": "polar"}] * columns] * rows,
        subplot_titles=[html.escape(plot.box) for plot in polars],
        vertical_spacing=0.2,
    )
    for at, plot in enumerate(polars):
        cells = plot.cells
        bars = go.Barpolar(
            theta=[cell.direction for cell in cells],
            base=[cell.speed_from for cell in cells],
            r=[cell.speed_to - cell.speed_from if cell.speed_to else _OPEN_CLASS_WIDTH for cell in cells],
            width=plot.sector_width,
            marker={"color": [cell.mean for cell in cells], "coloraxis": "coloraxis", "line": {"width": 0}},
            hovertemplate="%{theta}: %{marker.color:.3g}<extra></extra>",
        )
        figure.add_trace(bars, at // _ACROSS + 1, at % _ACROSS + 1)
    compass = {"direction": "clockwise", "tickvals": [0, 90, 180, 270], "ticktext": list("NESW")}
    figure.update_polars(
        angularaxis=compass, radialaxis={"range": [0, 8], "tickvals": [2, 4, 6]}, barmode="overlay"
    )
    scale = {"colorscale": "YlOrBr", "cmin": 0, "colorbar": {"title": html.escape(polars[0].unit)}}
    figure.update_annotations(yshift=20, font_size=13)
    return figure.update_layout(height=290 * rows, coloraxis=scale, showlegend=False)
