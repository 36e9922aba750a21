"""The state machine of one gas routine. It is given samples and time, and queues updates for the terminal.

Each gas goes through: waiting for the technician, settling, then either a second reading that tests the
first, or a capture's windows. Nothing is adjusted here, so aborting at any point leaves the box as it was.
"""

import math
from collections import deque
from enum import Enum

import numpy as np

from vocsense_core.flags import AT_LEAST, Flag
from vocsense_core.records import GasPoint
from vocsense_edge.control import Captured, Gas, Progress, Prompt, Request, Update
from vocsense_edge.measuring.gauges import Gauge, Weather
from vocsense_edge.routines.settling import is_stable, t90_s
from vocsense_edge.routines.verdict import Level, Outcome, Plateau, Rules, Verdict, judge
from vocsense_hardware.clock import Floats

HUMIDITY_MARGIN = 5.0  # % either side of a capture's target
_LONGEST_FAULT_S = 15.0
_WRONG_GAS = 0.5  # share by which a captured gas may differ from its label


class Phase(Enum):
    WAITING = "waiting"
    SETTLING = "settling"
    CONFIRMING = "confirming"
    RECORDING = "recording"


class Procedure:
    def __init__(self, request: Request, gauge: Gauge, rules: Rules, now: float) -> None:
        self.request, self.gauge = request, gauge
        self.updates: deque[Update] = deque()
        self.verdict: Verdict | None = None
        self._rules = rules
        self._plateaus: list[Plateau] = []
        self._step = 0
        self._heard_s = now
        self._trace: list[tuple[float, ...]] = []  # of this gas: time, ppb, mV, temperature, humidity
        self.phase = Phase.WAITING
        self.highest_mv = -math.inf  # in this gas
        self._since_s = self._flowing_s = now  # the start of the phase, and of the gas
        self._windows = 0  # taken in this gas
        self._ask(now)

    @property
    def gas(self) -> Gas:
        return self.request.gases[self._step]

    def proceed(self, now: float) -> None:
        if self.phase is Phase.WAITING:
            self._enter(Phase.SETTLING, now)
            self._flowing_s = now

    def end(self, outcome: Outcome, note: str) -> None:
        points = tuple(map(self._captured_point, self._plateaus)) if self.request.kind == "capture" else ()
        self.verdict = self.verdict or Verdict(outcome, note, points)

    def feed(self, now: float, mv: float, flags: int, weather: Weather) -> None:
        """The signal's mean over about the last second."""
        if flags & Flag.FAULT or math.isnan(mv):
            if now - self._heard_s > _LONGEST_FAULT_S:
                self.end(
                    "aborted", f"The sensor gives no signal{': ' * bool(self.gauge.fault)}{self.gauge.fault}."
                )
            return
        self._heard_s = now
        ppb = self.gauge.ppb(mv, self.gauge.scale, weather)
        self._trace.append((now, ppb, mv, *weather))
        self.highest_mv = max(self.highest_mv, mv)
        if self.phase is Phase.WAITING:
            if now - self._since_s > self._rules.patience_s:
                self.end("aborted", "Nobody answered the prompt.")
            return
        self.updates.append(
            Progress(phase=self.phase.value, elapsed_s=max(now - self._flowing_s, 0), ppb=ppb)
        )
        # The limit is longer for a slow sensor.
        if now - self._since_s > self._rules.patience_s + 3 * self._rules.stable_s:
            self.end("aborted", self._why_unsettled())
        elif self.phase is Phase.SETTLING:
            self._settle(now, bool(flags & AT_LEAST))
        elif self.phase is Phase.CONFIRMING and now - self._since_s >= self._rules.stable_s:
            self._confirm(now)

    def offer_window(self, start_s: float, end_s: float, samples: Floats, facts: dict[str, float]) -> None:
        """A capture takes whole windows of stable gas, and no two share a sample."""
        if self.phase is not Phase.RECORDING or self.verdict or start_s < self._since_s - 1e-3:
            return
        rows = self._rows_since(min(start_s, end_s - self._rules.stable_s))
        if not (self._steady(rows) and self._humid_enough(facts["humidity"])):
            return
        known = {name: value for name, value in facts.items() if not math.isnan(value)}
        known["concentration"] = self.gas.ppb * self.gauge.factor
        self.updates.append(Captured(samples=samples.astype("<f4").tobytes(), facts=known))
        self._since_s, self._windows = end_s, self._windows + 1
        if self._windows == self.gas.windows:
            self._next(end_s, self._first)

    def _ask(self, now: float) -> None:
        self._enter(Phase.WAITING, now)
        self._trace = self._trace[-1:]
        self.highest_mv, self._windows = -math.inf, 0
        self.updates.append(Prompt(gas=self.gas, step=self._step + 1, steps=len(self.request.gases)))

    def _enter(self, phase: Phase, now: float) -> None:
        self.phase, self._since_s = phase, now

    def _settle(self, now: float, off_scale: bool) -> None:
        stable_s = self._rules.stable_s
        if now - self._flowing_s < 2 * stable_s:
            return
        rows = self._rows_since(now - stable_s)
        if not self._steady(rows):
            return
        ppb, gas = float(rows[:, 1].mean()), self.gas
        if off_scale:
            self.end("refused", "The gas takes the sensor off its scale.")
        elif self._arrived(ppb) and self._humid_enough(rows[-1, 4]):
            self._first = _level(rows)
            times, trace = np.array(self._trace)[:, :2].T
            self._t90_s = t90_s(times, trace, ppb, 5 * self._rules.zero_limit_ppb)
            capture = self.request.kind == "capture"
            if capture and abs(ppb - gas.ppb) > max(5 * self._rules.zero_limit_ppb, _WRONG_GAS * gas.ppb):
                self.end(
                    "refused", f"The sensor reads {ppb:.0f} ppb, too far from {gas.ppb:g} to be that gas."
                )
            self._enter(Phase.RECORDING if capture else Phase.CONFIRMING, now)

    def _confirm(self, now: float) -> None:
        rows = self._rows_since(now - self._rules.stable_s)
        if self._steady(rows):
            self._next(now, _level(rows))
        else:  # the first reading was not of a settled signal after all
            self._enter(Phase.SETTLING, self._flowing_s)

    def _next(self, now: float, second: Level) -> None:
        self._plateaus.append(Plateau(self.gas.ppb, self._first, second, self._t90_s))
        if self._step + 1 < len(self.request.gases):
            self._step += 1
            self._ask(now)
        elif self.request.kind == "capture":
            self.end("done", "")
        else:
            self.verdict = judge(self.request.kind, self._plateaus, self.gauge, self._rules)

    def _rows_since(self, start_s: float) -> Floats:
        rows = np.array(self._trace[-int(self._trace[-1][0] - start_s) - 2 :])
        return rows[rows[:, 0] > start_s]

    def _steady(self, rows: Floats) -> bool:
        return len(rows) > 0 and is_stable(rows[:, 1], float(rows[:, 1].mean()), self._rules.zero_limit_ppb)

    def _arrived(self, ppb: float) -> bool:
        """Whether the signal has moved towards this gas, so that the previous one is not taken for it."""
        if not self._plateaus:
            return True
        last = self._plateaus[-1]
        expected = self.gas.ppb - last.applied
        moved = ppb - self.gauge.ppb(last.second.mv, self.gauge.scale, last.second.weather)
        return abs(expected) < self._rules.zero_limit_ppb or moved / expected > 0.25

    def _humid_enough(self, humidity: float) -> bool:
        return self.gas.humidity is None or abs(humidity - self.gas.humidity) <= HUMIDITY_MARGIN

    def _why_unsettled(self) -> str:
        _, ppb, _, _, humidity = self._trace[-1]
        if not self._humid_enough(humidity):
            return f"The humidity is {humidity:.0f} %, and did not reach {self.gas.humidity:g} %."
        if not self._arrived(ppb):
            return f"The signal did not move towards {self.gas.ppb:g} ppb: check the gas."
        return "The signal did not settle: check the flow, the tubing and the cap."

    def _captured_point(self, plateau: Plateau) -> GasPoint:
        ppb = self.gauge.ppb(plateau.first.mv, self.gauge.scale, plateau.first.weather)
        limit = max(5 * self._rules.zero_limit_ppb, _WRONG_GAS * plateau.applied)
        return GasPoint(plateau.applied, plateau.first.mv, ppb, ppb, limit, True, plateau.t90_s)


def _level(rows: Floats) -> Level:
    mv, temperature, humidity = rows[:, 2:].mean(axis=0).tolist()
    return Level(mv, Weather(temperature, humidity))
