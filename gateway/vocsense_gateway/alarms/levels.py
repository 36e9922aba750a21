"""Level alarms against the store: judging the queue of readings near a level, and ending alarms."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from sqlalchemy import Connection, func, select

from vocsense_core.flags import AT_LEAST, Use, barred_from, may_alarm
from vocsense_core.times import DAY_MS, HOUR_MS
from vocsense_gateway.alarms.level_filter import NearLevel
from vocsense_gateway.alarms.rules.episodes import DOSE_MS, Alarm, Sample, ending
from vocsense_gateway.alarms.rules.incidents import LINGER_MS
from vocsense_gateway.alarms.storage import OPEN, find_alarms, registering
from vocsense_gateway.config.alarms import AlarmSettings, Level
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.database import insert_rows
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.overlays import Overlay
from vocsense_gateway.store.store import Store

_BARRED, _AT_LEAST = barred_from(Use.ALARMS), int(AT_LEAST)
# A turn takes only so much from each box, so that one's backlog does not hold up another's leak.
_TURN_BYTES, _TURN_ROWS = 50_000, 2000
_MOST_CHECKED = 40  # alarms in one look for their ends
_LOST_MS = 12 * HOUR_MS  # with no news of a plume for this long, its end is given up as unknown
_BACKLOG_MS = 30 * DAY_MS  # for this long, backlog may still show an end that was not known

_SAMPLES = list[tuple[int, int, float, bool, bool]]
_queued = Codec[list[NearLevel]](
    list[tuple[str, formats.Level, _SAMPLES]], {Level: formats.Level}, compressed=False
)
_found, _known, _queue = tables.alarms.c, tables.incidents.c, tables.alarm_queue.c


def queue(connection: Connection, near_level: Iterable[NearLevel]) -> None:
    by_box = defaultdict(list)
    for one in near_level:
        by_box[one[0]].append(one)
    insert_rows(connection, tables.alarm_queue, [(_queued.encode(own), box) for box, own in by_box.items()])


class Levels:
    def __init__(self, store: Store, settings: AlarmSettings) -> None:
        self._store, self._settings = store, settings
        self._looked_ms: dict[int, int] = {}  # when each alarm's end was last looked for

    def judge_queue(self, now_ms: int) -> bool:
        """Returns whether more of it waits."""
        size = func.length(_queue.samples)
        before = func.sum(size).over(partition_by=_queue.box, order_by=_queue.id) - size
        with self._store.read() as connection:
            waiting = connection.execute(
                select(_queue.id, _queue.box, before).order_by(before, _queue.id)
            ).all()
            turn = {number for number, _, earlier in waiting[:_TURN_ROWS] if earlier < _TURN_BYTES}
            if not turn:
                return False
            near_level: dict[tuple[str, Level], list[Sample]] = defaultdict(list)
            for data in connection.scalars(select(_queue.samples).where(_queue.id.in_(turn))):
                for box, level, samples in _queued.decode(data):
                    near_level[box, level] += map(Sample._make, samples)
        self._absorb(near_level, turn, now_ms)
        return len(waiting) > len(turn)

    def _absorb(self, near_level: dict[tuple[str, Level], list[Sample]], turn: set[int], now_ms: int) -> None:
        times = [sample.time_ms for samples in near_level.values() for sample in samples]
        margin_ms = max(LINGER_MS, self._settings.hold_ms) + HOUR_MS
        start_ms, end_ms = min(times) - margin_ms, max(times) + margin_ms
        overlay = self._store.overlays.marks(None, start_ms, end_ms)
        during = (_known.start_ms < end_ms) & (func.coalesce(_known.end_ms, end_ms) > start_ms)
        which = _known.quantity.in_({level.quantity for _, level in near_level}) & (OPEN | during)
        unraised = _found.subject.in_({box for box, _ in near_level}) & (_found.last_ms > start_ms - DOSE_MS)
        with registering(self._store, self._settings, now_ms, which, [unraised]) as register:
            for (box, level), samples in near_level.items():
                register.absorb(box, level, _unexcused(overlay, box, level, samples))
            boxes = {box for box, _ in near_level}
            own = [
                alarm for alarm in register.alarms if alarm.text and alarm.active and alarm.subject in boxes
            ]
            with self._store.write() as connection:
                connection.execute(tables.alarm_queue.delete().where(_queue.id.in_(turn)))
                # Readings that come late may also show that gas has passed, which bears on the page.
                for alarm, measured in self._ended(connection, own, now_ms).items():
                    register.end(alarm, measured=measured)

    def end_passed(self, now_ms: int) -> None:
        """End the alarms whose gas has passed, and look again for ends that were not measured."""
        unknown = (
            ~_found.active & _found.end_measured.is_not(True) & (_found.touched_ms > now_ms - _BACKLOG_MS)
        )
        spent = _found.incident.is_(None), _found.touched_ms < now_ms - _LOST_MS
        with self._store.read() as connection:  # one view, so that no reading is seen before it is judged
            raised = _found.kind == "level", _found.incident.is_not(None)
            alarms = find_alarms(connection, *raised, _found.active | unknown)
            self._looked_ms = {alarm.id: self._looked_ms.get(alarm.id, 0) for alarm in alarms}
            ended = self._ended(connection, alarms, now_ms)
            any_spent = connection.scalar(select(_found.id).where(*spent).limit(1)) is not None
        news = {a.id: measured for a, measured in ended.items() if a.active or measured != a.end_measured}
        if news:
            which = _known.id.in_(select(_found.incident).where(_found.id.in_(news)))
            with registering(self._store, self._settings, now_ms, which) as register:
                for alarm in register.alarms:
                    if alarm.id in news:
                        register.end(alarm, measured=news[alarm.id])
        if any_spent:
            with self._store.write() as connection:
                connection.execute(tables.alarms.delete().where(*spent))

    def _ended(self, connection: Connection, alarms: list[Alarm], now_ms: int) -> dict[Alarm, bool]:
        """Those that are over, each with whether its end was measured."""
        quiet = [alarm for alarm in alarms if alarm.last_ms + self._settings.hold_ms <= now_ms]
        waiting = set(connection.scalars(select(_queue.box).distinct())) if quiet else set()
        quiet = [alarm for alarm in quiet if alarm.subject not in waiting]
        quiet.sort(key=lambda alarm: (not alarm.active, self._looked_ms.get(alarm.id, 0)))
        active = sum(alarm.active for alarm in quiet)
        ended = {}
        for alarm in quiet[: min(active + 5, _MOST_CHECKED)]:
            self._looked_ms[alarm.id] = now_ms
            passed, measured = ending(alarm, self._usable_after(alarm, now_ms), self._settings.hold_ms)
            if passed or not alarm.active or now_ms - alarm.touched_ms >= _LOST_MS:
                ended[alarm] = measured and passed
        return ended

    def _usable_after(self, alarm: Alarm, now_ms: int) -> list[tuple[int, int]]:
        """The starts and ends of usable readings, just after its gas and lately."""
        box, first_ms, times = alarm.subject, alarm.last_ms, list[tuple[int, int]]()
        soon_ms = first_ms + self._settings.hold_ms + HOUR_MS
        for start_ms, end_ms in (first_ms, soon_ms), (max(soon_ms, now_ms - HOUR_MS), now_ms + HOUR_MS):
            for block in self._store.readings.blocks(box, start_ms, end_ms) if start_ms < end_ms else ():
                if (column := block.column(alarm.quantity)) is not None:
                    usable = np.isfinite(block.values[:, column]) & (block.flags[:, column] & _BARRED == 0)
                    times += [(ms, ms + block.layout.period_ms) for ms in block.time_ms[usable].tolist()]
        if not times and first_ms % HOUR_MS == 0:  # a station has only imported hours
            hours = self._store.means.hours(first_ms, now_ms, [alarm.quantity], [box])
            starts = hours.loc[hours["imported"] & hours["partial"].notna(), "time_ms"]
            times = [(ms, ms + HOUR_MS) for ms in starts.tolist()]
        return times


def _unexcused(overlay: Overlay, box: str, level: Level, samples: list[Sample]) -> list[Sample]:
    """Without those set aside by an operator or taken away from the field, unless they are at the rail."""
    if box not in overlay.marks:
        return samples
    flags = overlay.flags(box, level.quantity, np.array([sample.time_ms for sample in samples]), 1)
    return [
        s for s, mask in zip(samples, flags.tolist(), strict=True) if may_alarm(mask | s.at_least * _AT_LEAST)
    ]
