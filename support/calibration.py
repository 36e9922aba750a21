from dataclasses import replace
from functools import cache

import pandas as pd

from support.simulated.colocation import colocation
from vocsense_analysis.tables import header, write_table
from vocsense_core.calibrator import Calibrator
from vocsense_training.calibration.colocation import train_colocation
from vocsense_training.calibration.data.columns import seconds

TRAINING_HOURS = 30 * 24


def part(table, rows):
    return replace(table, frame=table.frame[rows], text=table.text[rows])


def changed(table, **columns):
    return replace(table, frame=table.frame.assign(**columns))


@cache
def two_months():
    return colocation(60)


@cache
def trained(method="auto"):
    return train_colocation(*(part(t, slice(TRAINING_HOURS)) for t in two_months()), "no2", method)


def model(method="auto"):
    return Calibrator(trained(method).data, method)


def rows_of(table):
    """The arguments of a run's `apply`."""
    return seconds(table), {name: values.to_numpy() for name, values in table.frame.items() if name != "time"}


def save(table, path, units=True):
    frame = table.frame.rename(columns=lambda name: header(name, table.units.get(name) if units else None))
    write_table(pd.concat([frame, table.text], axis=1), path)
    return path
