"""A calibrator over a table, through the code that a box runs."""

from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.drift import DriftTracker
from vocsense_analysis.tables import Table
from vocsense_analysis.tables.writing import with_gas_column
from vocsense_core.calibrating import Applies
from vocsense_core.calibrator import Calibrator, Flags
from vocsense_core.commands import note, progress_bar
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag, Use, flag_names
from vocsense_core.terms import Floats
from vocsense_core.units import conversion
from vocsense_training.calibration.data import columns
from vocsense_training.calibration.data.columns import Reference

_ROWS_A_STEP = 20_000  # keeps memory flat
_SETTLED_BY_THE_MODEL = np.uint32((Flag.OUTSIDE_DOMAIN | Flag.MISSING_INPUT).value)


def load(path: Path) -> Calibrator:
    return Calibrator(path.read_bytes(), str(path))


def apply_table(model: Calibrator, sensor: Table, reference: Reference | None = None) -> pd.DataFrame:
    """A row for each of the sensor's, in its order and at its offset from UTC."""
    frame = result_table(sensor, *calibrated(model, sensor, reference))
    return with_gas_column(
        frame, model.card.target, columns.value_unit(model.card.target, model.card.unit, sensor) or ""
    )


def result_table(sensor: Table, value: Floats, uncertainty: Floats, flags: Flags) -> pd.DataFrame:
    distinct, codes = np.unique(flags, return_inverse=True)
    names = np.array([" ".join(flag_names(int(mask))) for mask in distinct], object)[codes]
    times = sensor.frame["time"].dt.tz_convert(sensor.zone)
    return pd.DataFrame({"time": times, "value": value, "uncertainty": uncertainty, "flags": names})


def calibrated(
    model: Calibrator, sensor: Table, reference: Reference | None = None
) -> tuple[Floats, Floats, Flags]:
    card = model.card
    available = columns.number_columns(columns.only_station(sensor, "sensor table", "--station"))
    if absent := [i.name for i in card.inputs if i.name not in available]:
        raise VocsenseError(
            f"The model needs {columns.listed(absent)}, "
            f"and the sensor table has only {columns.listed(available)}."
        )
    times = columns.seconds(sensor)
    inputs = {i.name: columns.usable(sensor, i.name, Use.MEANS) for i in card.inputs}
    run = _tracker(model, sensor, reference) if reference else model.start(sensor.units)
    value, uncertainty, flags = np.empty(len(times)), np.empty(len(times)), np.empty(len(times), np.uint32)
    order = np.argsort(times, kind="stable")
    steps = np.split(order, range(_ROWS_A_STEP, len(order), _ROWS_A_STEP))
    with progress_bar() as bar:
        for rows in bar.track(steps, description="Calibrating"):
            given = {name: values[rows] for name, values in inputs.items()}
            value[rows], uncertainty[rows], flags[rows] = run.apply(times[rows], given)
    return value, uncertainty, flags | columns.flags_of(sensor, card.target) & ~_SETTLED_BY_THE_MODEL


def _tracker(model: Calibrator, sensor: Table, reference: Reference) -> Applies:
    card, times = model.card, columns.seconds(sensor)
    unit = columns.value_unit(card.target, card.unit, sensor)
    scale = conversion(card.target, reference.unit, unit)[0] if reference.unit and unit else 1.0
    known = reference.known_s
    step_s = columns.spacing_s(known)
    if not ((known + step_s > times.min()) & (known < times.max())).any():
        note("The reference shares no time with the sensor, so the values follow no drift.")
    tracker = DriftTracker(model, sensor.units)
    tracker.add_reference(reference.times_s, reference.values * scale, step_s)
    return tracker
