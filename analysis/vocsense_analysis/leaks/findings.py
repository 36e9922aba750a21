"""All the leaks in a recording, and their estimates as a table."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo

import pandas as pd

from vocsense_analysis.leaks.estimate import Estimate, Range
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import Rises, rises
from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.leaks.tracking import follow

_TIMES = ("issued", "start", "end")
_COLUMNS = [
    *("issued", "leak", "start", "end", "latitude", "longitude", "radius", "equipment"),
    *("rate", "rate_lower90", "rate_upper90", "mass", "mass_lower90", "mass_upper90"),
    *("equipment_probability", "outside_probability", "end_measured", "stations", "doubt"),
]


@dataclass(frozen=True, slots=True)
class Findings:
    layout: Layout
    found: Rises
    estimates: list[Estimate]  # in order of issue

    @property
    def leaks(self) -> list[Estimate]:
        """The last estimate of each."""
        latest = {estimate.leak: estimate for estimate in self.estimates}
        return [estimate for estimate in latest.values() if not estimate.is_duplicate]


def find(sites: Iterable[tuple[Layout, Rows]]) -> list[Findings]:
    numbers = itertools.count(1)
    return [
        Findings(layout, found, list(follow(layout, found, numbers=numbers)))
        for layout, rows in sites
        for found in [rises(rows)]
    ]


def estimates_table(estimates: Iterable[Estimate], zone: tzinfo) -> pd.DataFrame:
    """Metres, kg/h and kg."""
    table = pd.DataFrame(map(_row, sorted(estimates, key=lambda one: one.issued_s)), columns=_COLUMNS)
    times = {name: pd.to_datetime(table[name].astype(float), unit="s", utc=True) for name in _TIMES}
    return table.assign(**{name: column.dt.tz_convert(zone) for name, column in times.items()})


def _row(estimate: Estimate) -> dict[str, object]:
    row: dict[str, object] = {"issued": estimate.issued_s, "leak": estimate.leak, "start": estimate.start_s}
    row |= {"stations": " | ".join(estimate.boxes), "doubt": estimate.doubt}
    if estimate.end_s is not None:
        row |= {"end": estimate.end_s, "end_measured": "yes" if estimate.end_measured else "no"}
    if place := estimate.place:
        row |= {"latitude": round(place.latitude, 7), "longitude": round(place.longitude, 7)}
        row |= {"radius": round(place.radius, 1), "outside_probability": round(place.outside, 2)}
    if equipment := estimate.equipment:
        row |= {"equipment": equipment[0], "equipment_probability": round(equipment[1], 2)}
    return row | _range("rate", estimate.rate) | _range("mass", estimate.mass)


def _range(name: str, given: Range | None) -> dict[str, float]:
    if given is None:
        return {}
    parts = {name: given.best, f"{name}_lower90": given.lower90, f"{name}_upper90": given.upper90}
    return {column: float(f"{value:.3g}") for column, value in parts.items()}
