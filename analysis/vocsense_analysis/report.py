"""Self-contained, printable HTML reports, in which users' text stays text."""

import numbers
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import pandas as pd
from jinja2 import Environment
from markupsafe import Markup

from vocsense_core import __version__
from vocsense_core.files import write_whole

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]


class Report:
    def __init__(self, title: str, subtitle: str = "", *, compact: bool = False) -> None:
        """A `compact` one prints smaller, to fit one sheet."""
        self._title, self._subtitle, self._compact = title, subtitle, compact
        self._parts: list[tuple[str, Any]] = []

    def heading(self, text: str) -> Self:
        return self._add("heading", text)

    def text(self, text: str) -> Self:
        return self._add("text", text)

    def warning(self, text: str) -> Self:
        return self._add("warning", text)

    def facts(self, facts: Mapping[str, object]) -> Self:
        return self._add("facts", {name: _shown(value) for name, value in facts.items()})

    def table(self, frame: pd.DataFrame) -> Self:
        """The index is shown where it has a name."""
        frame = frame.reset_index() if any(frame.index.names) else frame
        columns = [(str(name), cells.dtype.kind in "iuf") for name, cells in frame.items()]
        return self._add(
            "table", (columns, [list(map(_shown, row)) for row in frame.itertuples(index=False)])
        )

    def figure(self, figure: Any) -> Self:
        """A plotly figure, in the report's style. Plotly reads tags in labels: `html.escape` users' text."""
        figure.layout.template = _STYLE
        drawn = figure.to_html(
            full_html=False,
            include_plotlyjs=False,
            default_height=f"{figure.layout.height or 420}px",
            config={"displaylogo": False, "responsive": True},
        )
        return self._add("figure", Markup(drawn))

    def html(self) -> str:
        from plotly.offline import get_plotlyjs

        source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
        has_figures = any(kind == "figure" for kind, _ in self._parts)
        return (
            Environment(autoescape=True, trim_blocks=True)
            .from_string(source)
            .render(
                title=self._title,
                subtitle=self._subtitle,
                compact=self._compact,
                parts=self._parts,
                plotly=Markup(get_plotlyjs()) if has_figures else "",
                version=__version__,
            )
        )

    def write(self, path: Path) -> None:
        write_whole(path, self.html())

    def _add(self, kind: str, content: Any) -> Self:
        self._parts.append((kind, content))
        return self


_AXIS = {"gridcolor": "#e6e9ed", "zerolinecolor": "#c5cbd3", "automargin": True, "title": {"standoff": 8}}
_STYLE = {
    "layout": {
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1c2530"},
        "margin": {"l": 60, "r": 20, "t": 50, "b": 50},
        "title": {"x": 0, "font": {"size": 15}},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def _shown(value: object) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{value:,.0f}" if abs(float(value)) >= 1e4 else f"{value:z.4g}"
    return str(value)
