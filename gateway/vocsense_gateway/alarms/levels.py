"""Level alarms against the store: judging queued readings, promoting damp rises, and clearing."""

from collections import defaultdict

import numpy as np
from sqlalchemy import Connection, insert, select

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms import damp
from vocsense_gateway.alarms.episodes import Alarm, Sample, absorb, confirm
from vocsense_gateway.alarms.incidents import find_alarms, writing_incidents
from vocsense_gateway.alarms.level_filter import NearLevel
from vocsense_gateway.alarms.lifecycle import LINGER_MS
from vocsense_gateway.config.alarms import AlarmSettings, Level
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.neighbours import closest, reporting, wide, wind_sensors
from vocsense_gateway.store.store import Store

_BARRED = barred_from(Use.ALARMS)
ROWS = 200  # of the queue in one transaction
_MOST_CHECKED = 60  # alarms in one look, so that fog over a whole fleet does not hold up a page
_NEIGHBOURS = 6

_SAMPLES = list[tuple[int, int, float, bool, bool]]
_queued = Codec[list[NearLevel]](
    list[tuple[str, formats.Level, _SAMPLES]], {Level: formats.Level}, compressed=False
)
_found = tables.alarms.c


def queue(connection: Connection, near_level: list[NearLevel]) -> None:
    connection.execute(insert(tables.alarm_queue), {"samples": _queued.encode(near_level)})


class Levels:
    """The only writer of level alarms, so it may read and judge outside the store's write lock."""

    def __init__(self, store: Store, settings: AlarmSettings) -> None:
        self._store, self._settings = store, settings
        self._hold_ms = settings.hold_ms
        self._compared_ms: dict[int | None, tuple[int, int]] = {}  # alarm: when, and up to which reading
        self._looked_ms: dict[int | None, int] = {}

    def judge_queue(self, now_ms: int) -> int:
        """Returns how many of the queue's rows it took."""
        with self._store.read() as connection:
            rows = connection.execute(
                select(tables.alarm_queue).order_by(tables.alarm_queue.c.id).limit(ROWS)
            ).all()
        if not rows:
            return 0
        near_level: dict[tuple[str, Level], list[Sample]] = defaultdict(list)
        for row in rows:
            for box, level, samples in _queued.decode(row.samples):
                near_level[box, level] += map(Sample._make, samples)
        changed, confirmed = self._absorb(near_level, now_ms)
        with writing_incidents(self._store, self._settings, now_ms) as writer:
            writer.keep(sorted(changed, key=lambda alarm: alarm.start_ms))
            for alarm in confirmed:
                writer.note_rise(alarm)
            writer.connection.execute(
                tables.alarm_queue.delete().where(tables.alarm_queue.c.id.in_([r.id for r in rows]))
            )
        return len(rows)

    def _absorb(
        self, near_level: dict[tuple[str, Level], list[Sample]], now_ms: int
    ) -> tuple[list[Alarm], list[Alarm]]:
        times = [sample.time_ms for samples in near_level.values() for sample in samples]
        boxes = sorted({box for box, _ in near_level})
        known: dict[tuple[str, str, float | None, str], list[Alarm]] = defaultdict(list)
        changed, confirmed = [], []
        with self._store.read() as connection:
            near = _found.kind == "level", _found.last_ms > min(times) - self._hold_ms
            for at in range(0, len(boxes), 5000):
                for alarm in find_alarms(connection, _found.subject.in_(boxes[at : at + 5000]), *near):
                    known[alarm.subject, alarm.quantity, alarm.level, alarm.unit].append(alarm)
            overlay = self._store.overlays.marks(None, min(times), max(times) + 1)
        for (box, level), samples in near_level.items():
            if box in overlay.marks:  # set aside by an operator, or away beside a reference
                flags = overlay.flags(box, level.quantity, np.array([s.time_ms for s in samples]), 1)
                samples = [sample for sample, mask in zip(samples, flags, strict=True) if not mask & _BARRED]
            episodes = known[box, level.quantity, level.level, level.unit]
            sure = {id(episode) for episode in episodes if not episode.damp}
            for episode in absorb(episodes, samples, box, level, self._hold_ms):
                episode.touched_ms = now_ms
                changed.append(episode)
                if not episode.damp and id(episode) not in sure:
                    confirmed.append(episode)
        return changed, confirmed

    def clear(self, now_ms: int) -> None:
        """Only a usable reading ends an alarm: a box that falls silent in a plume has not seen it pass."""
        late_ms = now_ms - round(self._settings.late_hours * HOUR_MS)
        raised = _found.active, _found.kind == "level", _found.incident.is_not(None)
        unraised = _found.incident.is_(None), _found.touched_ms < late_ms
        with self._store.read() as connection:  # one view, so that no reading is seen before it is judged
            if connection.scalar(select(tables.alarm_queue.c.id).offset(ROWS).limit(1)) is not None:
                return
            waiting = {
                box
                for data in connection.scalars(select(tables.alarm_queue.c.samples))
                for box, *_ in _queued.decode(data)
            }
            quiet = find_alarms(connection, *raised, _found.last_ms + self._hold_ms <= now_ms)
            quiet = [alarm for alarm in quiet if alarm.subject not in waiting]
            recent = [alarm for alarm in quiet if alarm.last_ms >= late_ms]
            recent.sort(key=lambda alarm: self._looked_ms.get(alarm.id, 0))
            ended = [alarm for alarm in quiet if alarm.last_ms < late_ms]
            ended += [alarm for alarm in recent[:_MOST_CHECKED] if self._has_passed(alarm, now_ms)]
            spent = connection.scalar(select(_found.id).where(*unraised).limit(1)) is not None
        self._looked_ms = {
            alarm.id: now_ms if turn < _MOST_CHECKED else self._looked_ms.get(alarm.id, 0)
            for turn, alarm in enumerate(recent)
        }
        if ended or spent:
            for alarm in ended:
                alarm.active = False
            with writing_incidents(self._store, self._settings, now_ms) as writer:
                writer.keep(ended)
                writer.connection.execute(tables.alarms.delete().where(*unraised))

    def _has_passed(self, alarm: Alarm, now_ms: int) -> bool:
        for block in self._store.readings.blocks(
            alarm.subject, max(alarm.last_ms + self._hold_ms, now_ms - HOUR_MS), now_ms + HOUR_MS
        ):
            column = block.column(alarm.quantity)
            if column is not None:
                usable = np.isfinite(block.values[:, column]) & (block.flags[:, column] & _BARRED == 0)
                if usable.any():
                    return True
        return False

    def promote(self, now_ms: int) -> None:
        """Compare damp rises with their neighbours and the wind, for as long as either may still come in."""
        undecided = _found.damp, _found.incident.is_not(None), _found.touched_ms > now_ms - LINGER_MS
        with self._store.read() as connection:
            alarms = find_alarms(connection, _found.kind == "level", *undecided)
        self._compared_ms = {alarm.id: self._compared_ms.get(alarm.id, (0, 0)) for alarm in alarms}
        highest = sorted(alarms, key=lambda alarm: -(alarm.peak or 0))[: _MOST_CHECKED // 3]
        longest = sorted(alarms, key=lambda alarm: self._compared_ms[alarm.id])[: _MOST_CHECKED * 2 // 3]
        chosen = {alarm.id: alarm for alarm in highest + longest}.values()
        # Those of one hour are read together.
        together: dict[tuple[str, int], list[Alarm]] = defaultdict(list)
        for alarm in chosen:
            together[alarm.quantity, alarm.last_ms // HOUR_MS].append(alarm)
        promoted = [alarm for group in together.values() for alarm in self._leaks_among(group)]
        self._compared_ms |= {alarm.id: (now_ms, alarm.last_ms) for alarm in chosen}
        if promoted:
            with writing_incidents(self._store, self._settings, now_ms) as writer:
                writer.keep(promoted)
                for alarm in promoted:
                    writer.note_rise(alarm)

    def _leaks_among(self, alarms: list[Alarm]) -> list[Alarm]:
        store, quantity = self._store, alarms[0].quantity
        end_ms = max(alarm.last_ms for alarm in alarms)
        # Backlog may have added to an alarm's start, so one that is hours long is read whole only at first.
        unread_ms = min(max(a.start_ms, self._compared_ms[a.id][1] - LINGER_MS) for a in alarms)
        start_ms = max(unread_ms, end_ms - 12 * HOUR_MS) - damp.HISTORY_MINUTES * MINUTE_MS
        points, boxes = store.places.points(end_ms), {alarm.subject for alarm in alarms}
        others = reporting(store, quantity, start_ms, end_ms) | store.boxes.heard().keys()
        reach_m = 1000 * self._settings.plume_km
        around = {box: closest(box, others, points, 2 * _NEIGHBOURS, reach_m) for box in boxes}
        vanes = wind_sensors(store, self._settings, boxes, points, start_ms, end_ms)
        read = boxes.union(*around.values(), vanes.values())
        means = store.means.minutes(start_ms, end_ms, [quantity, "wind_direction", "wind_speed"], read)
        minutes = np.arange(start_ms - start_ms % MINUTE_MS, end_ms, MINUTE_MS)
        values, flags, speed, direction = (
            wide(means, name, _BARRED, column).reindex(index=minutes, columns=sorted(read))
            for name, column in [
                (quantity, "mean"),
                (quantity, "flags"),
                ("wind_speed", "mean"),
                ("wind_direction", "mean"),
            ]
        )
        wet = flags.fillna(0).astype(np.int64) & int(Flag.NEAR_CONDENSATION) != 0
        leaks = []
        for alarm in alarms:
            level = self._settings.level_of(alarm.subject, quantity, alarm.level, alarm.unit)
            try:
                size = level.in_unit(store.units.all()[quantity], store.celsius) if level else None
            except VocsenseError:
                size = None
            if level is None or size is None:
                continue
            box = alarm.subject
            own = values[box].where(minutes < alarm.last_ms).to_numpy(float)
            beside = [other for other in around[box] if values[other].notna().any()][:_NEIGHBOURS]
            if damp.stands_out(own, values[beside].to_numpy(float), wet[beside].to_numpy(bool), size):
                confirm(alarm, level, "The air is damp, but it stands far above its neighbours.")
            elif box in vanes:
                windy = direction[vanes[box]].where(~(speed[vanes[box]] < 0.5)).to_numpy(float)
                if (bearing := damp.follows_wind(own, windy, size)) is not None:
                    confirm(
                        alarm, level, f"The air is damp, but it comes and goes with wind from {bearing:.0f}°."
                    )
            if not alarm.damp:
                leaks.append(alarm)
        return leaks
