"""The site's coverage, as the dashboard, the command and the files show it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.coverage import CHANCE, LARGEST, SOURCE_M, Coverage
from vocsense_analysis.leaks.dispersion import polar
from vocsense_analysis.leaks.estimate import compass, rounded
from vocsense_analysis.outlines import collection, feature
from vocsense_core.times import DAY_HOURS
from vocsense_core.units import split_unit
from vocsense_gateway.leaks.questions import Covered
from vocsense_gateway.reports.complaint_view import NO_FENCE, Line, fence_of, line_of
from vocsense_gateway.reports.exports import Selection, has_simulated
from vocsense_gateway.reports.map_view import Grid
from vocsense_gateway.reports.numbers import number, numbers
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

EDGES = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300]  # kg/h, between a map's classes
_FEW_DAYS = 14


@dataclass(frozen=True)
class Rates:
    """The smallest leaks found, in kg/h, and null where none is. `cells` has rows from the south."""

    cells: list[list[float | None]]
    median: float | None
    blind_share: float


@dataclass(frozen=True)
class CoveredEquipment:
    name: str
    longitude: float
    latitude: float
    smallest: float | None
    with_another: float | None


@dataclass(frozen=True)
class CoveringBox:
    """`limit` is its detection limit, and null if it has had no readings for a day."""

    name: str
    longitude: float
    latitude: float
    limit: float | None


@dataclass(frozen=True)
class CoverageView:
    """`another` is the best place for another box. `groups` has a box of each group that shares a wind."""

    hours: int
    chance: float
    start: int
    end: int
    wind_hours: int
    quantity: str
    unit: str
    gas: str
    summary: list[str]
    caveats: list[str]
    grid: Grid
    inside: list[list[bool]]
    edges: list[float]
    now: Rates
    another: tuple[float, float] | None
    with_another: Rates
    fence: Line
    equipment: list[CoveredEquipment]
    boxes: list[CoveringBox]
    groups: list[str]
    simulated: bool


def coverage_view(site: Site, store: Store, covered: Covered) -> CoverageView:
    layout, found, quantity = covered.layout, covered.coverage, site.settings.alarms.source_quantity
    unit, gas = split_unit(store.units.require(quantity))
    grid, shape = found.grid, (found.grid.rows, found.grid.columns)
    now, later = (
        Rates(numbers(one.cells.reshape(shape)), number(one.median), round(one.blind, 4))
        for one in (found.smallest, found.with_another)
    )
    pieces = zip(layout.equipment, found.smallest.equipment, found.with_another.equipment, strict=True)
    return CoverageView(
        found.within_h,
        CHANCE,
        covered.start_ms // 1000,
        covered.end_ms // 1000,
        found.wind_h,
        quantity,
        unit,
        gas,
        [_finding(found, gas), _advice(covered)],
        _caveats(covered),
        Grid(line_of(layout, grid.corners[[0, 0, -1, -1], [0, -1, -1, 0]]), *shape, grid.cell_m),
        (~np.isnan(found.smallest.cells)).reshape(shape).tolist(),
        EDGES,
        now,
        None if found.another is None else line_of(layout, found.another[None])[0],
        later,
        fence_of(layout),
        [
            CoveredEquipment(spot.name, spot.longitude, spot.latitude, number(smallest), number(other))
            for spot, smallest, other in sorted(pieces, key=lambda piece: -piece[1])
        ],
        [
            CoveringBox(box.name, box.longitude, box.latitude, number(limit))
            for box, limit in zip(layout.boxes, covered.limits, strict=True)
        ],
        covered.groups,
        has_simulated(store, Selection(layout.names)),
    )


def coverage_table(covered: Covered) -> pd.DataFrame:
    """A row for each piece of equipment, each cell inside the fence, and the place for another box."""
    layout, found = covered.layout, covered.coverage
    now, later, inside = found.smallest, found.with_another, ~np.isnan(found.smallest.cells)
    another = np.reshape([] if found.another is None else found.another, (-1, 2))
    points = np.vstack([layout.metres(layout.equipment), found.grid.centres[inside], another])
    longitudes, latitudes = np.transpose(line_of(layout, points))
    counts = len(layout.equipment), int(inside.sum()), len(another)
    rates = [np.r_[one.equipment, one.cells[inside], np.full(len(another), np.nan)] for one in (now, later)]
    return pd.DataFrame(
        {
            "kind": np.repeat(["equipment", "cell", "another box"], counts),
            "name": [one.name for one in layout.equipment] + [""] * sum(counts[1:]),
            "latitude": latitudes,
            "longitude": longitudes,
            "smallest": np.array(numbers(rates[0]), float),
            "with_another": np.array(numbers(rates[1]), float),
            "hours": found.within_h,
        }
    )


def coverage_geojson(covered: Covered, view: CoverageView) -> dict[str, Any]:
    """The rows of `coverage_table`, with a polygon for each cell."""
    grid, table = covered.coverage.grid, coverage_table(covered)
    square = grid.cell_m / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    features = []
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        latitude, longitude = row.pop("latitude"), row.pop("longitude")
        if row["kind"] == "cell":
            ring = line_of(covered.layout, grid.projection.to_metres(latitude, longitude) + square)
            features.append(feature("Polygon", [ring], row))
        else:
            features.append(feature("Point", [longitude, latitude], row))
    return collection(features, unit="kg/h", gas=view.gas, chance=CHANCE, simulated=view.simulated)


def rate_text(rate: float | None) -> str:
    return "none found" if rate is None or np.isinf(rate) else rounded(rate)


def _finding(found: Coverage, gas: str) -> str:
    now, when = found.smallest, f"within {found.within_h} h, {10 * CHANCE:.0f} times in 10"
    blind = f"In {now.blind:.0%} of the site, not even {LARGEST:,.0f} kg/h is"
    if np.isinf(now.median):
        return f"{blind} found {when}."
    rate = f"{rounded(now.median)} kg/h" + f" as {gas}" * bool(gas)
    return f"In half of the site, a leak of {rate} is found {when}." + f" {blind}." * (now.blind >= 0.005)


def _advice(covered: Covered) -> str:
    layout, found = covered.layout, covered.coverage
    if found.another is None:
        return "No one more box would help: allow a longer time, or add several."
    now, later = found.smallest, found.with_another
    ((longitude, latitude),) = line_of(layout, found.another[None])
    metres, bearings = polar(found.another - layout.points)
    near = int(metres.argmin())
    gains = [f"halve the smallest leak found in {np.mean(_halved(now.cells, later.cells)):.0%} of the site"]
    if count := int(_halved(now.equipment, later.equipment).sum()):
        gains.append(f"at {count} of {len(now.equipment)} pieces of equipment")
    text = (
        f"Another box would do most at {latitude:.5f}, {longitude:.5f}, {rounded(metres[near])} m "
        f"{compass(bearings[near])} of {layout.names[near]}. It would {' and '.join(gains)}"
    )
    if np.isfinite(later.median):
        return f"{text}, and half of the site would be covered down to {rounded(later.median)} kg/h."
    return f"{text}."


def _halved(now: Any, later: Any) -> Any:
    return (np.isfinite(later) & (later <= now / 2))[~np.isnan(now)]


def _caveats(covered: Covered) -> list[str]:
    found, layout = covered.coverage, covered.layout
    days = found.wind_h / DAY_HOURS
    basis = (
        f"It rests on {days:.0f} days of the site's wind"
        if days >= 2
        else f"It rests on {found.wind_h} h of wind"
    )
    caveats = [
        basis + ", which is too few to stand for its usual weather" * (days < _FEW_DAYS) + ".",
        f"It is modelled, for steady leaks {SOURCE_M:g} m up or at their equipment's height: allow a factor "
        "of 3.",
    ]
    if found.calm >= 0.05:
        caveats.append(f"{found.calm:.0%} of the time was calm, and no leak counts as found in a calm.")
    if down := int(np.isnan(covered.limits).sum()):
        caveats.append(f"Left out, with no readings in the last day: {down} of {len(layout.boxes)} boxes.")
    return caveats + [NO_FENCE] * (not layout.fence_degrees)
