"""A large simulated site: its history in a store, and its boxes publishing now."""

import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

from support.fake_box import DAY, HOUR, Clock, FakeBox
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_core.mqtt import Link
from vocsense_core.records import Health, Routine
from vocsense_gateway.forecasts import models
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site
from vocsense_training.forecast.train import train

WATCHED = "box-000"  # has days of readings, and is in the leak
ROUTINE = "span-0"
_PERIOD_MS = 10_000
_LEAKING = 5
_MASTS = 10  # one box in so many has wind sensors
_REHEARSED_HOURS = 4
_WIND = {"wind_speed": "m/s", "wind_direction": "degrees"}
_UNITS = {"voc": "ppb", "pm25": "µg/m³", "temperature": "°C", "humidity": "%"}
_SIGNALS = {"pid_mv": "mV", **{f"voc_{name}": "ppb" for name in ("physical", *(f"f_{i}" for i in range(16)))}}


class LargeSite:
    def __init__(self, boxes: int, days: int, watched_days: float = 8) -> None:
        self._watched_ms = round(watched_days * 24) * HOUR + DAY  # coverage needs a day of wind
        self._random = np.random.default_rng(8)
        self.now_ms = int(time.time() * 1000) // _PERIOD_MS * _PERIOD_MS
        self._hours_ms = self.now_ms // HOUR * HOUR - HOUR * np.arange(24 * days, -3, -1)
        self._weather = lfilter([0.15], [1, -0.95], self._random.normal(size=(2, len(self._hours_ms))))
        places = [51.9, 4.3] + self._random.random((boxes, 2)) * [0.045, 0.073]  # 5 km square
        self._places = pd.DataFrame(places, [f"box-{i:03}" for i in range(boxes)], ["latitude", "longitude"])
        self._boxes = [
            FakeBox(name, _UNITS | ({} if i % _MASTS else _WIND), signals=_SIGNALS, simulated=True)
            for i, name in enumerate(self._places.index)
        ]

    def _air(self, index: int, time_ms: NDArray[np.int64]) -> dict[str, NDArray[np.float64]]:
        level, turn = (np.interp(time_ms, self._hours_ms, series) for series in self._weather)
        daily, noise = np.sin(2 * np.pi * time_ms / DAY), self._random.normal(0, 0.1, len(time_ms))
        local = 0.5 * np.sin(40 * self._places.to_numpy()[index].sum() + turn)
        leak = 900 * (index < _LEAKING) * (time_ms > self.now_ms - HOUR // 3)
        air = {
            "voc": 20 * np.exp(level + 0.3 * daily + local + noise) + leak,
            "pm25": 12 * np.exp(level + noise),
        }
        air |= {"temperature": 12 + 5 * daily, "humidity": 65 - 15 * daily}
        return (
            air
            if index % _MASTS
            else air | {"wind_speed": 3 * np.exp(-level), "wind_direction": 200 * turn % 360}
        )

    def _table(self, time_ms: NDArray[np.int64], boxes: int | None = None) -> pd.DataFrame:
        times = pd.to_datetime(time_ms, unit="ms", utc=True)
        return pd.concat(
            pd.DataFrame({"time": times, "station": box.name, **self._air(i, time_ms)})
            for i, box in enumerate(self._boxes[:boxes])
        )

    def _messages(self, index: int, start_ms: int, end_ms: int) -> list[tuple[str, bytes]]:
        box, air = self._boxes[index], self._air(index, np.arange(start_ms, end_ms, _PERIOD_MS))
        signals = {name: 50 + air["voc"] / (i + 25) for i, name in enumerate(_SIGNALS)}
        health = Health(end_ms, True, "0.1.0", 0.0, 10**10, checks_due_ms={"voc": end_ms + 20 * DAY})
        return box.messages([*box.readings(start_ms, air, signals=signals), health])

    def build(self, folder: Path) -> None:
        """Imported hours, a forecaster with a few scored hours, and the readings of the last hour or two."""
        site = Site.create(folder, alarms={"levels": [{"quantity": "voc", "level": 500, "unit": "ppb"}]})
        live_ms = self.now_ms // HOUR * HOUR - HOUR
        clock = Clock(live_ms - _REHEARSED_HOURS * HOUR)
        with Gateway(site, clock, mqtt_port=0, ticking=False) as gateway:
            store, earlier = gateway.store, self._hours_ms[self._hours_ms < clock.now_ms]
            for name, latitude, longitude in self._places.itertuples():
                store.places.add(name, latitude, longitude)
            import_series(store, self._table(earlier), _UNITS | _WIND)
            history = NetworkHistory.from_table(
                self._table(earlier[-30 * 24 :], 12), self._places, _UNITS | _WIND
            )
            # Its skill is not what is measured, so it need not pass the gate.
            model = train(history, "voc", quick=True, simulated=True).data
            models.deploy(site, store, Forecaster(model, "voc.onnx"), model, "benchmark")
            for hour_ms in range(clock.now_ms, live_ms, HOUR):
                clock.now_ms = hour_ms + HOUR + HOUR // 6
                import_series(store, self._table(np.array([hour_ms])), _UNITS | _WIND)
                gateway.settle()
            clock.now_ms = self.now_ms
            for index in range(len(self._boxes)):
                gateway.deliver(
                    self._messages(index, live_ms - (0 if index else self._watched_ms), self.now_ms)
                )
            gateway.deliver(self._boxes[0].messages([self._span(month) for month in range(12)]))
            gateway.settle()
            # A running gateway maps old days in a fifth of its time, so waiting for it would take minutes.
            gateway.leader.jobs.cycle.catch_up(clock.now_ms)

    def _span(self, months_ago: int) -> Routine:
        end_ms = self.now_ms - (1 + 30 * months_ago) * DAY
        facts = f"span-{months_ago}", "span", "voc", "passed", end_ms - HOUR, end_ms, True, 1, 0
        return Routine(*facts, sensitivity_mv_per_ppb=0.03 + months_ago / 1000)  # type: ignore[arg-type]

    def publish(self, port: int, stopping: threading.Event) -> None:
        """Each box in turn sends what it has measured since its last turn, once a period."""
        link = Link("127.0.0.1", port, "large-site")
        sent_ms = [self.now_ms] * len(self._boxes)
        turn = 0
        while not stopping.wait(_PERIOD_MS / 1000 / len(self._boxes)):
            link.pump(0)
            due_ms = int(time.time() * 1000) // _PERIOD_MS * _PERIOD_MS
            if link.connected and due_ms > sent_ms[turn]:
                for topic, payload in self._messages(turn, sent_ms[turn], due_ms):
                    link.publish(topic, payload)
                sent_ms[turn] = due_ms
            turn = (turn + 1) % len(self._boxes)
        link.close()
