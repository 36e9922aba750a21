"""Regions' outlines from a GeoJSON file, matched to the panel and drawn with nothing fetched."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale

from vocsense_analysis.outlines import read_outlines
from vocsense_analysis.tables import Table
from vocsense_core.errors import VocsenseError
from vocsense_core.spelling import folded
from vocsense_core.terms import Floats
from vocsense_training.outlook.charts import label
from vocsense_training.wording import figure_text, listed

_LARGEST_BYTES = 30_000_000
_OTHERS = ""  # the key of the shapes that are no region of the panel
_SIGNED = [[0, "rgb(0,114,178)"], [0.5, "rgb(255,255,255)"], [1, "rgb(213,94,0)"]]
# Uneven, because a few regions are often many times the size of the rest.
_AMOUNTS = [
    [0, "rgb(255,247,220)"],
    [0.08, "rgb(250,205,105)"],
    [0.35, "rgb(224,120,10)"],
    [1, "rgb(110,35,4)"],
]

Polygon = list[list[list[float]]]
Shapes = dict[str, list[Polygon]]


@dataclass(frozen=True)
class Layer:
    title: str
    values: pd.Series  # by region
    signed: bool = False


def read_shapes(path: Path, table: Table) -> Shapes:
    """Matches on the pair of a property and a text column, such as names or codes, that fits most regions."""
    features = read_outlines(path, _LARGEST_BYTES, all_properties=True)["features"]
    features = [one for one in features if one["geometry"]["type"].endswith("Polygon")]
    if not features:
        raise VocsenseError(f"{path} holds no polygons.")
    regions = table.frame["region"]
    spellings = [
        {
            folded(text): region
            for text, region in zip(column, regions, strict=True)
            if pd.notna(text) and text
        }
        for column in [regions, *(table.text[name] for name in table.text)]
    ]
    keys = dict.fromkeys(key for one in features for key in one["properties"])
    labels = [[folded(one["properties"].get(key) or "") for one in features] for key in keys]
    matches = [[spelling.get(text, _OTHERS) for text in own] for spelling, own in product(spellings, labels)]
    # On a tie, the fewest shapes: a property such as the sovereign state also claims distant territories.
    best = max(matches, key=lambda match: (len(set(match) - {_OTHERS}), match.count(_OTHERS)), default=[])
    if not set(best) - {_OTHERS}:
        raise VocsenseError(
            f"No property in {path} names a region of the panel, such as {listed(regions[:1])}."
        )
    shapes: Shapes = {}
    for region, one in zip(best, features, strict=True):
        geometry = one["geometry"]
        polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
        shapes.setdefault(region, []).extend(polygons)
    return shapes


def region_map(shapes: Shapes, layers: list[Layer]) -> go.Figure:
    """Filled lines on plain axes, because plotly's own maps fetch a base map even when it is hidden."""
    regions = [region for region in shapes if region != _OTHERS]
    corners = np.concatenate([polygon[0] for region in regions for polygon in shapes[region]])
    # Across the date line only where that makes the map much narrower.
    centre = 180 if np.ptp(corners[:, 0] % 360) < min(np.ptp(corners[:, 0]), 200) else 0
    paths = {name: _path(polygons, centre) for name, polygons in shapes.items()}
    filled = {"mode": "lines", "fill": "toself", "line": {"color": "#8a94a0", "width": 0.5}, "name": ""}
    traces = []
    if _OTHERS in paths:
        x, y = paths[_OTHERS].T
        traces.append(go.Scatter(x=x, y=y, fillcolor="#f4f5f7", hoverinfo="skip", **filled))

    styles = [_layer_style(layer, regions) for layer in layers]
    for region, colour, text in zip(regions, styles[0]["fillcolor"], styles[0]["text"], strict=False):
        x, y = paths[region].T
        traces.append(
            go.Scatter(x=x, y=y, fillcolor=colour, text=text, hoveron="fills", hoverinfo="text", **filled)
        )
    traces.append(go.Scatter(x=[None], y=[None], mode="markers", marker=styles[0]["marker"][-1]))
    restyled = list(range(len(traces) - len(regions) - 1, len(traces)))
    buttons = [
        {"label": label(layer.title), "method": "restyle", "args": [style, restyled]}
        for layer, style in zip(layers, styles, strict=True)
    ]
    menu = {"type": "buttons", "direction": "right", "buttons": buttons, "x": 0, "xanchor": "left", "y": 1.1}

    points = np.concatenate([paths[region] for region in regions])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    low, high = low - (high - low) / 50, high + (high - low) / 50
    stretch = 1 / np.cos(np.radians((low[1] + high[1]) / 2))
    figure = go.Figure(traces).update_xaxes(visible=False, range=[low[0], high[0]])
    figure.update_yaxes(visible=False, range=[low[1], high[1]], scaleanchor="x", scaleratio=stretch)
    return figure.update_layout(height=500, showlegend=False, updatemenus=[menu], margin={"l": 0, "b": 10})


def _layer_style(layer: Layer, regions: list[str]) -> dict[str, list[Any]]:
    """An entry for each region's trace, and a last one for the trace that carries the colour bar."""
    values = layer.values.reindex(regions)
    top = float(values.abs().fillna(0).max()) or 1.0
    bottom = -top if layer.signed else 0
    scale = _SIGNED if layer.signed else _AMOUNTS
    colours = pd.Series(
        sample_colorscale(scale, ((values - bottom) / (top - bottom)).fillna(0).tolist()), regions
    )
    texts = [f"{label(region)}: {figure_text(value)}" for region, value in values.items()]
    bar = {"color": [bottom], "cmin": bottom, "cmax": top, "colorscale": scale, "showscale": True}
    return {
        "fillcolor": [*colours.where(values.notna(), "#c5cbd3"), None],
        "text": [*texts, None],
        "marker": [*[None] * len(regions), {**bar, "colorbar": {"thickness": 14, "len": 0.8}}],
    }


def _path(polygons: list[Polygon], centre: float) -> Floats:
    """Closed rings with a gap between them. Holes run the other way round, which leaves them unfilled."""
    parts = []
    for polygon in polygons:
        for index, ring in enumerate(polygon):
            x, y = np.array([*ring, ring[0]], float).T
            x = np.unwrap(x, period=360)
            x -= 360 * np.round((x.mean() - centre) / 360)
            way = 1 if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == (index == 0) else -1
            parts += [np.column_stack([x, y])[::way], np.full((1, 2), np.nan)]
    return np.concatenate(parts[:-1])
