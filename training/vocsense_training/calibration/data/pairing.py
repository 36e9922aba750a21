"""Pairs a sensor with its reference: both averaged over the slower one's intervals.

Flagged rows, incomplete intervals and useless inputs are left out, each with a finding that says so.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timezone

import numpy as np
import pandas as pd

from vocsense_analysis.tables import Table
from vocsense_core.averaging import COMPLETE, DIRECTION, SPEED, direction_of, wind_vector
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Use
from vocsense_core.terms import Clock, Floats
from vocsense_training.calibration.data import columns
from vocsense_training.calibration.data.columns import Reference
from vocsense_training.calibration.data.roles import Roles, comes_from, roles_of
from vocsense_training.wording import period_text

FEWEST_PAIRS = 24
MOST_INPUTS = 100
_LEAST_PRESENT = 0.75  # share of the pairs in which all inputs must be present


@dataclass(frozen=True)
class Colocation:
    """A row for each interval in which the sensor gave anything, with NaN for what is missing."""

    target: str
    unit: str | None
    names: list[str]
    units: list[str | None]
    clock: Clock
    times_s: Floats
    inputs: Floats
    truth: Floats
    reference: Reference
    serials: dict[str, str]
    findings: list[str]
    zone: timezone

    @property
    def roles(self) -> Roles:
        return roles_of(self.names, self.target)

    @property
    def paired(self) -> np.ndarray:
        return np.isfinite(self.truth) & np.isfinite(self.inputs).all(axis=1)

    def without(self, names: list[str], finding: str) -> Colocation:
        kept = [i for i, other in enumerate(self.names) if other not in names]
        if not kept:
            raise VocsenseError(f"The sensor has no usable input: {finding}")
        return replace(
            self,
            names=[self.names[i] for i in kept],
            units=[self.units[i] for i in kept],
            inputs=self.inputs[:, kept],
            findings=[*self.findings, finding],
        )


def pair(
    sensor: Table,
    reference: Reference,
    target: str,
    inputs: Sequence[str] = (),
    interval_s: float | None = None,
) -> Colocation:
    """With no `inputs` named, every column that can be one is."""
    available = columns.number_columns(columns.only_station(sensor, "sensor table", "--station"))
    if unknown := [name for name in inputs if name not in available]:
        raise VocsenseError(f"The sensor table has no column {unknown[0]}, only {columns.listed(available)}.")
    names = list(dict.fromkeys(inputs)) or columns.candidate_inputs(sensor)
    if not 0 < len(names) <= MOST_INPUTS:
        raise VocsenseError(
            f"The sensor table has {len(names)} inputs: choose 1 to {MOST_INPUTS} with --inputs."
        )
    times, given = columns.seconds(sensor), reference.known_s
    clock = _clock(times, reference, interval_s)
    rows = pd.DataFrame({name: columns.usable(sensor, name, Use.TRAINING) for name in names})
    findings = []
    if flagged := int((rows.isna().to_numpy() & sensor.frame[names].notna().to_numpy()).any(axis=1).sum()):
        findings.append(f"{flagged} sensor rows have values that their flags bar from training.")

    complete = COMPLETE
    if np.array_equal(np.sort(times), reference.times_s) and clock.interval_s > columns.spacing_s(given):
        # Rows that pair one to one can be averaged over the same moments, however few those are.
        rows, times, complete = rows.iloc[np.argsort(times, kind="stable")], reference.times_s, 0.0
        rows.loc[np.isnan(reference.values)] = np.nan
        sensed = rows.iloc[:, roles_of(names, target).own].notna().any(axis=1)
        reference = replace(reference, values=np.where(sensed, reference.values, np.nan))
    speed = columns.usable(sensor, SPEED, Use.TRAINING)[rows.index] if SPEED in available else np.nan
    means, thin = _means(rows, clock.interval(times), complete, speed)
    # A stamp that jitters around the start of its interval belongs to that interval.
    lead = min(clock.interval_s, columns.spacing_s(given)) / 2
    truth, thin_truth = _means(
        pd.DataFrame(reference.values), clock.interval(reference.times_s + lead), complete
    )
    for count, what in ((thin, "sensor"), (thin_truth, "reference")):
        if count:
            findings.append(
                f"{count} intervals have under {100 * COMPLETE:g} % of the {what}'s usual rows, "
                "and are left out."
            )
    found = Colocation(
        target,
        columns.value_unit(target, reference.unit, sensor),
        names,
        [columns.unit_of(sensor, name) for name in names],
        clock,
        clock.start_s(means.index.to_numpy()),
        means.to_numpy(),
        truth[0].reindex(means.index).to_numpy(),
        reference,
        _serials(sensor, names, target),
        findings,
        sensor.zone,
    )
    if not np.isfinite(found.truth).any():
        ours, theirs = (period_text(each.min(), each.max()) for each in (times, given))
        raise VocsenseError(f"The sensor ({ours}) and the reference ({theirs}) share no time.")
    found = _without_useless(found, chosen=bool(inputs))
    if len(found.roles.weather) == len(found.names):
        raise VocsenseError(
            f"The sensor table has no signal for {target}, only the weather: {columns.listed(found.names)}."
        )
    if found.paired.sum() < FEWEST_PAIRS:
        raise VocsenseError(
            f"Only {found.paired.sum()} intervals have both the sensor and the reference's {target}: "
            f"training needs {FEWEST_PAIRS}, and should have weeks."
        )
    if np.ptp(found.truth[found.paired]) == 0:
        raise VocsenseError(
            f"The reference's {target} never changes, so there is nothing to calibrate against."
        )
    return found


def _clock(times_s: Floats, reference: Reference, interval_s: float | None) -> Clock:
    """The intervals of the slower of the two instruments."""
    slower = max(reference.known_s, times_s, key=columns.spacing_s)
    interval_s = interval_s or columns.spacing_s(slower)
    if interval_s > 1.5 * columns.spacing_s(slower):
        return Clock(interval_s=interval_s)
    phases, counts = np.unique(slower.round() % interval_s, return_counts=True)
    return Clock(interval_s=interval_s, phase_s=float(phases[counts.argmax()]))


def _means(
    rows: pd.DataFrame, intervals: Floats, complete: float, speed: Floats | float = np.nan
) -> tuple[pd.DataFrame, int]:
    """Means by interval, and how many intervals have too few rows to give any.

    Completeness is by count of rows, not by time covered, because some samplers run for part of an interval.
    """
    grouped = rows.groupby(intervals)
    means, counts = grouped.mean(), grouped.count()
    if DIRECTION in rows:
        means[DIRECTION] = direction_of(
            pd.Series(wind_vector(rows[DIRECTION], speed)).groupby(intervals).sum()
        )
    enough = counts >= complete * counts.where(counts > 0).median()
    return means.where(enough & (counts > 0)), int(((counts > 0).any(axis=1) & ~enough.any(axis=1)).sum())


def _without_useless(found: Colocation, chosen: bool) -> Colocation:
    own = {found.names[i] for i in found.roles.own} if found.roles.named else set()
    for name, values in zip(list(found.names), found.inputs.T, strict=True):
        both = np.isfinite(found.truth) & np.isfinite(values)
        if not both.any() or np.ptp(values[both]) == 0:
            why = "never changes" if both.any() else "has no values"
            if name in own and len(own) == 1:
                raise VocsenseError(f"The sensor's {name} {why} during the co-location: is the sensor dead?")
            found = found.without([name], f"{name} {why} during the co-location, and is left out.")
        elif np.array_equal(values[both], found.truth[both]):
            found = found.without([name], f"{name} is the reference itself, and is left out.")
        elif name == DIRECTION and not chosen:
            found = found.without(
                [name], f"{name} is an angle, which a regression cannot take, and is left out."
            )
    while len(found.names) > 1:
        # An input with long gaps would cost more rows than it is worth.
        known = np.isfinite(found.inputs) & np.isfinite(found.truth)[:, None]
        signal = known[:, found.roles.own].any(axis=1)
        shares = known[signal].mean(axis=0)
        if known[signal].all(axis=1).mean() >= _LEAST_PRESENT:
            break
        name, share = found.names[shares.argmin()], 1 - shares.min()
        found = found.without([name], f"{name} is missing {share:.0%} of the time, and is left out.")
    return found


def _serials(sensor: Table, names: list[str], target: str) -> dict[str, str]:
    serials = {}
    for label in sensor.text:
        quantity = label.removesuffix("_serial")
        if quantity != label and (quantity == target or any(comes_from(name, quantity) for name in names)):
            seen = sensor.text[label].dropna().astype(str).unique().tolist()
            if len(seen) > 1:
                raise VocsenseError(
                    f"The {quantity} sensor was replaced during the co-location ({columns.listed(seen)}): "
                    "train on one sensor's time, with --from or --to."
                )
            if seen:
                serials[quantity] = seen[0]
    return serials
