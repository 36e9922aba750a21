"""A real PID's month (VOCSENSE_DATA/pid/ivey), as a table and played through the drivers into a box."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from support.receiver import Receiver
from vocsense_core import topics, wire
from vocsense_core.pid import Pid
from vocsense_core.times import HOUR_S
from vocsense_edge.config import BoxConfig
from vocsense_edge.delivery.dispatch import Dispatch
from vocsense_edge.simulation import SimulatedBox
from vocsense_hardware.registry import STANDARD

VOC, TEMPERATURE, HUMIDITY = "voc (ppb)", "temperature (°C)", "humidity (%)"
PID = Pid(serial="ivey", zero_mv=65, mv_per_ppm=30)
_GAP_S = HOUR_S  # the logger often paused for ten minutes: a straight line bridges such a gap


def read(data: Path, name: str, *times: str) -> pd.DataFrame:
    table = pd.read_csv(data / "pid/ivey" / name)
    return table.assign(**{column: pd.to_datetime(table[column], utc=True) for column in times})


def minutes(data: Path) -> pd.DataFrame:
    """Minute means by time, zeroed in the first hour, with the weather where there is any."""
    table = read(data, "pid.csv.gz", "time").set_index("time").resample("min").mean().dropna()
    table[VOC] -= table[VOC].iloc[:60].mean()
    return table.join(read(data, "weather.csv.gz", "time").set_index("time")[[TEMPERATURE, HUMIDITY]])


def seconds(times) -> np.ndarray:
    return pd.DatetimeIndex(times).as_unit("s").astype("int64").to_numpy()


def _spans(times_s: np.ndarray) -> list[tuple[int, int]]:
    parts = np.split(times_s, np.flatnonzero(np.diff(times_s) > _GAP_S) + 1)
    return [(int(part[0]), int(part[-1])) for part in parts]


class Month:
    """The PID's logged ppb as the millivolts of a ppb-range PID that was zeroed in the first hour.

    `spans` are when the PID was logged, and `weather_spans` when the mast was, in seconds since 1970.
    """

    def __init__(self, data: Path, noise_mv: float = 0.08) -> None:
        pid, weather = read(data, "pid.csv.gz", "time"), read(data, "weather.csv.gz", "time")
        weather = weather.dropna(subset=[TEMPERATURE, HUMIDITY])
        times, ppb = seconds(pid["time"]), pid[VOC].to_numpy()
        mv = PID.zero + PID.sensitivity * (ppb - ppb[times < times[0] + HOUR_S].mean())
        mast = seconds(weather["time"])
        self.spans, self.weather_spans = _spans(times), _spans(mast)
        self._series = {
            "pid_mv": (times.astype(float), mv),
            "temperature": (mast.astype(float), weather[TEMPERATURE].to_numpy().copy()),
            "humidity": (mast.astype(float), weather[HUMIDITY].to_numpy().copy()),
        }
        self._noise_mv = noise_mv  # the record is of 30-second means, so a sample's noise is not known

    def air(self, time_s: float) -> dict[str, float]:
        found = {"noise_mv": self._noise_mv}
        for name, (times, values) in self._series.items():
            at = max(int(times.searchsorted(time_s)) - 1, 0)
            found[name] = float(np.interp(time_s, times[at : at + 2], values[at : at + 2]))
        return found

    def messages(
        self, box: str = "ivey", *, period_s: int = 10, first_day: float = 0, days: float = 40
    ) -> Iterator[tuple[float, list[tuple[str, bytes]]]]:
        """Every five minutes, the time and the topics and payloads that the box sends.

        The box has the default settings, but its PID is sampled at 10 Hz. It is switched off in the PID's
        gaps. Its weather sensor is unplugged in the mast's gaps, and is not fitted once the mast has left.
        """
        first_s = self.spans[0][0] + 24 * HOUR_S * first_day
        last_s, mast_left_s = first_s + 24 * HOUR_S * days, self.weather_spans[-1][1]
        adc, _, sht, _ = (replace(device, period_s=period_s) for device in STANDARD)
        logging.getLogger("vocsense_hardware.instruments").setLevel(logging.ERROR)
        with tempfile.TemporaryDirectory() as folder:
            for start_s, end_s in self.spans:
                start_s, end_s = max(start_s, first_s) // period_s * period_s, min(end_s, last_s)
                if start_s >= end_s:
                    continue
                devices = (replace(adc, rate_hz=10), *([sht] if start_s < mast_left_s else []))
                config = BoxConfig(box=box, pid=PID, device=devices, period_s=period_s)
                running = SimulatedBox(Path(folder), config, start_s, self.air, step_s=period_s)
                try:
                    yield from self._sent(running, sht.label, end_s)
                finally:
                    running.close()

    def play(self, **options) -> Receiver:
        """All the records of `messages`."""
        receiver = Receiver()
        for _, sent in self.messages(**options):
            for _, payload in sent:
                receiver.take(payload)
        return receiver

    def _sent(self, box: SimulatedBox, sht: str, end_s: float):
        dispatch, topic = Dispatch(box.outbox), topics.records(box.config.box)
        while (now_s := box.clock.now) < end_s:
            if emulator := box.rig.emulators.get(sht):
                emulator.unplugged = not any(a - 300 <= now_s <= b for a, b in self.weather_spans)
            box.advance(min(now_s + 300, end_s))
            dispatch.release()
            sent = []
            while due := dispatch.due(0.0):
                for payload in due:
                    header = wire.decode_header(payload)
                    ack = wire.Ack(wire.VERSION, 1, [(header.stream, header.first, header.length)], [])
                    dispatch.acknowledged(ack, 0.0)
                    sent.append((topic, payload))
            yield box.clock.now, sent
