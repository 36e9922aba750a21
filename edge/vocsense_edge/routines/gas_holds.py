"""Which quantities are flagged `calibrating`, from the start of a routine until its gas has cleared."""

import math
from collections import deque
from collections.abc import Mapping

from vocsense_core.flags import Flag
from vocsense_core.units import PPB
from vocsense_edge.config import BoxConfig
from vocsense_edge.journal import Journal
from vocsense_edge.measuring.meter import Meter
from vocsense_edge.measuring.quality import quantile
from vocsense_edge.routines.clearing import Clearing
from vocsense_edge.state import Hold, StateFile

_AMBIENT_S = 600  # of signal before a routine, which sets the level to return to
_OUT_OF_THE_FLOW = ("pressure", "wind_speed", "wind_direction")
_NOT_AIR = int(Flag.FAULT | Flag.CALIBRATING)


class GasHolds:
    def __init__(self, config: BoxConfig, meter: Meter, state: StateFile, journal: Journal) -> None:
        self._settings, self._meter, self._state, self._journal = config.routines, meter, state, journal
        self.ambient = {name: deque[float](maxlen=_AMBIENT_S // config.period_s) for name in meter.gauges}
        self.clearing: dict[str, Clearing] = {}
        if state.current.holds.keys() - meter.gauges.keys():
            state.save_or_defer(
                holds={name: hold for name, hold in state.current.holds.items() if name in meter.gauges}
            )
        for name, hold in state.current.holds.items():
            zero_mv, mv_per_ppb = meter.gauges[name].scale
            self.start_clearing(name, hold.applied_ppb, zero_mv + hold.applied_ppb * mv_per_ppb)

    def held(self) -> list[str]:
        """Every gas is flagged, because cells are cross-sensitive and a cap leaks."""
        holds = self._state.current.holds.values()
        if not holds:
            return []
        shared = any(hold.shared for hold in holds)
        units = self._meter.units
        return [name for name in units if units[name] == PPB or (shared and name not in _OUT_OF_THE_FLOW)]

    def new_hold(self, name: str, applied_ppb: float, *, shared: bool) -> Hold:
        earlier, seen = self._state.current.holds.get(name), self.ambient[name]
        ambient_mv = earlier.ambient_mv if earlier else quantile(seen, 0.5) if seen else None
        return Hold(ambient_mv=ambient_mv, applied_ppb=applied_ppb, shared=shared)

    def start_clearing(self, name: str, last_ppb: float, highest_mv: float) -> None:
        gauge, hold = self._meter.gauges[name], self._state.current.holds[name]
        zero_mv, mv_per_ppb = gauge.scale
        ambient_mv = hold.ambient_mv
        if hold.applied_ppb:  # the gas may have been let in before the routine began, and taken for the air
            ceiling_mv = zero_mv + hold.applied_ppb * mv_per_ppb / 4
            ambient_mv = ceiling_mv if ambient_mv is None else min(ambient_mv, ceiling_mv)
        margin_mv = self._meter.zero_limit_ppb(gauge) * mv_per_ppb
        zero_air_mv, clear_s = None if last_ppb else zero_mv, self._settings.clear_s
        self.clearing[name] = Clearing(
            ambient_mv, highest_mv, zero_air_mv, margin_mv, clear_s, self._journal.now()
        )

    def after_period(self, end_s: float, flags: Mapping[str, int]) -> None:
        for name, gauge in self._meter.gauges.items():
            if not (flags[name] & _NOT_AIR or math.isnan(gauge.latest_mv)):
                self.ambient[name].append(gauge.latest_mv)
        for name, clearing in list(self.clearing.items()):
            overdue = end_s - clearing.since > self._settings.longest_clearing_s
            # A fault voltage is low, and would pass for cleared gas.
            signal_mv = math.nan if flags[name] & Flag.FAULT else self._meter.gauges[name].latest_mv
            if clearing.cleared(end_s, signal_mv) or overdue:
                del self.clearing[name]
                self._state.save_or_defer(
                    holds={other: h for other, h in self._state.current.holds.items() if other != name}
                )
                if overdue:
                    text = f"{name} is not back where it was before the gas; its readings count again."
                    self._journal.event("gas did not clear", text)
