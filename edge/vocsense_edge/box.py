"""A whole box, with no threads of its own: the daemon or a simulation calls `step` and `pump`.

`step` moves the devices' samples into a buffer. At the end of each period the meter makes a reading of them,
which goes into the outbox. `pump` sends records and takes in acknowledgements and the gateway's commands.
"""

import fcntl
import math
import os
import shutil
import threading
from contextlib import suppress

from vocsense_core import __version__
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import flag_names
from vocsense_core.readings import Block, pack
from vocsense_core.records import Event, Health, Layout, Reading, layout_id
from vocsense_core.times import HOUR_S
from vocsense_core.units import split_unit
from vocsense_core.zero import ZeroTracker
from vocsense_edge import control
from vocsense_edge.clock import Clock, Timekeeper
from vocsense_edge.config import BoxConfig
from vocsense_edge.delivery.dispatch import Dispatch
from vocsense_edge.delivery.outbox import Outbox
from vocsense_edge.delivery.pacing import Pacing
from vocsense_edge.delivery.uplink import Uplink, open_link
from vocsense_edge.folder import BoxFolder
from vocsense_edge.journal import Journal
from vocsense_edge.measuring.meter import Meter, weather_of
from vocsense_edge.measuring.sample_buffer import SampleBuffer
from vocsense_edge.memory import Memory, read_memory, write_memory
from vocsense_edge.model_store import ModelStore
from vocsense_edge.remote_commands import RemoteCommands
from vocsense_edge.routines.manager import RoutineManager
from vocsense_edge.routines.procedure import Procedure
from vocsense_edge.state import StateFile
from vocsense_hardware.instruments import Instruments

_HEALTH_EVERY_S = 300.0
_SAVE_MEMORY_EVERY_S = HOUR_S
_LONGEST_PUMP_S = 600.0  # far more than a name server and a handshake can take
_ZERO_MOVED = "it has moved implausibly far: look for a slow leak or a dirty cell, then zero the PID"


class Box:
    """`powered_s` is when the sensors were switched on, or None for ones that need no warm-up.

    A period is closed `lag_s` after its end, to give devices time to hand over its samples.
    """

    def __init__(
        self,
        folder: BoxFolder,
        config: BoxConfig,
        instruments: Instruments,
        clock: Clock,
        *,
        powered_s: float | None,
        lag_s: float = 0.0,
        durable: bool = True,
    ) -> None:
        self.folder, self.config = folder, config
        self._instruments, self._clock, self._lag_s = instruments, clock, lag_s
        self._lock = threading.RLock()
        self._folder_lock = _lock_folder(folder)
        self._state = state = StateFile(folder.state)
        self._timekeeper = timekeeper = Timekeeper(clock, state.current.anchor)
        link = open_link(folder, config, timekeeper.trusted_utc)
        room = round(config.uplink.outbox_mb * 1e6)
        self.outbox = Outbox(
            folder.outbox, room, lambda: timekeeper.time_ms(clock.monotonic()), durable=durable
        )
        self._dispatch = Dispatch(self.outbox)
        self.uplink = Uplink(link, self._dispatch, config)
        self._journal = journal = Journal(self.outbox, clock, timekeeper, self._send)

        self.meter = Meter(config, instruments.signals)
        for gauge in self.meter.gauges.values():
            if powered_s is None:
                gauge.warm_up_s = 0.0
            else:
                gauge.warm_at_s = powered_s + gauge.warm_up_s
        journal.event("start", f"vocsense {__version__} started.")
        if state.damaged:
            journal.event(
                "state damaged", f"{folder.state.name} was damaged: zero, span and install models again."
            )
        self.routines = RoutineManager(config, self.meter, state, journal)
        self._models = ModelStore(folder, self.meter, state, journal)
        memory = read_memory(folder.memory)
        if pid := self.meter.pid:
            pid.blindness.memory = memory.variability
            pid.tracker = ZeroTracker(pid.detection_ppb, memory.zeros.get(pid.tracked))
        self._models.load(memory.models)
        self._remote = RemoteCommands(folder, config, link, self._models, state, journal)

        now = clock.monotonic()
        self._buffer = SampleBuffer(instruments.signals, config.period_s)
        self._routine_buffer = SampleBuffer(instruments.signals, 1.0)  # for a routine's trace
        self._layout: Layout | None = None
        self._latest: Block | None = None
        self._failing: set[str] = set()
        self._pacing = Pacing(config.uplink, now)
        self._closed_s = self._fed_s = self._pumped_s = self._memory_saved_s = now
        self._health_s = -math.inf
        self._follow_clock()

    def next_period_s(self) -> float:
        """When the open period ends, on the monotonic clock. Periods end on round times of the day."""
        period_s, offset_s = self.config.period_s, self._timekeeper.offset_s
        return math.ceil((self._closed_s + offset_s) / period_s + 0.5 - 1e-6) * period_s - offset_s

    def step(self) -> None:
        with self._lock:
            now = self._clock.monotonic()
            self._follow_clock()
            traces = self._instruments.drain()
            self._buffer.add(traces)
            if self.routines.procedure:
                self._routine_buffer.add(traces)
                while self._fed_s + 1 <= now - self._lag_s + 1e-6:
                    self._fed_s += 1
                    self.routines.feed(self._fed_s, self._routine_buffer.cut(self._fed_s))
            due = []  # several periods, after a stall
            while (end_s := self.next_period_s()) <= now - self._lag_s + 1e-6:
                due.append(self._pacing.due(self._close_period(end_s), now))
            if due:
                self._housekeep(now)
            if any(due):
                self._send()

    def advancing(self) -> bool:
        """Whether readings are being made and `pump` is being called, connected or not."""
        now = self._clock.monotonic()
        measuring = now - self._closed_s < 3 * self.config.period_s + self._lag_s
        return measuring and now - self._pumped_s < _LONGEST_PUMP_S

    def pump(self, timeout_s: float = 0.0) -> None:
        self._pumped_s = self._clock.monotonic()
        for command in self.uplink.pump(timeout_s):
            with self._lock:
                self._remote.carry_out(command)

    def close(self, *, link_too: bool = True) -> None:
        with self._lock:
            if procedure := self.routines.procedure:
                self.abandon(procedure, "The box's daemon was stopped.")
            self._save_memory()
            self.outbox.close()
            if link_too:
                self.uplink.link.close()
            os.close(self._folder_lock)

    def begin(self, request: control.Request) -> Procedure:
        with self._lock:
            procedure = self.routines.begin(request)
            self._routine_buffer, self._fed_s = (
                SampleBuffer(self._instruments.signals, 1.0),
                self._clock.monotonic(),
            )
            return procedure

    def proceed(self, procedure: Procedure) -> None:
        with self._lock:
            procedure.proceed(self._clock.monotonic())

    def abandon(self, procedure: Procedure, reason: str) -> None:
        with self._lock:
            procedure.end("aborted", reason)
            self.routines.apply_verdict()

    def carry_out(
        self,
        command: control.Status | control.Replace | control.Maintain | control.Install | control.Rollback,
    ) -> control.Report | control.Done:
        with self._lock:
            match command:
                case control.Status():
                    if command.ready_for:
                        self.routines.ready_gauge(*command.ready_for)
                    return self._report()
                case control.Replace():
                    text = self.routines.replace_part(command)
                case control.Maintain():
                    text = self.routines.maintenance.carry_out(command)
                case control.Install():
                    text = self._models.install(command.model, command.name, force=command.force)
                case control.Rollback():
                    text = self._models.rollback(command.quantity)
            return control.Done(text=text)

    def _send(self) -> None:
        self._dispatch.release()
        self.uplink.link.wake()

    def _follow_clock(self) -> None:
        before_s = self._timekeeper.offset_s
        if anchor := self._timekeeper.update():
            self.outbox.append(anchor)
            self.routines.on_clock_sync(anchor)
            if abs(step_s := self._timekeeper.offset_s - before_s) >= 1:
                self._journal.event("clock stepped", f"The clock was set by {step_s:+.0f} s.")

    def _close_period(self, end_s: float) -> Block:
        period_s, meter = self.config.period_s, self.meter
        start_s = end_s - period_s
        time_ms = self._timekeeper.time_ms(start_s)
        raw = self._buffer.cut(end_s)
        block = self._latest = meter.measure(raw, self.routines.flags(start_s, time_ms), end_s, time_ms)
        if block.layout is not self._layout:
            if block.layout != self._layout:
                self.outbox.append(block.layout)
            self._layout, self._layout_id = block.layout, layout_id(block.layout)
        flags = block.flags[0].tolist()
        packed = pack(block.values, block.uncertainties, block.signals, flags)
        trusted, uptime_ms = self._timekeeper.trusted, round(start_s * 1000)
        self.outbox.append(
            Reading(self._layout_id, time_ms, trusted, self._clock.boot, uptime_ms, *packed), 1000 * period_s
        )
        self._closed_s = end_s
        procedure = self.routines.procedure
        if procedure and meter.pid and meter.pid.window is not None:
            facts = {"physical": float(block.evidence()["voc"][0][0]), "time_s": time_ms / 1000}
            facts |= weather_of(raw)._asdict()
            procedure.offer_window(end_s - self.config.window_s, end_s, meter.pid.window, facts)
            self.routines.apply_verdict()
        self.routines.after_period(end_s, dict(zip(meter.units, flags, strict=True)))
        return block

    def _housekeep(self, now: float) -> None:
        for time_s, device, text in self._instruments.changes():
            self.outbox.append(Event(self._timekeeper.time_ms(time_s), "device", f"{device} {text}."))
        failing = self._failures()
        changed = failing.keys() != self._failing
        if changed or now - self._health_s >= _HEALTH_EVERY_S:
            self._failing, self._health_s = set(failing), now
            self.outbox.append(self._health())
            self._state.save_or_defer()
        self.outbox.commit()
        if now - self._memory_saved_s >= _SAVE_MEMORY_EVERY_S:
            self._memory_saved_s = now
            self._save_memory()

    def _failures(self) -> dict[str, str]:
        failing = self._instruments.failing(self._clock.monotonic())
        failing |= {f"{name} sensor": gauge.fault for name, gauge in self.meter.gauges.items() if gauge.fault}
        failing |= {f"{name} model": why for name, why in self.meter.broken_models.items()}
        if (pid := self.meter.pid) and pid.zeroed and pid.tracker.implausible:
            failing["voc zero"] = _ZERO_MOVED
        return failing | ({"outbox": self.outbox.problem} if self.outbox.problem else {})

    def _health(self) -> Health:
        free = 0
        with suppress(OSError):
            free = shutil.disk_usage(self.folder.path).free
        return Health(
            self._journal.time_ms(),
            self._timekeeper.trusted,
            __version__,
            self.outbox.backlog_hours(),
            free,
            self._failures(),
            self.routines.checks_due_ms(),
            {name: model.calibrator.id for name, model in self.meter.models.items()},
            self._remote.certificate_expires_ms,
        )

    def _report(self) -> control.Report:
        block, health, pid = self._latest, self._health(), self.meter.pid
        values = []
        for column, quantity in enumerate(self.meter.layout.quantities):
            numbers = (
                [float(part[0, column]) for part in (block.values, block.uncertainties)] if block else []
            )
            value, uncertainty = numbers if numbers and all(map(math.isfinite, numbers)) else (None, None)
            flags = flag_names(int(block.flags[0, column])) if block else ()
            model = health.models.get(quantity.name, "")
            unit, gas = split_unit(self.meter.layout.unit_of(quantity))
            values.append(
                control.Value(quantity.name, value, uncertainty, unit, flags, model, quantity.sensor, gas)
            )
        return control.Report(
            box=self.config.box,
            simulated=self.config.simulated,
            health=health,
            link=self.uplink.problem,
            reading_age_s=self._clock.monotonic() - self._closed_s if block else None,
            values=tuple(values),
            activity=self.routines.activity,
            window=(pid.rate_hz, pid.size) if pid else None,
            response_factor=pid.factor if pid else 1.0,
        )

    def _save_memory(self) -> None:
        memory = Memory(models={name: model.run.snapshot() for name, model in self.meter.models.items()})
        if pid := self.meter.pid:
            memory.variability, memory.zeros = pid.blindness.memory, {pid.tracked: pid.tracker.state}
        write_memory(self.folder.memory, memory)


def _lock_folder(folder: BoxFolder) -> int:
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise VocsenseError(f"The box in {folder.path} is already running.") from None
    return descriptor
