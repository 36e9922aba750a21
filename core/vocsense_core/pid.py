"""The photoionisation detector: fault voltages, millivolts to ppb, and the effects of weather.

A reading is `equivalents(mv, zero, sensitivity) / response(temperature, humidity) * factor`, in ppb, and is
never clamped at zero. `flags` looks at the raw millivolts, because a fault is a voltage below the baseline.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from vocsense_core import gases
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.humidity import vapour_pressure_kpa
from vocsense_core.settings import Settings
from vocsense_core.spelling import folded
from vocsense_core.units import molar_volume

Positive = Annotated[float, Meta(gt=0, le=1e6)]

CONDENSING_PERCENT = 90.0  # above this a dirty cell leaks current, and reads high

# Response relative to 20 °C, read from the MiniPID 2 manual's graph. The graph is normalised for the gas
# law, so it leaves out that cold air holds more molecules at the same mixing ratio.
_CELSIUS = np.arange(-30.0, 61, 10)
_WITH_TEMPERATURE = np.array([1.12, 1.10, 1.08, 1.06, 1.03, 1.0, 0.99, 0.98, 0.96, 0.94])

_NO_POWER = "the PID has no power"
_OVERLOADED = "the PID's oscillator is overloaded"
_STOPPED = "the PID's oscillator has stopped, or its electrode stack is misplaced"
_DARK = "the PID's lamp is dark, or its electrode stack is not seated"


@dataclass(frozen=True, slots=True)
class PidSpec:
    """What a model's datasheet says. Its zero and sensitivity serve only until a zero and span."""

    range_ppb: float
    detection_ppb: float
    zero_mv: float
    mv_per_ppm: float
    t90_s: float
    quench_per_kpa: float  # response falls as exp(-quench × water vapour pressure)
    fault_below_mv: float = 50.0
    fault_codes: tuple[tuple[float, str], ...] = ((2, _NO_POWER), (25, _OVERLOADED), (41, _STOPPED))
    bend_ppb: float = math.inf  # the signal goes as c / (1 + c / bend)
    warm_up_s: float = 900.0
    rated_celsius: tuple[float, float] = (-40.0, 55.0)

    @property
    def signals_dark_lamp(self) -> bool:
        return any(cause == _DARK for _, cause in self.fault_codes)

    def weather_flags(self, temperature: float, humidity: float) -> int:
        flags = Flag.NEAR_CONDENSATION.value if humidity >= CONDENSING_PERCENT else 0
        if temperature < self.rated_celsius[0] or temperature > self.rated_celsius[1]:
            flags |= Flag.OUTSIDE_DOMAIN.value
        if math.isnan(temperature) or math.isnan(humidity):
            flags |= Flag.MISSING_INPUT.value
        return flags


_PPM_CODES = ((2, _NO_POWER), (18, _OVERLOADED), (27, _STOPPED), (32, _DARK))
_PPM = PidSpec(4e6, 100, 58, 0.65, 3, 0.0135, fault_codes=_PPM_CODES, bend_ppb=9.5e6)
_PPB = PidSpec(4e4, 1, 65, 30, 8, 0.07)

MODELS = {
    "minipid2-ppb": _PPB,
    "minipid2-ppm": _PPM,
    "minipid2-hs": PidSpec(3e3, 0.5, 150, 600, 12, 0.155, rated_celsius=(0.0, 40.0)),
    # A healthy Alphasense unit can rest at 47.6 mV, and the highest fault level is 44 mV.
    "pid-ah2": replace(_PPB, zero_mv=52, mv_per_ppm=40, fault_below_mv=45.5),
    "pid-a12": replace(_PPM, zero_mv=50, mv_per_ppm=0.7, fault_below_mv=45.5),
}


def spec_of(model: str) -> PidSpec:
    if model not in MODELS:
        raise VocsenseError(f"The PID model {model!r} is not one of {', '.join(MODELS)}.")
    return MODELS[model]


TEMPLATE = """\
[pid]
# minipid2-ppb, minipid2-ppm, minipid2-hs, pid-ah2 or pid-a12
model = "minipid2-ppb"
serial = ""
# Readings are isobutylene equivalents unless the gas is known: gas = "toluene", or by mole fraction,
# gas = { benzene = 0.2, toluene = 0.8 }. For a gas of your own, set response_factor and molar_mass.
gas = "isobutylene"
# The highest output: 3200 for a regulated sensor, otherwise its supply less 100.
rail_mv = 3200
# The box learns how the zero moves with the weather and with time, and subtracts it.
subtract_zero = true
"""


class Pid(Settings, frozen=True, kw_only=True):
    model: str = "minipid2-ppb"
    serial: str = ""
    gas: str | dict[str, float] = "isobutylene"
    response_factor: Positive | None = None
    molar_mass: Positive | None = None
    zero_mv: Positive | None = None  # from the unit's test sheet
    mv_per_ppm: Positive | None = None
    rail_mv: Positive = 3200.0
    subtract_zero: bool = True

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise ValueError(f"the PID model {self.model!r} is not one of {', '.join(MODELS)}")
        if not self.spec.fault_below_mv <= self.zero < self.rail_mv:
            raise ValueError(f"zero_mv must lie from {self.spec.fault_below_mv:g} mV up to rail_mv")
        if self.response_factor is None or self.molar_mass is None:
            self._listed_gas()

    @property
    def spec(self) -> PidSpec:
        return MODELS[self.model]

    @property
    def zero(self) -> float:
        """mV in clean air, before any zero."""
        return self.zero_mv or self.spec.zero_mv

    @property
    def sensitivity(self) -> float:
        """mV per ppb of isobutylene in dry air at 20 °C, before any span."""
        return (self.mv_per_ppm or self.spec.mv_per_ppm) / 1000

    @property
    def factor(self) -> float:
        """ppb of the configured gas per ppb of isobutylene equivalents."""
        return self.response_factor or self._listed_gas().factor or 1.0

    @property
    def reported_gas(self) -> gases.Gas:
        """What the readings are expressed as."""
        if not (self.molar_mass and self.response_factor):
            listed = self._listed_gas()
            name, molar_mass = listed.name, self.molar_mass or listed.molar_mass
        else:
            given = folded(self.gas) if isinstance(self.gas, str) else ""
            name, molar_mass = re.sub(r"[^\w .+-]", " ", given).strip(" ."), self.molar_mass
        listed_as = gases.listed_gas(name)
        if not name or (listed_as and not listed_as.is_same(gases.Gas(gases.UNNAMED, molar_mass))):
            name = gases.UNNAMED  # such as the default name, left beside another gas's constants
        return gases.Gas(folded(name), molar_mass, self.factor)

    def fault(self, mv: float) -> str | None:
        """What a raw voltage says is wrong, or None for a voltage that is a measurement."""
        if not mv < self.spec.fault_below_mv:
            return None
        level, cause = min(self.spec.fault_codes, key=lambda code: abs(code[0] - mv))
        if abs(level - mv) > 4:
            cause = "the PID's output is below its electrical zero"
        return f"{cause} ({mv:.1f} mV)"

    def flags(
        self, mv: NDArray[Any], temperature: float, humidity: float, zero_mv: float, mv_per_ppb: float
    ) -> int:
        """The flags of one period's raw samples, of which there is at least one."""
        flags = 0
        # Noise may dip just under the limit, but even a brief fault code would pull the mean down.
        low = mv[mv < self.spec.fault_below_mv]
        if len(low) > len(mv) / 10 or np.count_nonzero(low < self.spec.fault_below_mv - 5) > len(mv) / 500:
            flags |= Flag.FAULT
        peak = float(mv.max())
        if peak >= 0.98 * self.rail_mv:
            flags |= Flag.SATURATED
        if peak - zero_mv > self.net_mv(self.spec.range_ppb, mv_per_ppb):
            flags |= Flag.OVER_RANGE
        return int(flags) | self.spec.weather_flags(temperature, humidity)

    def equivalents[Mv: (float, NDArray[Any])](self, mv: Mv, zero_mv: float, mv_per_ppb: float) -> Mv:
        """ppb of isobutylene in dry air at 20 °C that would give this voltage."""
        straight = (mv - zero_mv) / mv_per_ppb
        if math.isinf(self.spec.bend_ppb):
            return straight
        # Beyond the datasheet's curve the correction is held, since it would grow without bound.
        return straight / (1 - np.minimum(straight / self.spec.bend_ppb, 0.5))

    def net_mv(self, equivalents: float, mv_per_ppb: float) -> float:
        """The voltage above the zero: the inverse of `equivalents`."""
        return mv_per_ppb * equivalents / (1 + equivalents / self.spec.bend_ppb)

    def response(self, temperature: float, humidity: float) -> float:
        """The signal as a share of that in dry air at 20 °C. What is missing (NaN) is not corrected for."""
        return _response(self.spec.quench_per_kpa, temperature, humidity)

    def span_sensitivity(self, net_mv: float, ppb: float, temperature: float, humidity: float) -> float:
        """mV per ppb, from the rise that `ppb` of isobutylene gave. Cylinder gas has a humidity of 0."""
        return net_mv / self.net_mv(ppb * self.response(temperature, humidity), 1.0)

    def _listed_gas(self) -> gases.Gas:
        return gases.mixture({self.gas: 1.0} if isinstance(self.gas, str) else self.gas)


@lru_cache(maxsize=64)
def _response(quench_per_kpa: float, temperature: float, humidity: float) -> float:
    celsius = 20.0 if math.isnan(temperature) else min(max(temperature, -40.0), 65.0)
    percent = 0.0 if math.isnan(humidity) else min(max(humidity, 0.0), 100.0)
    quench = math.exp(-quench_per_kpa * vapour_pressure_kpa(celsius, percent))
    density = molar_volume(20.0) / molar_volume(celsius)
    return quench * density * float(np.interp(celsius, _CELSIUS, _WITH_TEMPERATURE))
