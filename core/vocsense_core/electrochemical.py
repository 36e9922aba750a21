"""Alphasense A4 and B4 cells: the four zero corrections of application note AAN 803-05, and ozone.

The algorithms correct the zero only, so a result can be negative. It is kept, or means would be biased.
"""

import math
import tomllib
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, convert

from vocsense_core.flags import Flag
from vocsense_core.settings import Settings
from vocsense_core.times import DAY_S, HOUR_S

Millivolts = Annotated[float, Meta(ge=-5000, le=5000)]
Sensitivity = Annotated[float, Meta(gt=0, le=100)]
_Row = tuple[float, ...]

_CELSIUS = np.arange(-30.0, 51, 10)
# cell: the suggested algorithm, then each algorithm's factor (n, k, k′, k″ in mV) at the temperatures above
_FACTORS: dict[str, tuple[int, _Row, _Row, _Row, _Row]] = {
    "CO-A4": (
        1,
        (1, 1, 1, 1, -0.2, -0.9, -1.5, -1.5, -1.5),
        (-1.1, -1.1, -1.1, -1.1, 0.2, 1, 1.7, 1.7, 1.7),
        (1.9, 2.9, 2.7, 3.9, 2.1, 1, -0.6, -0.3, -0.5),
        (13, 12, 16, 11, 4, 0, -15, -18, -36),
    ),
    "CO-B4": (
        1,
        (0.7, 0.7, 0.7, 0.7, 1, 3, 3.5, 4, 4.5),
        (0.2, 0.2, 0.2, 0.2, 0.3, 1, 1.2, 1.3, 1.5),
        (-1, -0.5, 0, 0, 0, 1, 1, 1, 1),
        (55, 55, 55, 50, 31, 0, -50, -150, -250),
    ),
    "H2S-A4": (
        2,
        (3, 3, 3, 1, -1, -2, -1.5, -1, -0.5),
        (-1.5, -1.5, -1.5, -0.5, 0.5, 1, 0.8, 0.5, 0.3),
        (9, 9, 9, 9, 3, 1, 0.3, 0.3, 0.3),
        (50, 46, 43, 37, 25, 0, -8, -16, -20),
    ),
    "H2S-B4": (
        1,
        (-0.6, -0.6, 0.1, 0.8, -0.7, -2.5, -2.5, -2.2, -1.8),
        (0.2, 0.2, 0, -0.3, 0.3, 1, 1, 0.9, 0.7),
        (-14, -14, 3, 3, 2, 1, -1.2, -1.2, -1.2),
        (52, 51, 48, 45, 26, 0, -65, -125, -180),
    ),
    "NO-A4": (
        3,
        (1.7, 1.7, 1.6, 1.5, 1.5, 1.5, 1.5, 1.6, 1.7),
        (1.1, 1.1, 1.1, 1, 1, 1, 1, 1.1, 1.1),
        (0.7, 0.7, 0.7, 0.7, 0.8, 1, 1.2, 1.4, 1.6),
        (-25, -25, -25, -25, -16, 0, 56, 200, 615),
    ),
    "NO-B4": (
        2,
        (2.9, 2.9, 2.2, 1.8, 1.7, 1.6, 1.5, 1.4, 1.3),
        (1.8, 1.8, 1.4, 1.1, 1.1, 1, 0.9, 0.9, 0.8),
        (0.8, 0.8, 0.8, 0.8, 0.9, 1, 1.1, 1.2, 1.3),
        (-25, -25, -25, -25, -16, 0, 56, 200, 615),
    ),
    "NO2-A43F": (
        1,
        (0.8, 0.8, 1, 1.2, 1.6, 1.8, 1.9, 2.5, 3.6),
        (0.4, 0.4, 0.6, 0.7, 0.9, 1, 1.1, 1.4, 2),
        (0.2, 0.2, 0.2, 0.2, 0.7, 1, 1.3, 2.1, 3.5),
        (-4, -4, -4, -4, -2, 0, 10, 35, 132),
    ),
    "NO2-B43F": (
        1,
        (1.3, 1.3, 1.3, 1.3, 1, 0.6, 0.4, 0.2, -1.5),
        (2.2, 2.2, 2.2, 2.2, 1.7, 1, 0.7, 0.3, -2.5),
        (1, 1, 1, 1, 1, 1, 0.4, -0.1, -4),
        (7, 7, 7, 7, 4, 0, 0.5, 5, 67),
    ),
    "OX-A431": (
        3,
        (1, 1.2, 1.2, 1.6, 1.7, 2, 2.1, 3.4, 4.6),
        (0.5, 0.6, 0.6, 0.8, 0.9, 1, 1.1, 1.7, 2.3),
        (0.1, 0.1, 0.2, 0.3, 0.7, 1, 1.7, 3, 4),
        (-5, -5, -4, -3, 0.5, 0, 9, 42, 134),
    ),
    "OX-B431": (
        1,
        (0.9, 0.9, 1, 1.3, 1.5, 1.7, 2, 2.5, 3.7),
        (0.5, 0.5, 0.6, 0.8, 0.9, 1, 1.2, 1.5, 2.2),
        (0.5, 0.5, 0.5, 0.6, 0.6, 1, 2.8, 5, 5.3),
        (1, 1, 1, 1, 1, 1, 8.5, 23, 103),
    ),
    "SO2-A4": (
        4,
        (1.3, 1.3, 1.3, 1.2, 0.9, 0.4, 0.4, 0.4, 0.4),
        (3.3, 3.3, 3.3, 3, 2.3, 1, 1, 1, 1),
        (1.5, 1.5, 1.5, 1.5, 1, 1, 1, 1, 1),
        (0, 0, 0, 0, 0, 0, 5, 25, 45),
    ),
    "SO2-B4": (
        4,
        (1.6, 1.6, 1.6, 1.6, 1.6, 1.6, 1.9, 3, 5.8),
        (1, 1, 1, 1, 1, 1, 1.2, 1.9, 3.6),
        (1, 1, 1, 1, 1, 1, 2, 3.5, 7),
        (-4, -4, -4, -4, -4, 0, 20, 140, 450),
    ),
}

TEMPLATE = """\
# Alphasense cells. Copy the constants, in mV, from each board's calibration sheet: these are only typical.
# A sheet's "total zero" is the electronic zero plus the cell's; the two are given apart here.
[cells.no2]
model = "NO2-B43F"
serial = ""
we_electronic_mv = 225
ae_electronic_mv = 245
we_zero_mv = 0
ae_zero_mv = 0
mv_per_ppb = 0.309

[cells.ox]
model = "OX-B431"
serial = ""
we_electronic_mv = 260
ae_electronic_mv = 300
we_zero_mv = 0
ae_zero_mv = 0
mv_per_ppb = 0.298
no2_mv_per_ppb = 0.3
"""


class Cell(Settings, frozen=True, kw_only=True):
    """One cell on its board, with the constants of its calibration sheet."""

    model: str
    serial: str = ""
    algorithm: Literal[1, 2, 3, 4] | None = None  # the maker's suggestion unless given
    we_electronic_mv: Millivolts
    ae_electronic_mv: Millivolts
    we_zero_mv: Millivolts = 0.0
    ae_zero_mv: Millivolts = 0.0
    mv_per_ppb: Sensitivity
    no2_mv_per_ppb: Sensitivity | None = None  # an OX cell's response to NO2
    t90_s: Annotated[float, Meta(gt=0, le=HOUR_S)] = 80.0
    warm_up_s: Annotated[float, Meta(ge=0, le=7 * DAY_S)] = 2.0 * HOUR_S

    def __post_init__(self) -> None:
        if self.model not in _FACTORS:
            raise ValueError(f"the cell model {self.model!r} is not one of {', '.join(_FACTORS)}")
        if (self.quantity == "o3") != (self.no2_mv_per_ppb is not None):
            raise ValueError("an OX cell, and no other, needs no2_mv_per_ppb: it sees NO2 as well as O3")
        # Sheets give the zeros to 1 mV, so a ratio to a smaller one is noise.
        if self._algorithm == 2 and abs(self.ae_zero_mv) < 2:
            raise ValueError("algorithm 2 divides by ae_zero_mv, which is under 2 mV: set another algorithm")

    @property
    def quantity(self) -> str:
        gas = self.model.partition("-")[0].lower()
        return "o3" if gas == "ox" else gas

    @property
    def _algorithm(self) -> int:
        return self.algorithm or _FACTORS[self.model][0]

    def factor(self, temperature: float) -> float:
        """Held at the table's ends, and taken at 20 °C without a temperature: `flags` says so."""
        return _factor(self.model, self._algorithm, 20.0 if math.isnan(temperature) else temperature)

    def signal_mv(self, we: float, ae: float, temperature: float, no2_ppb: float = math.nan) -> float:
        """The working electrode's response to the cell's own gas. There is no O3 without NO2: NaN."""
        working, auxiliary = we - self.we_electronic_mv, ae - self.ae_electronic_mv
        if self.no2_mv_per_ppb is not None:
            working -= no2_ppb * self.no2_mv_per_ppb
        factor = self.factor(temperature)
        match self._algorithm:
            case 1:
                return working - factor * auxiliary
            case 2:
                return working - factor * self.we_zero_mv / self.ae_zero_mv * auxiliary
            case 3:
                return working - (self.we_zero_mv - self.ae_zero_mv) - factor * auxiliary
            case _:
                return working - self.we_zero_mv - factor

    def ppb(self, we: float, ae: float, temperature: float, no2_ppb: float = math.nan) -> float:
        return self.signal_mv(we, ae, temperature, no2_ppb) / self.mv_per_ppb

    def flags(self, temperature: float) -> int:
        if math.isnan(temperature):
            return int(Flag.MISSING_INPUT)
        return 0 if -30 <= temperature <= 50 else int(Flag.OUTSIDE_DOMAIN)


TYPICAL = convert(tomllib.loads(TEMPLATE)["cells"], dict[str, Cell])


@lru_cache(maxsize=64)
def _factor(model: str, algorithm: int, temperature: float) -> float:
    return float(np.interp(temperature, _CELSIUS, _FACTORS[model][1:][algorithm - 1]))
