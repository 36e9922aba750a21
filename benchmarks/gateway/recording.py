"""Readings of 12 quantities from a simulated box with real drivers, relabelled for any number of boxes."""

import json
import math
from pathlib import Path

import msgspec
import numpy as np

from vocsense_core import wire
from vocsense_core.electrochemical import TYPICAL
from vocsense_core.pid import Pid
from vocsense_core.records import Layout, Reading, layout_id
from vocsense_core.times import HOUR_S
from vocsense_edge.config import BoxConfig
from vocsense_edge.simulation import SimulatedBox
from vocsense_gateway.store.packing import block_of
from vocsense_hardware.registry import STANDARD, AnyDevice

PERIOD_MS = 10_000
HOUR = 360  # readings
_MORE = [
    {"type": "bme280", "omit": ["temperature", "humidity"]},
    {"type": "modbus_wind", "port": "/dev/ttyUSB0", "speed_scale": 0.1},
    {"type": "winsen", "model": "ze12a", "gas": "so2", "port": "/dev/ttyUSB1"},
]
replace = msgspec.structs.replace


class Recording:
    def __init__(self, folder: Path, hours: int = 2) -> None:
        devices = (*STANDARD, *msgspec.convert(_MORE, tuple[AnyDevice, ...]))
        config = BoxConfig(
            box="model",
            simulated=True,
            pid=Pid(serial="P1", zero_mv=65, mv_per_ppm=30),
            cells=TYPICAL,
            device=tuple(replace(device, period_s=10) for device in devices),
        )
        random = np.random.default_rng(0)
        usual = {"voc": 40, "no2": 20, "o3": 30, "so2": 5, "pm25": 12, "pm10": 20, "wind_speed": 3}

        def air(time_s: float) -> dict[str, float]:
            """Never still, since steady values would pack better than real ones."""
            swell = math.sin(time_s / 900)
            gusts = {
                name: level * math.exp(0.3 * swell + random.normal(0, 0.1)) for name, level in usual.items()
            }
            weather = {"temperature": 15 + 2 * swell, "humidity": 60 - 8 * swell, "pressure": 1010 + swell}
            return gusts | weather | {"wind_direction": random.normal(200, 25) % 360}

        box = SimulatedBox(folder, config, 1_800_000_000, air)
        box.advance(box.clock.now + HOUR_S * hours + 120)
        records = []
        while batch := box.outbox.batch(range(len(records), box.outbox.next_id), 500, 10**6):
            records += map(wire.decode_record, batch[3])
        box.close()
        self._layout = [record for record in records if isinstance(record, Layout)][-1]
        self._readings = [record for record in records if isinstance(record, Reading)][-hours * HOUR :]
        assert len(self._layout.quantities) == 12
        self.signals = len(self._layout.signals)

    def layout(self, box: str) -> Layout:
        return replace(self._layout, box=box)

    def readings(self, layout: Layout, start_ms: int, count: int, skip: int = 0) -> list[Reading]:
        number, model = layout_id(layout), self._readings
        return [
            replace(model[(skip + i) % len(model)], layout=number, time_ms=start_ms + i * PERIOD_MS)
            for i in range(count)
        ]

    def as_json(self, reading: Reading) -> bytes:
        """The same numbers for the peer, in the shortest JSON that still names them."""
        layout, block = self._layout, block_of(self._layout, [reading])
        values, errors, signals = (
            [float(f"{x:.7g}") for x in row[0]] for row in (block.values, block.uncertainties, block.signals)
        )
        quantities = zip(layout.quantities, values, errors, block.flags[0].tolist(), strict=True)
        content = {q.name: numbers for q, *numbers in quantities}
        content |= {signal.name: value for signal, value in zip(layout.signals, signals, strict=True)}
        return json.dumps({"time": reading.time_ms, **content}, separators=(",", ":")).encode()
