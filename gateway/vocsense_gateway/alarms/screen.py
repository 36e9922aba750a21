"""The look that every reading gets while it is being stored: is it anywhere near a level?"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import AT_LEAST, Flag, Use, barred_from
from vocsense_core.gases import gas_of_mass
from vocsense_core.readings import PHYSICAL, RECENT
from vocsense_core.records import Layout, Quantity, Reading
from vocsense_core.units import PPB, as_gas, conversion
from vocsense_gateway.alarms.episodes import Sample
from vocsense_gateway.alarms.settings import RAIL_LEVEL, AlarmSettings, Level
from vocsense_gateway.service import Fresh

RAIL = Level(quantity="voc", level=RAIL_LEVEL, unit="ppb")

Hot = tuple[str, Level, list[Sample]]

_float = struct.Struct("<f").unpack_from
_mask = struct.Struct("<I").unpack_from
_BARRED, _AT_LEAST, _DAMP = barred_from(Use.ALARMS), int(AT_LEAST), int(Flag.NEAR_CONDENSATION)
_MOST_LAYOUTS = 200_000


class _Check(NamedTuple):
    level: Level
    threshold: float  # the clearing value, in the layout's unit
    scale: float  # to the level's unit
    offset: float
    damp_limit: float  # in the layout's unit
    at: int  # of the quantity, in bytes, in both the numbers and the flags
    newest: Callable[[bytes], float]


class Screen:
    def __init__(self, settings: AlarmSettings, celsius: float) -> None:
        self._settings, self._celsius = settings, celsius
        self._checks: dict[tuple[str, int], list[_Check]] = {}

    def __call__(self, fresh: Fresh) -> list[Hot]:
        found = []
        for layout, readings in fresh:
            if not readings:
                continue
            key = layout.box, readings[0].layout
            if (checks := self._checks.get(key)) is None:
                if len(self._checks) > _MOST_LAYOUTS:
                    self._checks.clear()
                checks = self._checks[key] = self._checks_of(layout)
            for check in checks:
                threshold, at, newest = check.threshold, check.at, check.newest
                near = [
                    reading
                    for reading in readings
                    if newest(reading.numbers) >= threshold
                    or (reading.flags and _mask(reading.flags, at)[0] & _AT_LEAST)
                ]
                if near and (samples := _samples(near, check, round(layout.period_s * 1000))):
                    found.append((layout.box, check.level, samples))
        return found

    def _checks_of(self, layout: Layout) -> list[_Check]:
        checks = []
        for column, quantity in enumerate(layout.quantities):
            own = [
                check
                for level in self._settings.levels
                if level.quantity == quantity.name and level.covers(layout.box)
                if (check := self._check(layout, column, level))
            ]
            urgent = any(c.level.priority == "high" and c.level.duration_s <= RAIL.duration_s for c in own)
            if quantity.name == RAIL.quantity and not urgent and (rail := self._check(layout, column, RAIL)):
                own.append(rail)
            checks += own
        return checks

    def _check(self, layout: Layout, column: int, level: Level) -> _Check | None:
        quantity, damp_limit = layout.quantities[column], math.inf
        try:
            scale, offset = self._conversion(quantity, level.unit)
        except VocsenseError:
            return None  # `health` raises an alarm about such a level
        with suppress(VocsenseError):  # not a gas
            damp_limit = self._settings.damp_limit_ppb / self._conversion(quantity, PPB)[0]
        threshold = (level.clear_below - offset) / scale
        return _Check(level, threshold, scale, offset, damp_limit, 4 * column, _newest(layout, column))

    def _conversion(self, quantity: Quantity, unit: str) -> tuple[float, float]:
        gas = gas_of_mass(quantity.molar_mass).label if quantity.molar_mass else ""
        return conversion(quantity.name, as_gas(quantity.unit, gas), unit, celsius=self._celsius)


def _newest(layout: Layout, column: int) -> Callable[[bytes], float]:
    """Reads the newest period's value. A PID's own value describes a whole window, and would lag."""
    name, at = layout.quantities[column].name, 4 * column
    signals = {s.name: 4 * (2 * len(layout.quantities) + i) for i, s in enumerate(layout.signals)}
    recent, physical = signals.get(RECENT.format(name)), signals.get(PHYSICAL.format(name), at)
    if recent is None:
        return lambda numbers: _float(numbers, at)[0]

    def corrected(numbers: bytes) -> float:
        value, now = _float(numbers, at)[0], _float(numbers, recent)[0]
        correction = value - _float(numbers, physical)[0]  # the model's, if there is one
        return value if math.isnan(now) else now if math.isnan(correction) else now + correction

    return corrected


def _samples(readings: list[Reading], check: _Check, period_ms: int) -> list[Sample]:
    samples = []
    for reading in readings:
        flags = _mask(reading.flags, check.at)[0] if reading.flags else 0
        if not flags & _BARRED:
            newest = check.newest(reading.numbers)
            finite = math.isfinite(newest)
            value = newest * check.scale + check.offset if finite else 0.0
            at_least = bool(flags & _AT_LEAST) or not finite
            damp = bool(flags & _DAMP) and newest < check.damp_limit
            samples.append(Sample(reading.time_ms, period_ms, value, at_least, damp))
    return samples
