"""Running a box's devices: each line on a thread of its own, or all in turn on virtual time.

A failed driver is thrown away and its device is set up afresh, at once at first and then with back-off.
While a device is down it gives no samples: never zeros, and never its last value.
"""

import logging
import math
import threading
from collections import deque
from collections.abc import Sequence

from vocsense_hardware.buses import Buses, DeviceError, I2c, Port, RealBuses
from vocsense_hardware.clock import Clock, RealClock, VirtualClock
from vocsense_hardware.device import Context, Device, Driver
from vocsense_hardware.registry import check_devices
from vocsense_hardware.signals import Collector, Trace

log = logging.getLogger(__name__)

Change = tuple[float, str, str]  # when, the device, and what happened to it

_QUICK_TRIES = 3
_QUICK_RETRY_S = 0.05
_LONGEST_BACK_OFF_S = 30.0
_HUNG_AFTER_S = 30.0


class _DeviceState:
    """One device's driver, schedule and failures."""

    def __init__(self, device: Device, changes: deque[Change]) -> None:
        self.device = device
        self.samples = Collector(device.omit)
        self.driver: Driver | None = None
        self.due = 0.0
        self.heard = math.inf  # when it last gave a sample, or was first tried
        self.problem = ""
        self._failures = 0
        self._changes = changes

    def succeeded(self, now: float) -> None:
        if self.problem:
            self._note(now, f"is back after {now - self.heard:.0f} s")
        self.heard, self.problem, self._failures = now, "", 0

    def failed(self, now: float, why: str) -> None:
        self.driver = None
        self._failures += 1
        # A slow failure, such as a timeout, gets no quick retries.
        if self._failures < _QUICK_TRIES and now - self.heard < 5 + 2 * self.device.period_s:
            log.debug("%s: %s", self.device.label, why)
            self.due = now + _QUICK_RETRY_S
            return
        if not self.problem:
            self._note(now, f"is down: {why}")
        self.problem = why
        self.due = now + min(2.0 ** min(self._failures - _QUICK_TRIES, 10), _LONGEST_BACK_OFF_S)

    def _note(self, now: float, text: str) -> None:
        log.warning("%s %s", self.device.label, text)
        self._changes.append((now, self.device.label, text))


class _Line:
    """Devices that take turns on one open bus: nearly always a single one."""

    def __init__(self, devices: list[_DeviceState], buses: Buses, clock: Clock) -> None:
        self._devices, self._buses, self._clock = devices, buses, clock
        self._bus: I2c | Port | None = None
        for state in devices:
            state.due = state.heard = clock.now()

    def advance(self, until: float) -> None:
        while (state := self._next()).due < until:
            self._clock.sleep_until(state.due)
            self._poll(state)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait((state := self._next()).due - self._clock.now()):
            self._poll(state)
        self._close()

    def _next(self) -> _DeviceState:
        return self._devices[0] if len(self._devices) == 1 else min(self._devices, key=lambda one: one.due)

    def _poll(self, state: _DeviceState) -> None:
        device, clock = state.device, self._clock
        began = clock.now()
        try:
            if self._bus is None:
                self._bus = device.open(self._buses, clock)
            if state.driver is None:
                state.driver = device.driver(self._bus, Context(clock, state.samples))
            if state.driver.poll():
                state.succeeded(clock.now())
            # The margin keeps rounding from naming the period that has just been served.
            state.due = ((began + 1e-6) // device.period_s + 1) * device.period_s
        except Exception as error:  # a fault in one driver must not end its thread
            if not isinstance(error, DeviceError):
                log.exception("The driver of %s failed", device.label)
            state.failed(clock.now(), str(error))
            if all(one.driver is None for one in self._devices):
                self._close()  # held open, a USB adapter would come back under another name

    def _close(self) -> None:
        bus, self._bus = self._bus, None
        try:
            if bus is not None:
                bus.close()
        except OSError as error:
            log.debug("Closing a bus failed: %s", error)


class Instruments:
    """Use either `start` and `stop`, or `advance`. `buses` defaults to the machine's own."""

    def __init__(self, devices: Sequence[Device], buses: Buses | None = None) -> None:
        self.signals = check_devices(devices)
        self._buses = buses or RealBuses()
        self._changes: deque[Change] = deque(maxlen=1000)
        self._states = [_DeviceState(device, self._changes) for device in devices]
        self._virtual: list[_Line] = []
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()

    def start(self) -> None:
        """Sample on `time.monotonic()`."""
        for name, devices in self._by_line().items():
            line = _Line(devices, self._buses, RealClock())
            self._threads.append(threading.Thread(None, line.run, name, [self._stopping], daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        """A thread that is hung in the kernel is left behind."""
        self._stopping.set()
        deadline = RealClock.now() + 2
        for thread in self._threads:
            thread.join(deadline - RealClock.now())

    def advance(self, until_s: float) -> None:
        """Run every period that begins before `until_s`, on virtual time. The first call sets the start."""
        if not self._virtual:
            self._virtual = [_Line(on, self._buses, VirtualClock(until_s)) for on in self._by_line().values()]
        for line in self._virtual:
            line.advance(until_s)

    def drain(self) -> dict[str, Trace]:
        """The samples since the last drain, by signal."""
        return {name: trace for one in self._states for name, trace in one.samples.drain().items()}

    def failing(self, now: float) -> dict[str, str]:
        """What is wrong with each device that is down, or whose thread is stuck."""
        return {
            one.device.label: one.problem or f"has given nothing for {now - one.heard:.0f} s"
            for one in self._states
            if one.problem or now - one.heard > _HUNG_AFTER_S + 2 * one.device.period_s
        }

    def changes(self) -> list[Change]:
        """Devices that have gone down or come back since the last call."""
        return [self._changes.popleft() for _ in range(len(self._changes))]

    def _by_line(self) -> dict[str, list[_DeviceState]]:
        lines: dict[str, list[_DeviceState]] = {}
        for state in self._states:
            lines.setdefault(state.device.line, []).append(state)
        return lines
