"""A PID's learnt zero over a table, through the code that a box runs."""

from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.tables import Table
from vocsense_analysis.tables.writing import with_gas_column
from vocsense_core.commands import note
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Use
from vocsense_core.pid import PidSpec
from vocsense_core.terms import Floats
from vocsense_core.units import PPB, VOC, WEATHER_UNITS, conversion, split_unit
from vocsense_core.zero import EQUIVALENTS, WEATHER, ZeroTracker, corrected_rows
from vocsense_training.calibration.applying import result_table
from vocsense_training.calibration.data import columns


def zero_table(sensor: Table, path: Path, spec: PidSpec, *, subtract: bool) -> pd.DataFrame:
    """A row for each of the sensor's, in its order and its unit."""
    available = columns.number_columns(columns.only_station(sensor, f"table {path}", "--station"))
    if VOC not in available:
        raise VocsenseError(
            f"{path} has no {VOC}, only {columns.listed(available)}: "
            f"name the PID's column with --rename NAME={VOC}."
        )
    if VOC not in sensor.units:
        raise VocsenseError(f"{path} states no unit for {VOC}: give it, as --unit {VOC}={PPB}.")
    physical = sensor.frame[VOC].to_numpy(np.float64)
    if not np.isfinite(physical).any():
        raise VocsenseError(f"{path} has no value of {VOC}.")
    unit = sensor.units[VOC]
    scale = conversion(VOC, unit, EQUIVALENTS if split_unit(unit)[1] else PPB)[0]
    times, flags = columns.seconds(sensor), columns.flags_of(sensor, VOC)
    temperature, humidity = (_weather(sensor, name) for name in WEATHER)
    if np.isnan(temperature).all():
        note("The table has no temperature, so the zero is learnt from the readings and the time of day.")
    order, results = np.argsort(times, kind="stable"), np.empty((3, len(times)))
    results[:, order] = corrected_rows(
        ZeroTracker(spec.detection_ppb),
        times[order],
        scale * physical[order],
        flags[order],
        (temperature[order], humidity[order]),
        subtract=subtract,
    )
    value, uncertainty, zero = np.round(results, 4) / scale
    flags |= np.array(
        list(map(spec.weather_flags, temperature.tolist(), humidity.tolist(), strict=True)), np.uint32
    )
    frame = result_table(sensor, value, uncertainty, flags).assign(zero=zero)
    return with_gas_column(frame, VOC, unit)


def _weather(sensor: Table, name: str) -> Floats:
    if name not in sensor.frame:
        return np.full(len(sensor.frame), np.nan)
    scale, offset = conversion(name, sensor.units.get(name, WEATHER_UNITS[name]), WEATHER_UNITS[name])
    return columns.usable(sensor, name, Use.MEANS) * scale + offset
