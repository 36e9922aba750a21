"""Reads what `rules.damp` needs for each rise in damp air, and confirms those that it takes for gas."""

from collections import defaultdict

import numpy as np
from sqlalchemy import select

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms.rules import damp
from vocsense_gateway.alarms.rules.episodes import Alarm
from vocsense_gateway.alarms.rules.incidents import LINGER_MS
from vocsense_gateway.alarms.storage import OPEN, find_alarms, registering
from vocsense_gateway.config.alarms import AlarmSettings, Level
from vocsense_gateway.store import tables
from vocsense_gateway.store.neighbours import closest, reporting, wide
from vocsense_gateway.store.store import Store

_MOST_CHECKED = 60  # alarms in one look, so that fog over a whole fleet does not take all the time
_NEIGHBOURS = 6
_GATHERING_MS = 30_000  # for the neighbours' readings to come in

_found, _known = tables.alarms.c, tables.incidents.c


class DampCheck:
    def __init__(self, store: Store, settings: AlarmSettings) -> None:
        self._store, self._settings = store, settings
        self._judged_ms: dict[int, tuple[int, int]] = {}  # alarm: when, and up to which reading

    def check(self, now_ms: int) -> None:
        """Each is looked at for as long as its readings or its neighbours' may still come in."""
        undecided = _found.damp & _found.incident.is_not(None) & (_found.kind == "level")
        with self._store.read() as connection:
            alarms = find_alarms(connection, undecided, _found.touched_ms > now_ms - LINGER_MS)
        self._judged_ms = {alarm.id: self._judged_ms.get(alarm.id, (0, 0)) for alarm in alarms}
        highest = sorted(alarms, key=lambda alarm: -(alarm.peak or 0))[: _MOST_CHECKED // 3]
        longest = sorted(alarms, key=lambda alarm: self._judged_ms[alarm.id])[: _MOST_CHECKED * 2 // 3]
        chosen = dict.fromkeys(highest + longest)
        together: dict[tuple[str, int], list[Alarm]] = defaultdict(list)  # those of one hour are read at once
        for alarm in chosen:
            together[alarm.quantity, alarm.last_ms // HOUR_MS].append(alarm)
        gas = {key: why for group in together.values() for key, why in self._gas_among(group, now_ms).items()}
        self._judged_ms |= {a.id: (now_ms, a.last_ms * _gathered(a, now_ms)) for a in chosen}
        if gas:
            which = _known.id.in_(select(_found.incident).where(_found.id.in_(gas))) | OPEN
            with registering(self._store, self._settings, now_ms, which) as register:
                for alarm in register.alarms:
                    if alarm.id in gas and alarm.damp:
                        register.confirm(alarm, *gas[alarm.id])

    def _gas_among(self, alarms: list[Alarm], now_ms: int) -> dict[int, tuple[Level, str]]:
        store, quantity = self._store, alarms[0].quantity
        end_ms, unit = max(alarm.last_ms for alarm in alarms), store.units.all()[quantity]
        # One that is hours long is read whole only at first.
        unread_ms = {
            a: max(a.start_ms, self._judged_ms[a.id][1] - LINGER_MS, end_ms - 12 * HOUR_MS) for a in alarms
        }
        start_ms = min(unread_ms.values()) - damp.HISTORY_MINUTES * MINUTE_MS
        points, boxes = store.places.points(end_ms), {alarm.subject for alarm in alarms}
        others = reporting(store, quantity, start_ms, end_ms) | store.boxes.heard().keys()
        reach_m = 1000 * self._settings.plume_km
        around = {box: closest(box, others, points, 2 * _NEIGHBOURS, reach_m) for box in boxes}
        read = boxes.union(*around.values())
        means = store.means.minutes(start_ms, end_ms, [quantity, "humidity"], read)
        means["mean"] = means["partial"]  # the newest minute is not yet whole
        minutes = np.arange(start_ms - start_ms % MINUTE_MS, end_ms, MINUTE_MS)
        values, flags, humidity = (
            wide(means, name, barred_from(Use.ALARMS), column).reindex(index=minutes, columns=sorted(read))
            for name, column in [(quantity, "mean"), (quantity, "flags"), ("humidity", "mean")]
        )
        wet = flags.fillna(0).astype(np.int64) & int(Flag.NEAR_CONDENSATION) != 0
        limit, gas = self._settings.damp_limit(quantity, unit, store.celsius), {}
        for alarm in alarms:
            box = alarm.subject
            level = self._settings.level_of(box, quantity, alarm.level, alarm.unit)
            if level is None:  # it has been taken out of the settings
                continue
            try:
                size = level.in_unit(unit, store.celsius)
            except VocsenseError:
                gas[alarm.id] = level, "The air is damp, but its gas cannot be compared with the site's."
                continue
            beside = [other for other in around[box] if values[other].notna().any()][:_NEIGHBOURS]
            rise = damp.Rise(
                values[box].where(minutes < alarm.last_ms).to_numpy(float),
                humidity[box].to_numpy(float),
                values[beside].to_numpy(float),
                wet[beside].to_numpy(bool),
                minutes + MINUTE_MS > unread_ms[alarm],
                size,
                limit,
                from_start=unread_ms[alarm] == alarm.start_ms,
                complete=_gathered(alarm, now_ms),
            )
            if why := damp.sign_of_gas(rise):
                gas[alarm.id] = level, f"The air is damp, but {why}."
        return gas


def _gathered(alarm: Alarm, now_ms: int) -> bool:
    return now_ms - alarm.raised_ms >= _GATHERING_MS
