"""What the store should hold, worked out from the boxes' cards with none of the gateway's code."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vocsense_core import wire
from vocsense_core.flags import Use, barred_from
from vocsense_core.readings import unpack
from vocsense_core.records import Anchor, Layout, Reading, Record, layout_id
from vocsense_core.times import HOUR_MS
from vocsense_edge.delivery.outbox_file import OutboxFile
from vocsense_edge.folder import BoxFolder
from vocsense_gateway.store.store import Store

_EVER = (0, 2**42)


@dataclass
class Verdict:
    readings: int = 0
    dated_late: int = 0
    lost: int = 0
    doubled: int = 0  # or stored without ever having been in an outbox
    means: int = 0  # that stand, of any box and quantity
    wrong_means: list[str] = field(default_factory=list)

    @property
    def sound(self) -> bool:
        return not (self.lost or self.doubled or self.wrong_means)


def _records(cards: Iterable[Path]) -> list[Record]:
    """Each once, though two copies of a card both hold it."""
    found = {}
    for card in cards:
        with closing(OutboxFile(BoxFolder(card).outbox)) as outbox:
            firsts, streams = zip(*sorted(outbox.streams().items()), strict=True)
            for row in outbox.rows(range(2**62), 2**31):
                found[streams[bisect_right(firsts, row.id) - 1], row.id] = wire.decode_record(row.data)
    return list(found.values())


def _hourly_mean(spans: list[tuple[int, int, float]]) -> float:
    """By brute force: each tick has the average of the readings that cover it."""
    if not spans:
        return np.nan
    starts, lengths, _ = np.transpose(spans).astype(np.int64)
    tick = np.gcd.reduce([*(starts - starts.min()), *lengths])
    total, count = np.zeros((2, 2 * HOUR_MS // tick + 1))
    for start, length, (_, _, value) in zip(
        (starts - starts.min()) // tick, lengths // tick, spans, strict=True
    ):
        total[start : start + length] += value
        count[start : start + length] += 1
    covered = count > 0
    return (total[covered] / count[covered]).mean() if covered.sum() * tick >= 0.75 * HOUR_MS else np.nan


def check(store: Store, box: str, cards: Iterable[Path], verdict: Verdict) -> None:
    records = _records(cards)
    layouts = {layout_id(record): record for record in records if isinstance(record, Layout)}
    offsets = {r.boot: r.time_ms - r.uptime_ms for r in reversed(records) if isinstance(r, Anchor)}
    expected, hours = Counter(), defaultdict(list)
    for reading in (record for record in records if isinstance(record, Reading)):
        late = not reading.clock_trusted and reading.boot in offsets
        time_ms = reading.uptime_ms + offsets[reading.boot] if late else reading.time_ms
        verdict.dated_late += late
        expected[time_ms, reading.numbers] += 1
        layout = layouts[reading.layout]
        block = unpack(layout, [time_ms], [reading.numbers], [reading.flags])
        for quantity, value, flags in zip(layout.quantities, block.values[0], block.flags[0], strict=True):
            if (late or reading.clock_trusted) and np.isfinite(value) and not flags & barred_from(Use.MEANS):
                span = (time_ms, round(layout.period_s * 1000), float(value))
                hours[quantity.name, time_ms - time_ms % HOUR_MS].append(span)

    stored = Counter()
    for block in store.readings.blocks(box, *_EVER, flagged=False, recalibrated=False):
        rows = np.hstack([block.values, block.uncertainties, block.signals])
        stored.update(zip(block.time_ms.tolist(), (row.tobytes() for row in rows), strict=True))
    verdict.readings += expected.total()
    verdict.lost += (expected - stored).total()
    verdict.doubled += (stored - expected).total()

    found = {
        (row.quantity, row.time_ms): row.mean for row in store.means.hours(*_EVER, boxes=[box]).itertuples()
    }
    for key in sorted(found.keys() | hours.keys()):
        right, mean = _hourly_mean(hours[key]), found.get(key, np.nan)
        verdict.means += not np.isnan(right)
        if not np.isclose(mean, right, rtol=1e-9, equal_nan=True):
            verdict.wrong_means.append(f"{box} {key}: {mean}, not {right}")
