"""Puts imported stations' new hours to the levels, as `level_filter` does with boxes' readings."""

from msgspec.structs import replace

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Use, barred_from
from vocsense_core.times import DAY_MS, HOUR_MS
from vocsense_core.units import conversion, like
from vocsense_gateway.alarms import levels
from vocsense_gateway.alarms.level_filter import NearLevel
from vocsense_gateway.alarms.rules.episodes import Sample
from vocsense_gateway.alarms.storage import find_alarms
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

_JUDGED_FROM = "judged_from_ms:{}"  # a counter for each station


class StationLevels:
    """A station's history pages nobody: its first import is judged for the last day only."""

    def __init__(self, store: Store, settings: AlarmSettings) -> None:
        self._store, self._settings = store, settings
        self._revision = 0

    def check(self, now_ms: int) -> None:
        store = self._store
        changed, revision = store.changes.since(self._revision)
        changed = [hour_ms for hour_ms in changed if now_ms - hour_ms < self._settings.late_hours * HOUR_MS]
        names = set(store.boxes.names()) - store.boxes.heard().keys() - store.boxes.revoked().keys()
        for station in sorted(names) if changed else ():
            counter = _JUDGED_FROM.format(station)
            first_ms = store.counter(counter) or self._begin(counter, station, now_ms)
            if near_level := self._near_level(station, max(first_ms, changed[0]), now_ms):
                with store.write() as connection:
                    levels.queue(connection, near_level)
        self._revision = revision

    def _begin(self, counter: str, station: str, now_ms: int) -> int:
        span = self._store.means.span(None, [station])
        return self._store.set_counter(counter, min(now_ms - DAY_MS, span[1])) if span else now_ms

    def _near_level(self, station: str, start_ms: int, now_ms: int) -> list[NearLevel]:
        store, found, own = self._store, [], tables.alarms.c
        units = {q: unit for q, unit in store.units.all().items() if self._settings.levels_at(station, q)}
        if not units:
            return []
        hours = store.means.hours(start_ms, now_ms + HOUR_MS, units, [station])
        hours = hours[hours["flags"] & barred_from(Use.ALARMS) == 0]
        with store.read() as connection:
            alarms = find_alarms(connection, own.subject == station, own.last_ms > start_ms)
        for quantity, unit in units.items():
            rows = hours.loc[hours["quantity"] == quantity, ["time_ms", "partial"]]
            for level in self._settings.levels_at(station, quantity):
                level = replace(level, unit=like(level.unit, unit))
                try:
                    scale, offset = conversion(quantity, unit, level.unit, celsius=store.celsius)
                except VocsenseError:  # `health_alarms` raises an alarm about such a level
                    continue
                known = [
                    alarm for alarm in alarms if (alarm.quantity, alarm.level) == (quantity, level.level)
                ]
                # A feed imports the same hours again and again, and they are news only once.
                samples = [
                    Sample(time_ms, HOUR_MS, value, False, False)
                    for time_ms, mean in rows.itertuples(index=False)
                    if (value := mean * scale + offset) >= level.clear_below
                    and not any(a.start_ms <= time_ms < a.last_ms and value <= a.height for a in known)
                ]
                if samples:
                    found.append((station, level, samples))
        return found
