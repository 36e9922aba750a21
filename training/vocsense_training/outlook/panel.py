"""Turns a table into the histories that the methods take, with a note for each adjustment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.tables import Table
from vocsense_core.errors import VocsenseError
from vocsense_core.terms import Floats
from vocsense_training.outlook.history import PanelHistory, recent_mean
from vocsense_training.wording import listed

ALL_REGIONS = "all regions"
LEAST_YEARS = 5
MOST_YEARS = 300
MOST_YEARS_AHEAD = 50
MOST_REGIONS = 5000
MOST_DRIVERS = 30
_MOST_YEARS_LATE = 3  # statistics come out at different times, so a driver may end a little early


@dataclass(frozen=True)
class Panel:
    target: str
    drivers: list[str]
    rescaled: list[str]  # asked for as drivers, but only the target in another unit
    rows: pd.DataFrame  # the years with a known target, indexed by region and year
    regions: list[str]  # those in `history`
    ceased: list[str]  # regions whose last value is zero, which stay there
    last_years: NDArray[np.int64]
    history: PanelHistory
    observed: NDArray[np.bool_]  # like history.target; False where it is interpolated
    given: Floats  # future drivers in logs, NaN where there are none: region, year ahead, driver
    until: int
    notes: list[str]

    @property
    def last_year(self) -> int:
        return int(self.last_years.max())

    @property
    def future_years(self) -> NDArray[np.int64]:
        """Region, year ahead. Where regions end in different years, some rows run past `until`."""
        return self.last_years[:, None] + np.arange(1, self.given.shape[1] + 1)

    def past(self) -> pd.DataFrame:
        """The target, a row a year and a column a region, with gaps bridged."""
        wide = self.rows[self.target].unstack("region")
        wide = wide.reindex(pd.RangeIndex(wide.index.min(), wide.index.max() + 1, name="year"))
        wide = wide.interpolate(limit_area="inside")
        wide[self.ceased] = wide[self.ceased].ffill()
        return wide


def amounts(table: Table, name: str) -> pd.Series:
    """A column of numbers, none of them negative."""
    frame = table.frame
    if name not in frame.columns[2:]:
        cause = "holds text, not numbers" if name in table.text else "is not a column of the panel"
        raise VocsenseError(f"{name} {cause}: the columns of numbers are {listed(frame.columns[2:], 30)}.")
    if frame[name].isna().all():
        raise VocsenseError(f"{name} has no values.")
    if (wrong := (frame[name] < 0) | np.isinf(frame[name])).any():
        region, year, value = frame.loc[wrong.idxmax(), ["region", "year", name]]
        raise VocsenseError(
            f"{name} is {value:g} for {region} in {year}, and must be an amount of 0 or more."
        )
    return frame[name]


def build_panel(
    table: Table, target: str, drivers: Sequence[str], until: int, last_year: int | None = None
) -> Panel:
    """`last_year` hides the target after that year, so that the later rows give future drivers."""
    drivers = list(dict.fromkeys(drivers))
    if len(drivers) > MOST_DRIVERS or table.frame["region"].nunique() > MOST_REGIONS:
        raise VocsenseError(f"An outlook takes at most {MOST_REGIONS} regions and {MOST_DRIVERS} drivers.")
    columns = {name: amounts(table, name) for name in [target, *drivers]}
    frame = table.frame[["region", "year"]].assign(**columns).set_index(["region", "year"]).sort_index()
    if last_year is not None:
        frame.loc[frame.index.get_level_values("year") > last_year, target] = np.nan
    rows = frame.dropna(subset=target)
    latest = rows[target].groupby("region").last()
    regions, ceased = list(latest.index[latest > 0]), list(latest.index[latest == 0])
    if not regions:
        raise VocsenseError(
            f"No region's last value of {target} is above zero: there is nothing to forecast."
        )
    spans = rows.reset_index().groupby("region")["year"].agg(["min", "max"]).loc[regions]
    _check_years(spans, target, until)

    logs = np.log(frame.where(frame > 0))
    rescaled = [name for name in drivers if _is_rescaled(logs[name], logs[target])]
    drivers = [name for name in drivers if name not in rescaled]
    notes = [
        f"{name} is only {target} rescaled, so it is left out: with it, a model would look perfect."
        for name in rescaled
    ]
    if blank := sorted(set(frame.index.unique("region")) - set(latest.index)):
        notes.append(f"Left out for having no {target}: {listed(blank)}.")
    if ceased:
        notes.append(f"Held at zero, where {target} has ended: {listed(ceased)}.")
    if len(behind := spans.index[spans["max"] < spans["max"].max()]):
        notes.append(f"Forecast from an earlier year than {spans['max'].max()}: {listed(behind)}.")

    # Columns count from each region's own last year, so that regions that end early need no special case.
    last_years = spans["max"].to_numpy()
    known = int((spans["max"] - spans["min"]).max()) + 1
    years = last_years[:, None] + np.arange(1 - known, until - last_years.min() + 1)
    cells = pd.MultiIndex.from_arrays([np.repeat(regions, years.shape[1]), years.ravel()])
    grid = logs[[target, *drivers]].reindex(cells).to_numpy().reshape(*years.shape, -1)
    interpolated = _interpolated(grid, regions, [target, *drivers], notes)
    for index, name in enumerate(drivers, start=1):
        _extrapolate_late(interpolated[:, :known, index], name, regions, last_years, notes)
    past = interpolated[:, :known]
    incomplete = np.isnan(past).any(axis=2)
    if unused := int((incomplete & np.isfinite(past[..., 0])).sum()):
        notes.append(f"Early values of {target} ({unused}) are not used, because a driver starts later.")
    past[incomplete] = np.nan
    start = int(incomplete.all(axis=0).sum())
    if known - start < LEAST_YEARS:
        raise VocsenseError(
            f"An outlook needs {LEAST_YEARS} years of {target} and its drivers, and has {known - start}."
        )
    return Panel(
        target=target,
        drivers=drivers,
        rescaled=rescaled,
        rows=rows[[target, *drivers]],
        regions=regions,
        ceased=ceased,
        last_years=last_years,
        history=PanelHistory(past[:, start:, 0], past[:, start:, 1:]),
        observed=(np.isfinite(grid[:, :known, 0]) & ~incomplete)[:, start:],
        given=interpolated[:, known:, 1:],
        until=until,
        notes=notes,
    )


def _check_years(spans: pd.DataFrame, target: str, until: int) -> None:
    if until <= spans["max"].max():
        raise VocsenseError(
            f"{target} is known up to {spans['max'].max()}: give a later --until, or an earlier --last-year."
        )
    if until - spans["max"].min() > MOST_YEARS_AHEAD:
        raise VocsenseError(
            f"{until} is over {MOST_YEARS_AHEAD} years after {spans['max'].idxmin()}'s last {target}, "
            f"in {spans['max'].min()}."
        )
    if (lengths := spans["max"] - spans["min"] + 1).max() > MOST_YEARS:
        first, last = spans.loc[lengths.idxmax()]
        raise VocsenseError(
            f"{lengths.idxmax()} runs from {first} to {last}, which is over {MOST_YEARS} years."
        )


def _is_rescaled(driver: pd.Series, target: pd.Series) -> bool:
    """Whether the driver repeats the target's yearly ups and downs, whatever its factor in each region.

    Medians, so that rounding, or a factor that was revised once, does not hide it.
    """
    steps = pd.DataFrame({"driver": driver, "target": target}).dropna().groupby("region").diff().dropna()
    steps = steps[steps.ne(0).any(axis=1)]
    swings = (steps["target"] - steps["target"].groupby("region").transform("mean")).abs()
    return bool((steps["driver"] - steps["target"]).abs().median() <= max(0.1 * swings.median(), 1e-6))


def _interpolated(grid: Floats, regions: list[str], names: list[str], notes: list[str]) -> Floats:
    """Gaps between known years are bridged by steady growth."""
    interpolated = grid.copy()
    for index, name in enumerate(names):
        interpolated[..., index] = pd.DataFrame(grid[..., index].T).interpolate(limit_area="inside").T
        gaps = np.isnan(grid[..., index]) & np.isfinite(interpolated[..., index])
        if gaps.any():
            where = listed(np.array(regions)[gaps.any(axis=1)])
            notes.append(f"{name} is interpolated over empty or zero years ({gaps.sum()}) in {where}.")
    return interpolated


def _extrapolate_late(
    driver: Floats, name: str, regions: list[str], last_years: NDArray[np.int64], notes: list[str]
) -> None:
    late = np.flatnonzero(np.isnan(driver[:, -1]))
    for index in late:
        known = np.flatnonzero(np.isfinite(driver[index]))
        if not len(known):
            raise VocsenseError(
                f"{name} has no value above zero for {regions[index]} up to {last_years[index]}: "
                "fill it in, or leave that driver or region out."
            )
        lacking = driver.shape[1] - 1 - known[-1]
        if lacking > _MOST_YEARS_LATE:
            ended = last_years[index] - lacking
            raise VocsenseError(
                f"{name} ends in {ended} for {regions[index]}, {lacking} years before the target: "
                f"leave that driver out, or give --last-year {ended}."
            )
        growth = recent_mean(np.diff(driver[index])[None], 0.7)
        driver[index, -lacking:] = driver[index, known[-1]] + growth * np.arange(1, lacking + 1)
    if len(late):
        where = listed(regions[index] for index in late)
        notes.append(f"{name} ends before the target, and is carried on at its recent growth in {where}.")
