"""The figures of a calibration report. Plotly reads tags in labels, so users' text is escaped here."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from vocsense_analysis.report import COLOURS
from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.genetic import Search
from vocsense_training.calibration.reports.comparison import LearningCurve

BLUE, ORANGE, GREEN, BLACK, GREY = (COLOURS[i] for i in (0, 1, 2, 6, 7))
_MOST_POINTS = 4000
_BELOW = {"orientation": "h", "y": -0.18, "x": 0}
_SYMBOLS = ["star", "x", "square", "diamond", "triangle-up", "cross", "circle"]


def _layout(figure: Any, title: str, x: str, y: str, **more: Any) -> Any:
    return figure.update_layout(title=title, xaxis_title=escape(x), yaxis_title=escape(y), **more)


def series(frame: pd.DataFrame, label: str, zone: str) -> Any:
    """`frame` is indexed by local time, with `reference`, `model`, `uncertainty` and perhaps `raw sensor`."""
    step = max(frame.index.to_series().diff().median(), (frame.index[-1] - frame.index[0]) / _MOST_POINTS)
    frame = frame.resample(step.ceil("s"), origin="start").mean()  # which also leaves gaps as gaps
    figure = go.Figure()
    known = frame["model"].notna()
    outline = [
        pd.concat([part["model"] + part["uncertainty"], (part["model"] - part["uncertainty"])[::-1]])
        for _, part in frame[known].groupby((~known).cumsum()[known])
    ]
    figure.add_scatter(
        x=[time for part in outline for time in (*part.index, None)],
        y=[value for part in outline for value in (*part, None)],
        name="95 % uncertainty",
        mode="none",
        fill="toself",
        fillcolor="rgba(0,114,178,0.15)",
        hoverinfo="skip",
    )
    for name, colour in (("raw sensor", ORANGE), ("reference", BLACK), ("model", BLUE)):
        if name in frame:
            line = {"color": colour, "width": 1}
            figure.add_scatter(x=frame.index, y=frame[name], name=name, mode="lines", line=line)
    return _layout(
        figure, "Series; the model only where it had not seen the data", zone, label, legend=_BELOW
    )


def scatter(truth: Floats, values: dict[str, Floats], label: str, logarithmic: bool) -> Any:
    figure, every = go.Figure(), -(-len(truth) // _MOST_POINTS)
    dense = len(truth) > 200
    for name, shown in values.items():
        marker = {
            "color": BLUE if name == "model" else ORANGE,
            "size": 4 if dense else 7,
            "opacity": 0.45 if dense else 0.8,
        }
        figure.add_scatter(x=truth[::every], y=shown[::every], name=name, mode="markers", marker=marker)
    ends = [truth.min(), truth.max()]
    if logarithmic and all(shown.min() > 0 for shown in (truth, *values.values())):
        figure.update_xaxes(type="log", dtick=1).update_yaxes(type="log", dtick=1)
    figure.add_scatter(
        x=ends, y=ends, name="1:1", mode="lines", line={"color": BLACK, "dash": "dash", "width": 1}
    )
    return _layout(figure, "Against the reference, on later data", f"reference {label}", label, height=460)


def residuals(errors: Floats, groups: dict[str, pd.Series], label: str) -> Any:
    figure = make_subplots(rows=1, cols=len(groups), shared_yaxes=True, horizontal_spacing=0.03)
    for place, (name, group) in enumerate(groups.items(), 1):
        spread = (
            pd.Series(errors).groupby(group, observed=True).quantile([0.05, 0.25, 0.5, 0.75, 0.95]).unstack()
        )
        parts = dict(
            zip(("lowerfence", "q1", "median", "q3", "upperfence"), spread.to_numpy().T, strict=True)
        )
        figure.add_box(
            x=list(map(str, spread.index)), **parts, name=name, marker_color=BLUE, row=1, col=place
        )
        figure.update_xaxes(title=escape(name), type="category", row=1, col=place)
    title = "Model less reference, on later data: median, quartiles, and 5 to 95 %"
    return figure.update_layout(title=title, yaxis_title=escape(label), showlegend=False)


def correlations(frame: pd.DataFrame) -> Any:
    names = [escape(name) for name in frame]
    heatmap = go.Heatmap(
        z=frame.corr().to_numpy(),
        x=names,
        y=names,
        zmin=-1,
        zmax=1,
        colorscale="RdBu_r",
        texttemplate="%{z:.2f}" if len(names) <= 20 else "",
    )
    figure = go.Figure(heatmap).update_yaxes(autorange="reversed")
    return figure.update_layout(title="Pearson correlations", height=min(900, 220 + 26 * len(names)))


def taylor(truth: Floats, named: dict[str, Floats], minor: dict[str, Floats]) -> Any:
    """The radius is a standard deviation relative to the reference's, and the angle is the correlation's."""

    def point(values: Floats) -> tuple[float, float]:
        correlation = np.corrcoef(truth, values)[0, 1] if np.ptp(values) and np.ptp(truth) else 0.0
        return values.std() / (truth.std() or 1.0), np.degrees(np.arccos(correlation))

    points = {name: point(values) for name, values in (named | minor).items()}
    reach = float(np.clip(1.1 * max(radius for radius, _ in points.values()), 1.25, 2.5))
    widest = 180 if any(angle > 90 for _, angle in points.values()) else 90
    figure = go.Figure()
    for error in (0.25, 0.5, 0.75, 1.0):
        ring = 1 + error * np.exp(1j * np.linspace(0, np.pi, 90))
        line = {"color": "#c5cbd3", "dash": "dot", "width": 1}
        figure.add_scatterpolar(
            r=np.abs(ring),
            theta=np.angle(ring, deg=True),
            mode="lines",
            line=line,
            showlegend=False,
            hoverinfo="skip",
        )
    if minor:
        radii, angles = zip(*(points[name] for name in minor), strict=True)
        marker = {"color": GREY, "size": 6}
        figure.add_scatterpolar(
            r=radii, theta=angles, text=list(minor), name="candidates", mode="markers", marker=marker
        )
    for number, name in enumerate(named):
        radius, angle = points[name]
        marker = {"color": COLOURS[number], "symbol": _SYMBOLS[number], "size": 11 if number else 15}
        label = name if radius <= reach else f"{name} (off the scale)"
        figure.add_scatterpolar(r=[radius], theta=[angle], name=label, mode="markers", marker=marker)
    marker = {"color": BLACK, "symbol": "circle-open-dot", "size": 12}
    figure.add_scatterpolar(
        r=[1], theta=[0], name="reference", mode="markers", marker=marker, cliponaxis=False
    )
    ticks = [0.99, 0.95, 0.9, 0.8, 0.6, 0.4, 0.2, 0.0, *([-0.4, -0.8] if widest > 90 else [])]
    grid = {"gridcolor": "#e6e9ed", "linecolor": GREY}
    polar = {
        "sector": [0, widest],
        "radialaxis": {
            "range": [0, reach],
            "title": "standard deviation, relative to the reference's",
            **grid,
        },
        "angularaxis": {"tickvals": np.degrees(np.arccos(ticks)), "ticktext": list(map(str, ticks)), **grid},
    }
    title = "Taylor diagram: correlation along the arc; nearer the reference is better"
    return figure.update_layout(title=title, polar=polar, height=540, margin={"b": 70, "t": 80})


def learning(curve: LearningCurve, rows: str, label: str) -> Any:
    figure = go.Figure()
    figure.add_scatter(x=curve.rows, y=curve.later, name="later data", mode="lines+markers")
    figure.add_scatter(x=curve.rows, y=curve.seen, name="the fitted data", mode="lines+markers")
    return _layout(figure, "Learning curve", rows, f"RMSE, {label}", yaxis_rangemode="tozero", height=340)


def convergence(search: Search) -> Any:
    figure = go.Figure()
    figure.add_scatter(y=search.best, name="best", mode="lines")
    figure.add_scatter(y=search.mean, name="population mean", mode="lines")
    y = "MSE, normalised"
    return _layout(
        figure,
        "The genetic search, by cross-validation",
        "generation",
        y,
        yaxis_type="log",
        yaxis_exponentformat="power",
        height=340,
    )


def shares(explained: Sequence[float] | Floats, kept: int) -> Any:
    numbers, percent = np.arange(1, len(explained) + 1), 100 * np.asarray(explained)
    figure = go.Figure()
    figure.add_bar(x=numbers[:kept], y=percent[:kept], name="kept", marker_color=BLUE)
    figure.add_bar(x=numbers[kept:], y=percent[kept:], name="dropped", marker_color=GREY)
    figure.add_scatter(
        x=numbers, y=np.cumsum(percent), name="cumulative", mode="lines+markers", line_color=ORANGE
    )
    return _layout(
        figure, "Principal components", "component", "% of the variance", barmode="overlay", height=340
    )


def expanded(levels: Floats, percent: Floats, limit: float, objectives: Sequence[float]) -> Any:
    figure = go.Figure(go.Scatter(x=levels, y=percent, mode="lines", showlegend=False))
    for number, objective in enumerate(objectives, 1):
        figure.add_hline(
            objective, line={"color": GREEN, "dash": "dot", "width": 1}, annotation_text=f"class {number}"
        )
    figure.add_vline(limit, line={"color": BLACK, "dash": "dash", "width": 1}, annotation_text="limit value")
    return _layout(figure, "Relative expanded uncertainty", "µg/m³", "%", yaxis_range=[0, 230], height=340)
