"""Runs a technician's routines on a box, and applies their results.

`begin` saves a gas hold and an "aborted" record before any gas flows, so that a power cut leaves both. The
`Procedure` is then fed the signal each second. `apply_verdict` saves the new calibration with the real
record, and readings stay flagged until the gas has cleared.
"""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from vocsense_core.calibrator import CalibratorCard
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.records import Anchor, Routine
from vocsense_core.times import DAY_MS
from vocsense_edge.config import BoxConfig
from vocsense_edge.control import Finished, Replace, Request
from vocsense_edge.journal import Journal
from vocsense_edge.measuring.gauges import Gauge, PidGauge
from vocsense_edge.measuring.meter import Meter
from vocsense_edge.measuring.sample_buffer import Segment
from vocsense_edge.routines.gas_holds import GasHolds
from vocsense_edge.routines.maintenance import Maintenance
from vocsense_edge.routines.procedure import Procedure
from vocsense_edge.routines.readiness import check_gases, check_sensor
from vocsense_edge.routines.routine_log import RoutineLog
from vocsense_edge.routines.verdict import Rules, Verdict
from vocsense_edge.state import Sensor, StateFile

_NO_RESPONSE = 0.1  # of the sensitivity in force
_CUT_SHORT = "The box lost power, or its daemon was stopped."


class RoutineManager:
    def __init__(self, config: BoxConfig, meter: Meter, state: StateFile, journal: Journal) -> None:
        self.procedure: Procedure | None = None
        self._settings, self._meter, self._state, self._journal = config.routines, meter, state, journal
        self._shared = config.routines.shared_manifold or config.simulated  # simulated gas is the whole air
        for name, gauge in meter.gauges.items():
            self._reset_if_config_changed(gauge)
            if warming := state.sensor(name).warming:
                gauge.warm_at_s = max(gauge.warm_at_s, journal.monotonic_of(warming))
        meter.configure(state.current.sensors)
        self._routine_log = RoutineLog(state, journal)
        self._holds = GasHolds(config, meter, state, journal)
        self.maintenance = Maintenance(state, journal, self._routine_log)
        for record in state.current.unfiled:
            if not (record.kind == "maintenance" and self.maintenance.under_way):
                self._routine_log.submit(record)

    @property
    def activity(self) -> str:
        now, doing = self._journal.now(), []
        if self.procedure:
            doing.append(f"{self.procedure.request.kind} of {self.procedure.gauge.quantity}")
        doing += [f"waiting for gas to clear from {name}" for name in self._holds.clearing]
        if self.maintenance.under_way:
            doing.append(f"maintenance for {math.ceil((self.maintenance.until_s - now) / 60)} min more")
        for name, gauge in self._meter.gauges.items():
            steps = [f"a {need}" for need in self._state.sensor(name).needs]
            if gauge.warm_at_s > now:
                steps.insert(0, f"{math.ceil((gauge.warm_at_s - now) / 60)} min of warm-up")
            if steps:
                doing.append(f"{name} needs {', then '.join(steps)}")
        return "; ".join(doing)

    def flags(self, start_s: float, time_ms: int) -> dict[str, int]:
        """Each quantity's flags for the period that starts at `start_s`."""
        common = Flag.MAINTENANCE.value if start_s < self.maintenance.until_s else 0
        flags = dict.fromkeys(self._meter.units, common)
        for name in self._holds.held():
            flags[name] |= Flag.CALIBRATING.value
        for name, due_ms in self.checks_due_ms().items():
            flags[name] |= Flag.CALIBRATION_OVERDUE.value if time_ms >= due_ms else 0
        return flags

    def checks_due_ms(self) -> dict[str, int]:
        sensors = self._state.current.sensors
        due = {name: self._due_ms(name, sensors[name]) for name in self._meter.gauges if name in sensors}
        return {name: due_ms for name, due_ms in due.items() if due_ms is not None}

    def after_period(self, end_s: float, flags: Mapping[str, int]) -> None:
        self._holds.after_period(end_s, flags)
        self.maintenance.expire(end_s)

    def on_clock_sync(self, anchor: Anchor) -> None:
        """Date the checks that were made in this boot before its clock was right."""
        sensors = dict(self._state.current.sensors)
        for name, sensor in sensors.items():
            if (last := sensor.checked) and last.boot == anchor.boot:
                time_ms = anchor.time_ms - (anchor.uptime_ms - last.uptime_ms)
                sensors[name] = replace(sensor, checked=replace(last, time_ms=time_ms))
        self._state.save_or_defer(anchor=anchor, sensors=sensors)
        self.maintenance.on_clock_sync()

    def ready_gauge(self, kind: str, quantity: str) -> Gauge:
        gauge = self._idle_gauge(quantity)
        check_sensor(kind, gauge, self._journal.now())
        no2 = self._meter.gauges.get("no2")
        if quantity == "o3" and self._shared and no2 and not no2.zeroed:
            raise VocsenseError("NO2 is taken from O3, and has no zero yet: run `vocsense edge zero no2`.")
        return gauge

    def begin(self, request: Request) -> Procedure:
        gauge, settings = self.ready_gauge(request.kind, request.quantity), self._settings
        name, zero_limit_ppb = gauge.quantity, self._meter.zero_limit_ppb(gauge)
        check_gases(request, zero_limit_ppb, self._journal.time_ms())
        # A capture is of humid air, which the humidity sensor has to share for a model to learn from it.
        shared = self._shared or request.kind == "capture"
        hold = self._holds.new_hold(name, max(gas.ppb for gas in request.gases), shared=shared)
        record = self._routine_log.opened(
            request.kind, self._meter.quantity_of(name), request.technician, request.note
        )
        self._record = replace(record, cylinder=request.cylinder, cylinder_expiry=request.expiry)
        unfiled = self._routine_log.unfiled_with(replace(self._record, outcome="aborted", note=_CUT_SHORT))
        self._state.save(holds=self._state.current.holds | {name: hold}, unfiled=unfiled)
        self._holds.clearing.pop(name, None)
        percent = settings.check_limit_percent if request.kind == "check" else settings.span_limit_percent
        stable_s = settings.stable_s or max(60.0, 1.5 * gauge.t90_s)
        rules = Rules(zero_limit_ppb, percent / 100, stable_s, settings.patience_s, hold.ambient_mv)
        if request.kind == "check" and isinstance(gauge, PidGauge) and gauge.subtracts_zero:
            learnt = gauge.tracker.in_dry_gas()  # a check tests what the box reports
            limit_ppb = math.hypot(zero_limit_ppb, learnt.uncertainty)
            rules = rules._replace(learnt_zero_ppb=learnt.ppb, zero_limit_ppb=limit_ppb)
        self.procedure = Procedure(request, gauge, rules, self._journal.now())
        return self.procedure

    def feed(self, now: float, raw: Mapping[str, Segment]) -> None:
        if procedure := self.procedure:
            shared = self._state.current.holds[procedure.gauge.quantity].shared
            procedure.feed(now, *self._meter.signal_under_gas(procedure.gauge, raw, shared=shared))
            self.apply_verdict()

    def apply_verdict(self) -> None:
        """Finish the procedure, if it has a verdict."""
        procedure, state = self.procedure, self._state
        if procedure is None or procedure.verdict is None:
            return
        self.procedure, name = None, procedure.gauge.quantity
        record, sensor = self._concluded(procedure, procedure.verdict)
        try:
            state.save(
                sensors=state.current.sensors | {name: sensor}, unfiled=self._routine_log.unfiled_with(record)
            )
        except VocsenseError as error:
            if procedure.verdict.scale is not None:  # it would be gone at the next restart
                record, sensor = self._concluded(procedure, Verdict("aborted", str(error)))
            state.save_or_defer(
                sensors=state.current.sensors | {name: sensor}, unfiled=self._routine_log.unfiled_with(record)
            )
        pid, measured = self._meter.pid, record.sensitivity_mv_per_ppb
        if pid is procedure.gauge and measured is not None:
            if record.outcome == "passed":
                pid.blindness.mark_alive()
            elif measured < _NO_RESPONSE * pid.scale.mv_per_ppb:
                pid.blindness.missed_gas()
        self._meter.configure(state.current.sensors)
        self._holds.start_clearing(name, procedure.gas.ppb, procedure.highest_mv)
        self._routine_log.submit(record)
        procedure.updates.append(Finished(routine=record))

    def replace_part(self, command: Replace) -> str:
        gauge, meter = self._idle_gauge(command.quantity), self._meter
        name, old = gauge.quantity, self._state.sensor(gauge.quantity)
        if command.part == "lamp" and gauge is not meter.pid:
            raise VocsenseError(f"The {name} cell has no lamp.")
        if (command.part == "sensor") != bool(command.serial):
            raise VocsenseError("Give --serial for a new sensor, and only then: a lamp does not change it.")
        sensor = Sensor(serial=command.serial, basis=old.basis, listed=old.listed) if command.serial else old
        sensor = replace(sensor, needs=("zero", "span"), warming=self._journal.deadline(gauge.warm_up_s))
        note = f"New {command.part}. {command.note}".strip()
        record = self._routine_log.opened("replace", meter.quantity_of(name), command.technician, note)
        record = replace(record, sensor=command.serial or record.sensor)
        sensors = self._state.current.sensors | {name: replace(sensor, zeroed_by=record.id)}
        retired = {
            target: model.calibrator.id
            for target, model in meter.models.items()
            if _depends_on_part(model.calibrator.card, gauge, command)
        }
        if old.model and not sensor.model:  # though it may not have loaded
            retired[name] = old.model
        sensors |= {target: replace(sensors[target], model="", earlier_models=()) for target in retired}
        self._state.save(sensors=sensors, unfiled=self._routine_log.unfiled_with(record))
        gauge.warm_at_s = self._journal.now() + gauge.warm_up_s
        self._holds.ambient[name].clear()
        if meter.pid is gauge:
            meter.pid.blindness.forget()
        words = [f"The new {command.part} is recorded."]
        for target, model_id in retired.items():
            meter.drop_model(target)
            words.append(f"Model {model_id} of {target} is retired.")
        meter.configure(sensors)
        self._routine_log.submit(record)
        if gauge.warm_up_s:
            words.append(f"Let it warm up for {math.ceil(gauge.warm_up_s / 60)} min.")
        return " ".join([*words, f"Next run `vocsense edge zero {name}`, then `vocsense edge span {name}`."])

    def _reset_if_config_changed(self, gauge: Gauge) -> None:
        """Another sensor or other constants in the config make the zero, span and model stale."""
        name, listed = gauge.quantity, gauge.listed_serial
        sensor = self._state.sensor(name)
        if (sensor.basis, sensor.listed) == (gauge.basis, listed):
            return
        swapped = listed not in ("", sensor.listed) and (sensor.serial or sensor.listed) not in ("", listed)
        if swapped or sensor.basis not in ("", gauge.basis):
            needs = sensor.needs
            if sensor.zero_mv is not None or sensor.mv_per_ppb is not None or sensor.model:
                needs = ("zero", "span")
                text = f"The config describes another {name} sensor: its zero, span and model are set aside."
                self._journal.event("sensor changed", text)
            sensor = Sensor(serial="" if swapped else sensor.serial, needs=needs)
        sensor = replace(sensor, basis=gauge.basis, listed=listed)
        self._state.save_or_defer(sensors=self._state.current.sensors | {name: sensor})

    def _idle_gauge(self, quantity: str) -> Gauge:
        if self.procedure:
            raise VocsenseError(f"A {self.procedure.request.kind} is under way at another terminal.")
        if quantity not in self._meter.gauges:
            names = ", ".join(self._meter.gauges) or "none"
            raise VocsenseError(f"{quantity} is not a PID or cell of this box, which has {names}.")
        return self._meter.gauges[quantity]

    def _concluded(self, procedure: Procedure, verdict: Verdict) -> tuple[Routine, Sensor]:
        gauge, kind = procedure.gauge, procedure.request.kind
        sensor = self._state.sensor(gauge.quantity)
        if verdict.scale is not None:
            done = ("zero", "span") if kind == "multipoint" else (kind,)
            sensor = replace(
                sensor,
                zero_mv=verdict.scale.zero_mv if "zero" in done else sensor.zero_mv,
                mv_per_ppb=verdict.scale.mv_per_ppb if "span" in done else sensor.mv_per_ppb,
                zeroed_by=self._record.id if "zero" in done else sensor.zeroed_by,
                needs=tuple(need for need in sensor.needs if need not in done),
            )
        if verdict.outcome == "passed" and verdict.mv_per_ppb is not None:
            sensor = replace(sensor, checked=self._journal.timekeeper.instant(), check_failed=False)
        elif verdict.outcome == "failed" and kind == "check":
            sensor = replace(sensor, checked=self._journal.timekeeper.instant(), check_failed=True)
        scale = verdict.scale or gauge.scale
        record = replace(
            self._routine_log.ended(self._record),
            outcome=verdict.outcome,
            points=verdict.points,
            zero_mv=scale.zero_mv,
            sensitivity_mv_per_ppb=verdict.mv_per_ppb,
            calibration=self._meter.calibration_id(gauge.quantity, scale),
            next_due_ms=self._due_ms(gauge.quantity, sensor),
            note=f"{verdict.note} {self._record.note}".strip(),
        )
        return record, sensor

    def _due_ms(self, quantity: str, sensor: Sensor) -> int | None:
        days = self._settings.check_days or self._meter.gauges[quantity].check_days
        interval_ms = 0 if sensor.check_failed else round(days * DAY_MS)
        return sensor.checked.time_ms + interval_ms if sensor.checked else None


def _depends_on_part(card: CalibratorCard, gauge: Gauge, command: Replace) -> bool:
    """A model of millivolts is void after any new part; one of ppb only after a new sensor."""
    takes_millivolts = any(one.name in gauge.inputs for one in card.inputs)
    return takes_millivolts or (command.part == "sensor" and gauge.quantity in card.serials)
