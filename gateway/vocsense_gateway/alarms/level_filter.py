"""Picks out, while readings are being stored, the few that are near a level.

It runs on the ingest thread for every reading, so each layout's thresholds are worked out once, in the
box's own unit, and a reading costs one comparison. `levels` judges those that are picked.
"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import AT_LEAST, Flag, may_alarm
from vocsense_core.possible import possible_range
from vocsense_core.readings import PHYSICAL, RECENT
from vocsense_core.records import Layout, Reading
from vocsense_core.units import PPB, conversion, like, split_unit
from vocsense_gateway.alarms.rules.episodes import Sample
from vocsense_gateway.config.alarms import RAIL_LEVEL, AlarmSettings, Level
from vocsense_gateway.ingest.writer import Fresh
from vocsense_gateway.store.store import Store

RAIL = Level(quantity="voc", level=RAIL_LEVEL, unit="ppb")

NearLevel = tuple[str, Level, list[Sample]]

_float = struct.Struct("<f").unpack_from
_mask = struct.Struct("<I").unpack_from
_AT_LEAST, _OUT_OF_RANGE, _DAMP = int(AT_LEAST), int(Flag.OUT_OF_RANGE), int(Flag.NEAR_CONDENSATION)
_MOST_LAYOUTS = 200_000


class _Check(NamedTuple):
    level: Level
    threshold: float  # the clearing value, in the layout's unit
    scale: float  # to the level's unit
    offset: float
    damp_limit: float  # in the layout's unit
    most: float  # that air can hold, likewise
    at: int  # of the quantity, in bytes, in both the numbers and the flags
    newest: Callable[[bytes], float]


class LevelFilter:
    def __init__(self, settings: AlarmSettings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._checks: dict[tuple[str, int], list[_Check]] = {}

    def __call__(self, fresh: Fresh) -> list[NearLevel]:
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
                if near and (samples := _samples(near, check, layout.period_ms)):
                    found.append((layout.box, check.level, samples))
        return found

    def _checks_of(self, layout: Layout) -> list[_Check]:
        checks = []
        for column, quantity in enumerate(layout.quantities):
            own = [
                check
                for level in self._settings.levels_at(layout.box, quantity.name)
                if (check := self._check(layout, column, level))
            ]
            urgent = any(c.level.priority == "high" and c.level.duration_s <= RAIL.duration_s for c in own)
            if quantity.name == RAIL.quantity and not urgent and (rail := self._check(layout, column, RAIL)):
                own.append(rail)
            checks += own
        return checks

    def _check(self, layout: Layout, column: int, level: Level) -> _Check | None:
        quantity, celsius, damp_limit = layout.quantities[column], self._store.celsius, math.inf
        own = layout.unit_of(quantity)
        site_unit = self._store.units.all().get(quantity.name, own)

        # A level that names no gas holds as the site's gas and as the box's own, whichever is passed first.
        # One whose gas the box's cannot be converted to holds as the box's.
        def converting(*units: str) -> list[tuple[float, bool, float, str]]:
            ways = []
            for unit in units:
                with suppress(VocsenseError):
                    scale, offset = conversion(quantity.name, own, unit, celsius=celsius)
                    ways.append((scale, unit == units[0], offset, unit))
            return ways

        ways = converting(like(level.unit, site_unit), like(level.unit, own))
        ways = ways or converting(like(split_unit(level.unit)[0], own))
        if not ways:
            return None  # `health_alarms` raises an alarm about such a level
        scale, _, offset, unit = max(ways)
        with suppress(VocsenseError):  # not a gas
            damp_limit = (
                self._settings.damp_limit_ppb / conversion(quantity.name, own, PPB, celsius=celsius)[0]
            )
        threshold, newest = (level.clear_below - offset) / scale, _newest(layout, column)
        most = possible_range(quantity.name, quantity.unit)[1]
        return _Check(
            replace(level, unit=unit), threshold, scale, offset, damp_limit, most, 4 * column, newest
        )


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
        newest = check.newest(reading.numbers)
        true = math.isfinite(newest) and newest <= check.most
        flags |= _AT_LEAST if newest == math.inf else 0 if true else _OUT_OF_RANGE
        if may_alarm(flags):
            value = newest * check.scale + check.offset if true else 0.0
            at_least = bool(flags & _AT_LEAST)
            damp = bool(flags & _DAMP) and newest < check.damp_limit
            samples.append(Sample(reading.time_ms, period_ms, value, at_least, damp))
    return samples
