"""A box on emulated devices and virtual time, in the caller's process and thread."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from vocsense_core.errors import VocsenseError
from vocsense_core.records import Routine
from vocsense_edge import control
from vocsense_edge.box import Box
from vocsense_edge.clock import VirtualClock
from vocsense_edge.config import BoxConfig, load_config
from vocsense_edge.folder import BoxFolder
from vocsense_hardware.instruments import Instruments
from vocsense_hardware.rig import Rig
from vocsense_hardware.surroundings import Air, default_air


class SimulatedBox(Box):
    """`config` is the folder's own unless given. Without `warm`, the sensors are switched on at `start_s`."""

    def __init__(
        self,
        folder: Path,
        config: BoxConfig | None,
        start_s: float,
        air: Air | None = None,
        *,
        seed: int = 0,
        step_s: float = 5.0,
        warm: bool = True,
        clock: VirtualClock | None = None,
        durable: bool = False,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        config = config or load_config(BoxFolder(folder))
        self.clock = clock or VirtualClock(start_s)
        self.gas: dict[str, float] = {}  # laid over the air
        self._air = air or default_air
        self.rig = Rig(config.device, config.pid, config.cells, self._surroundings, seed=seed, step_s=step_s)
        instruments = Instruments(config.device, self.rig)
        instruments.advance(self.clock.now)
        powered_s = None if warm else self.clock.now
        super().__init__(
            BoxFolder(folder), config, instruments, self.clock, powered_s=powered_s, durable=durable
        )

    def advance(self, until_s: float) -> None:
        while self.clock.now < until_s:
            next_s = self.next_period_s()
            self.clock.now = min(until_s, next_s, self.clock.now + 1 if self.routines.procedure else next_s)
            self._instruments.advance(self.clock.now)
            self.step()

    @property
    def drained(self) -> bool:
        return not self.outbox.pending()

    def drain(self, patience_s: float = 120.0) -> None:
        """Pump until the gateway has acknowledged everything, giving up when it has been silent that long."""
        self._send()
        pending, deadline = None, 0.0
        while edges := self.outbox.pending().edges:
            if edges != pending:
                pending, deadline = edges, time.monotonic() + patience_s
            elif time.monotonic() > deadline:
                raise VocsenseError(
                    f"{self.config.box} cannot deliver: {self.uplink.problem or 'no answer'}."
                )
            self.pump(0.1)

    def install(self, model: bytes, *, force: bool = False) -> None:
        self.carry_out(control.Install(model=model, name="The model", force=force))

    def follow(self, request: control.Request, *, supply: bool = True) -> Iterator[control.Update]:
        """Run a routine and yield its updates, supplying each gas unless `supply` is False."""
        procedure = self.begin(request)
        gases = dict.fromkeys(self.meter.gauges, 0.0)
        before = self.gas
        while True:
            self.advance(self.clock.now + 1)
            while procedure.updates:
                update = procedure.updates.popleft()
                if isinstance(update, control.Prompt):
                    if supply:
                        gas = {request.quantity: update.gas.ppb, "humidity": update.gas.humidity or 0.0}
                        self.gas = before | gases | gas
                    self.proceed(procedure)
                elif isinstance(update, control.Finished):
                    self.gas = before if supply else self.gas
                    yield update
                    return
                yield update

    def perform(self, request: control.Request, *, supply: bool = True) -> Routine:
        *_, last = self.follow(request, supply=supply)
        assert isinstance(last, control.Finished)
        return last.routine

    def calibrate(self, quantity: str = "voc", ppb: float = 1000.0) -> None:
        """A zero and a span, and the wait for the gas to clear."""
        labels = {"quantity": quantity, "technician": "simulated", "cylinder": "simulated"}
        for request in (
            control.Request(kind="zero", gases=(control.Gas(0.0),), **labels),
            control.Request(kind="span", gases=(control.Gas(ppb),), **labels),
        ):
            if (routine := self.perform(request)).outcome != "passed":
                raise VocsenseError(f"The {routine.kind} of {quantity} did not pass. {routine.note}")
        while self._state.current.holds:
            self.advance(self.next_period_s())
        self.advance(self.clock.now + self.config.window_s)

    def _surroundings(self, time_s: float) -> Mapping[str, float]:
        return {**self._air(time_s), **self.gas} if self.gas else self._air(time_s)
