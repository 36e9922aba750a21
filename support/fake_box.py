"""A clock that a test moves, and a box that sends exactly what the test tells it to."""

import itertools
import random

import numpy as np
from sqlalchemy import select

from vocsense_core import topics, wire
from vocsense_core.readings import pack
from vocsense_core.records import Layout, Quantity, Reading, Signal, layout_id
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.store.tables import open_hours

MINUTE, HOUR, DAY = MINUTE_MS, HOUR_MS, DAY_MS
T0 = 1_767_225_600_000  # 2026-01-01T00:00Z


class Clock:
    def __init__(self, now_ms=T0 + 30 * DAY):
        self.now_ms = now_ms

    def __call__(self):
        return self.now_ms / 1000


def _table(columns, names, rows, fill):
    """`columns` is a dictionary by name, a row for each reading, or one number or column for all."""
    if isinstance(columns, dict):
        columns = np.transpose([np.broadcast_to(columns.get(name, fill), rows) for name in names])
    columns = np.asarray(fill if columns is None else columns)
    return np.broadcast_to(columns[:, None] if columns.ndim == 1 and names else columns, (rows, len(names)))


class FakeBox:
    """`quantities` and `signals` map names to units. Each instance is a new stream, as a restart is."""

    _streams = itertools.count(1)

    def __init__(
        self, name, quantities=None, period_s=10, signals=None, calibration="", sensor="", gas="", **layout
    ):
        if gas:
            layout["sampling"] = {"voc_gas": gas}
        self.name = name
        self.layout = Layout(
            name,
            float(period_s),
            tuple(
                Quantity(n, unit, calibration, sensor) for n, unit in (quantities or {"voc": "ppb"}).items()
            ),
            tuple(Signal(*pair) for pair in (signals or {}).items()),
            **layout,
        )
        self.stream = self.boot = random.Random(next(self._streams)).getrandbits(63)
        self.sequence = 0
        self.introduced = False  # whether its layout has been sent

    def readings(self, start_ms, values, flags=0, signals=None, uncertainties=1.0, trusted=True, uptime_ms=0):
        """A reading for each period from `start_ms` on."""
        names = [quantity.name for quantity in self.layout.quantities]
        rows = max(map(np.size, values.values())) if isinstance(values, dict) else len(values)
        signal_names = [signal.name for signal in self.layout.signals]
        parts = zip(
            _table(values, names, rows, np.nan),
            _table(uncertainties, names, rows, np.nan),
            _table(signals, signal_names, rows, np.nan) if signal_names else [()] * rows,
            _table(flags, names, rows, 0).tolist(),
            strict=True,
        )
        layout, step = layout_id(self.layout), round(self.layout.period_s * 1000)
        return [
            Reading(layout, int(start_ms) + i * step, trusted, self.boot, uptime_ms + i * step, *pack(*part))
            for i, part in enumerate(parts)
        ]

    def messages(self, records, size=wire.MAX_RECORDS):
        """Topics and payloads, numbered on from the last call. The first call starts with the layout."""
        records = [*([] if self.introduced else [self.layout]), *records]
        self.introduced = True
        encoded = [r if isinstance(r, bytes) else wire.encode_record(r) for r in records]
        first, self.sequence = self.sequence, self.sequence + len(encoded)
        return [
            (topics.records(self.name), wire.encode_message(self.stream, first + at, encoded[at : at + size]))
            for at in range(0, len(encoded), size)
        ]


class Listener:
    """An observer of ingest that keeps what it is shown, and passes it on to another."""

    def __init__(self, other=None):
        self.fresh, self.commits, self._other = [], [], other

    def observe(self, connection, fresh):
        self.fresh += [reading for _, readings in fresh for reading in readings]
        if self._other:
            self._other.observe(connection, fresh)

    def committed(self, records):
        self.commits.append(records)


def deliver(store, box, records, observer=None):
    """Ingest the records in one commit and bring the means up to date. Returns what it added but readings."""
    listener = Listener(observer)
    Ingest(store, listener).take(box.messages(records))
    store.rollups.catch_up()
    return listener.commits[0]


def received(store, box):
    """Every reading's time and first value, in order."""
    blocks = store.readings.blocks(box, 0, 2**42, flagged=False, recalibrated=False)
    return sorted(
        pair for b in blocks for pair in zip(b.time_ms.tolist(), b.values[:, 0].tolist(), strict=True)
    )


def means_behind(store, before_ms):
    """Whether the mean of any hour that starts before this time is still to be redone."""
    query = select(open_hours.c.box).where(open_hours.c.stale, open_hours.c.hour_ms < before_ms)
    with store.read() as connection:
        return connection.execute(query.limit(1)).first() is not None
