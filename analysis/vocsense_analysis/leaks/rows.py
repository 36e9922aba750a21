"""A site's readings and its wind, at even steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vocsense_analysis.leaks.dispersion import Air
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.sources.series import Floats, Times, Wind, row_quantiles
from vocsense_core.averaging import direction_of, wind_vector
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.units import UG_M3, conversion, molar_volume, split_unit

# Where a plume comes from depends on neither zero nor gain.
BARRED = barred_from(Use.MAP) & ~(Flag.UNCALIBRATED | Flag.SUSPECT)
_STANDARD_HPA = 1013.25


@dataclass(frozen=True, slots=True)
class Rows:
    value: Floats  # time, box; in the quantity's unit, and NaN where there is none
    air: Air
    ug_m3: Floats  # in one unit of the quantity, at each time

    @classmethod
    def of(
        cls,
        layout: Layout,
        time_s: Times,
        step_s: int,
        values: pd.DataFrame,
        speeds: pd.DataFrame,
        directions: pd.DataFrame,
        ug_m3: ArrayLike,
    ) -> Self:
        """`time_s` are the rows' starts, `step_s` apart. The tables have such times down and boxes across."""
        vanes = speeds.columns.intersection(directions.columns)
        wind = site_wind(
            *(table.reindex(time_s, columns=vanes).to_numpy(float) for table in (speeds, directions))
        )
        air = Air.of(time_s, step_s, wind, layout.projection.latitude, layout.projection.longitude)
        value = values.reindex(time_s, columns=layout.names).to_numpy(float)
        return cls(value, air, np.broadcast_to(np.asarray(ug_m3, float), len(time_s)))

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(self.value[rows], self.air[rows], self.ug_m3[rows])


def site_wind(speeds: Floats, directions: Floats) -> Wind:
    """The median of the vanes, which one that is stuck or turned does not move. Times down, vanes across."""
    if not speeds.shape[1]:
        return Wind(*np.full((2, len(speeds)), np.nan))
    vectors = wind_vector(directions)
    middle = row_quantiles(vectors.real, 0.5) + 1j * row_quantiles(vectors.imag, 0.5)
    return Wind(row_quantiles(speeds, 0.5), direction_of(middle))


def ug_m3_per_unit(quantity: str, unit: str, celsius: ArrayLike = np.nan, hpa: ArrayLike = np.nan) -> Floats:
    """In the air as it is, where its temperature and pressure are known. A mass is taken as stated."""
    standard = conversion(quantity, unit, UG_M3)[0]
    if split_unit(unit)[0].endswith("m³"):
        return np.asarray(standard)
    volume = np.vectorize(molar_volume)(
        np.nan_to_num(celsius, nan=20.0), np.nan_to_num(hpa, nan=_STANDARD_HPA) / 10
    )
    return standard * molar_volume() / volume
