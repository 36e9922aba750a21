"""The Now map at a box that neither it nor the estimator is given, on METEC's real releases.

A passage is ten minutes in which that box's mean is over 1 ppm above its baseline. Each minute's map uses the
estimates that had been issued by then, and a masked cell draws nothing. The required figures are for the
nine metered releases. The four days also hold plumes that are not in the release log.
"""

import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import pandas as pd

from support.figure import Figure
from vocsense_analysis.gridding.grid import Grid
from vocsense_analysis.gridding.recipe import choose
from vocsense_analysis.gridding.surface import draw
from vocsense_analysis.leaks import tracking
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.listings import read_spots
from vocsense_analysis.leaks.mapping import Leaking, Measured, draw_leaks
from vocsense_analysis.leaks.rises import rises
from vocsense_analysis.leaks.rows import Rows, ug_m3_per_unit
from vocsense_analysis.tables import read_series

_ABOVE_PPM = 1.0
_MINUTES = 10
_ANY = -np.inf, -np.inf


def figures(data: Path) -> Iterator[Figure]:
    folder = data / "releases/metec"
    frame = read_series(folder / "readings.csv.gz").frame
    frame["time"] = frame["time"].dt.as_unit("s").astype("int64")
    table = frame.pivot(index="time", columns="station")
    table = table.reindex(range(table.index[0], table.index[-1] + 60, 60))
    boxes = read_spots(folder / "stations.csv", "station")
    methane = table["methane"][[box.name for box in boxes]]
    # The truth's baseline may look ahead, and owes nothing to the estimator's.
    baseline = methane.rolling(6 * 60, 1, center=True).quantile(0.1)
    excess = _passages(methane - baseline)
    real, metered = excess > _ABOVE_PPM, _passages(_releasing(folder, table.index)) > 0.5
    yield Figure("METEC, each box left out: passages during the releases", (real & metered).sum())
    yield Figure("  And at other times", (real & ~metered).sum())

    def scores(name, maps, least=_ANY):
        drawn = (_passages((maps - baseline).fillna(0)) > _ABOVE_PPM) & np.isfinite(excess)
        for when, counts, floors in (("releases", metered, least), ("all four days", True, _ANY)):
            hits = 100 * (drawn & real & counts).sum()
            yield Figure(f"  {name}, {when}: passages drawn, %", hits / (real & counts).sum(), floors[0])
            yield Figure(
                f"  {name}, {when}: drawn and real, %", hits / max((drawn & counts).sum(), 1), floors[1]
            )

    cases = [
        ("With the equipment list", read_spots(folder / "equipment.csv", "equipment"), (60, 45)),
        ("With no list", [], _ANY),
    ]
    for name, equipment, least in cases:
        maps = [
            _maps_at(box, Layout(tuple(one for one in boxes if one != box), tuple(equipment)), table)
            for box in boxes
        ]
        idw, value, lower, upper = np.transpose(maps, (1, 2, 0))
        yield from scores(name, value, least)
        measured = methane.to_numpy()
        plume = (np.fmax(measured, value) > baseline.to_numpy() + _ABOVE_PPM) & np.isfinite(measured + lower)
        held = (lower <= measured) & (measured <= upper)
        yield Figure(f"  {name}: modelled plume minutes in the 90 % interval, %", 100 * held[plume].mean())
    yield from scores("Inverse distance weights", idw)


def _maps_at(box, layout, table):
    """For each minute: inverse distance weights; the Now map's value; its bounds, where it is modelled."""
    time_s = table.index.to_numpy()
    wind = (table[name][layout.names] for name in ("wind_speed", "wind_direction"))
    ug_m3 = ug_m3_per_unit("methane", "ppm", hpa=table["pressure"].median(axis=1))
    found = rises(Rows.of(layout, time_s, 60, table["methane"], *wind, ug_m3))
    values = found.rows.value
    cell = Grid(layout.projection, *layout.metres([box])[0] - 0.5, 1.0, 1, 1)
    hourly = pd.DataFrame(values).groupby(time_s // 3600).mean().to_numpy()
    recipe = choose(layout.points, hourly, method="idw")
    usual = draw(recipe, cell, layout.points, values)
    maps = np.array([usual.value, usual.value, *np.full((2, *usual.value.shape), np.nan)])[..., 0]
    issued, latest = list(tracking.follow(layout, found)), {}
    firsts = np.searchsorted(time_s + 60, [one.issued_s for one in issued])
    for estimate, (first, end) in zip(issued, pairwise([*firsts, len(time_s)]), strict=True):
        latest[estimate.leak] = estimate
        if first < end and (going_on := [one for one in latest.values() if one.end_s is None]):
            site = Leaking.of(layout, found, slice(first, end), going_on, end - first)
            surface = draw_leaks(
                recipe, cell, Measured(layout.names, layout.points, values[first:end]), [site]
            )
            maps[1:, first:end] = np.array([surface.value, *surface.bounds()])[..., 0]
    return maps


def _releasing(folder, time_s):
    releases = pd.read_csv(folder / "releases.csv", parse_dates=["start", "end"]).dropna(subset="rate")
    periods = pd.IntervalIndex.from_arrays(
        *(releases[end].map(pd.Timestamp.timestamp) for end in ("start", "end"))
    )
    return pd.DataFrame(periods.get_indexer(time_s) >= 0, time_s)


def _passages(excess):
    return excess.groupby(excess.index // (60 * _MINUTES)).mean().to_numpy()


@click.command()
@click.option("--data", envvar="VOCSENSE_DATA", required=True, type=click.Path(exists=True, path_type=Path))
def main(data):
    missed = False
    for figure in figures(data):
        print(figure, flush=True)
        missed |= not figure.met
    sys.exit(missed)


if __name__ == "__main__":
    main()
