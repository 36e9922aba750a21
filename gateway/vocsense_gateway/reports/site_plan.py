"""A site from above, for printed pages: plotly traces in metres from its middle."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

from vocsense_analysis.projection import Floats, Projection
from vocsense_gateway.reports.complaint_view import Line

INK = "#1c2530"
_LONGEST_LABEL = 18


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 8]}…{name[-7:]}"


class SitePlan:
    def __init__(self, fence: Line) -> None:
        longitudes, latitudes = np.transpose(fence)
        self._projection = Projection.around(latitudes, longitudes)
        corners = self._projection.to_metres(latitudes, longitudes)
        self._middle = (corners.min(axis=0) + corners.max(axis=0)) / 2

    def metres(self, places: Line) -> Floats:
        longitudes, latitudes = np.reshape(places, (-1, 2)).T
        return self._projection.to_metres(latitudes, longitudes) - self._middle

    def line(self, places: Line, colour: str, width: float = 1.5, dash: str = "solid", **more: Any) -> Any:
        x, y = self.metres(places).T
        style = {"color": colour, "width": width, "dash": dash}
        return go.Scatter(
            x=x, y=y, mode="lines", line=style, hoverinfo="skip", **{"showlegend": False} | more
        )

    def marks(self, places: Line, labels: Sequence[str], marker: dict[str, Any], **more: Any) -> Any:
        x, y = self.metres(places).T
        return go.Scatter(
            x=x,
            y=y,
            mode="markers+text",
            text=[escape(short(label)) for label in labels],
            textposition="top center",
            textfont={"size": 10},
            marker=marker,
            hoverinfo="text",
            cliponaxis=False,
            **{"showlegend": False} | more,
        )
