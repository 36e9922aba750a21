"""Each box's newest reading, in the site's units, and whether it still describes the present."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vocsense_core.flags import AT_LEAST, Use, barred_from, flag_names
from vocsense_gateway.health.findings import BoxStatus
from vocsense_gateway.reports.numbers import number
from vocsense_gateway.store.store import Store


@dataclass(frozen=True)
class Value:
    """`counts` is false for a value that flags keep out of means, and `mapped` for one kept off the map."""

    value: float | None
    uncertainty: float | None
    flags: tuple[str, ...]
    at_least: bool
    counts: bool
    mapped: bool
    calibration: str
    sensor: str


@dataclass(frozen=True)
class Latest:
    time: float
    current: bool
    period: float
    simulated: bool
    values: dict[str, Value]


def latest_reading(store: Store, box: BoxStatus, units: Mapping[str, str]) -> Latest | None:
    if (block := box.newest) is None:
        return None
    layout, values = block.layout, {}
    columns = (np.asarray(part[0]).tolist() for part in (block.values, block.uncertainties, block.flags))
    for quantity, value, uncertainty, flags in zip(layout.quantities, *columns, strict=True):
        scale, offset, earned = store.units.conversion(layout, quantity, units) or (np.nan, 0, 0)
        flags |= earned
        values[quantity.name] = Value(
            number(value * scale + offset),
            number(uncertainty * scale),
            flag_names(flags),
            at_least=bool(flags & int(AT_LEAST)),
            counts=not flags & barred_from(Use.MEANS),
            mapped=not flags & barred_from(Use.MAP),
            calibration=quantity.calibration,
            sensor=quantity.sensor,
        )
    return Latest(int(block.time_ms[0]) / 1000, box.current, layout.period_s, layout.simulated, values)
