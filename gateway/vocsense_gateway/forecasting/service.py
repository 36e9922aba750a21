"""The cycle: note what has changed, map the newest hours, forecast from them, then catch up on older ones."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from vocsense_analysis.forecast.history import HISTORY_HOURS
from vocsense_analysis.forecast.runtime import Persistence
from vocsense_analysis.forecast.weather import read_weather
from vocsense_analysis.table_options import TableOptions
from vocsense_core.errors import VocsenseError
from vocsense_core.times import HOUR_MS
from vocsense_gateway.forecasting import issuing, ledger, tables
from vocsense_gateway.forecasting.alerts import raise_alarms
from vocsense_gateway.forecasting.atlas import PICTURED_DAYS, Atlas
from vocsense_gateway.forecasting.hourly import DAY, HOUR_S, NEVER, Hourly, Spot, field_spots
from vocsense_gateway.forecasting.mapping import draw_day
from vocsense_gateway.forecasting.models import FOLDER, Models, deployed_ids
from vocsense_gateway.forecasting.scoring import score_day
from vocsense_gateway.forecasting.subjects import Subject, mapped_quantities, subject_of
from vocsense_gateway.service import Publish, Service
from vocsense_gateway.site import Site
from vocsense_gateway.store.database import LeaseLost, StoreUnavailable
from vocsense_gateway.store.store import Store

WEATHER_FILE = "weather.csv"
_OLD_DAYS_S = 1.0  # of each tick, for older days: years of imported hours must not hold up ingest

log = logging.getLogger(__name__)


class ForecastService(Service):
    def __init__(self, site: Site, store: Store, publish: Publish) -> None:
        super().__init__(site, store, publish)
        (site.folder / FOLDER).mkdir(exist_ok=True)
        self._hourly, self._models = Hourly(store), Models(site, store)
        # All that each newest forecast depends on, but for the means.
        self._issued_from: dict[str, object] = {}
        self._alarmed_hour: int | None = None

    def tick(self, now: float, old_days_s: float = _OLD_DAYS_S) -> None:
        open_hour = int(now // HOUR_S)
        self._say("models", self._models.take_up())
        models = deployed_ids(self.store)
        subjects = self._note_changes(models, open_hour)
        spots = field_spots(self.store)
        for subject in subjects:
            self._map_newest(subject, spots, open_hour)
            self._forecast(subject, models.get(subject.quantity), spots, open_hour)
        if self._alarmed_hour != open_hour:
            raise_alarms(self.site, self.store, [subject.quantity for subject in subjects], now)
            self._alarmed_hour = open_hour
        deadline = time.monotonic() + old_days_s
        for subject in subjects:
            self._map_older(subject, spots, open_hour, deadline)

    def catch_up(self, now: float) -> None:
        """Tick until no day is left to map, and no forecast to issue again."""
        store, open_hour = self.store, int(now // HOUR_S)
        while True:
            self.tick(now, math.inf)
            behind = any(ledger.stale_hours(store, q, 0, open_hour, 1) for q in ledger.read_subjects(store))
            if not behind and self._issued_from.keys() >= ledger.read_subjects(store).keys():
                return

    def _note_changes(self, modelled: Iterable[str], open_hour: int) -> list[Subject]:
        store, units, known = self.store, self.store.units.all(), ledger.read_subjects(self.store)
        quantities = mapped_quantities(self.site.settings.forecast, units, list(modelled))
        changes = {cursor: store.means.changed(cursor) for cursor in {cursor for _, cursor in known.values()}}
        for hours_ms, _ in changes.values():
            self._hourly.forget({ms // HOUR_MS // DAY for ms in hours_ms})
        if not known:
            self._hourly = Hourly(store)  # nothing has been following the changes
        subjects, problems = [], []
        for quantity in quantities:
            former, cursor = known.get(quantity, (None, 0))
            try:
                subject = subject_of(
                    self.site, store, self._hourly, quantity, units[quantity], open_hour, former
                )
            except StoreUnavailable:
                raise
            except VocsenseError as error:
                problems.append(f"{quantity} is not mapped, for want of bands in its unit: {error}")
                continue
            afresh = subject != former
            hours_ms, new_cursor = store.means.changed(0) if afresh else changes[cursor]
            if afresh:
                self._hourly = Hourly(store)
            if afresh or new_cursor != cursor:
                ledger.note_changes(
                    store, subject, [ms // HOUR_MS for ms in hours_ms], new_cursor, afresh=afresh
                )
            subjects.append(subject)
        for quantity in known.keys() - {subject.quantity for subject in subjects}:
            with store.write() as connection:
                issuing.withdraw(store, quantity)
                ledger.erase_maps(connection, quantity)
                self._say(f"grids of {quantity}", [])
                self._say(f"forecast of {quantity}", [])
            self._alarmed_hour = None
        if units:
            asked = [*(self.site.settings.forecast.quantities or ()), *self.site.settings.forecast.bands]
            problems += [f"[forecast] names {q}, which no box has reported." for q in asked if q not in units]
        self._say("quantities", problems)
        return subjects

    def _newest(self, subject: Subject) -> int | None:
        """The newest mapped hour, even if the clock has since been set back to before it."""
        rows = [Atlas(self.store, subject.quantity, grid.name).last_before(NEVER) for grid in subject.grids]
        return max((row.hour for row in rows if row), default=None)

    def _week_start(self, subject: Subject) -> int:
        newest = self._newest(subject)
        return 0 if newest is None else (newest // DAY - PICTURED_DAYS) * DAY

    def _map_newest(self, subject: Subject, spots: Sequence[Spot], open_hour: int) -> None:
        """The week up to the newest data, however long ago that was and however many empty days follow."""
        store, quantity = self.store, subject.quantity
        while due := ledger.stale_hours(store, quantity, self._week_start(subject), open_hour):
            for hour in due[-1 - PICTURED_DAYS :]:
                # The day before may just have moved this day's first stale hour back.
                (first,) = ledger.stale_hours(store, quantity, hour, hour + 1)
                self._map_day(subject, spots, first, open_hour, newest=True)

    def _map_older(self, subject: Subject, spots: Sequence[Spot], open_hour: int, deadline: float) -> None:
        """Oldest first, since each hour's T follows from the one before."""
        store, quantity, end = self.store, subject.quantity, min(self._week_start(subject), open_hour)
        while time.monotonic() < deadline and (due := ledger.stale_hours(store, quantity, 0, end, 1)):
            self._map_day(subject, spots, due[0], open_hour, newest=False)

    def _map_day(
        self, subject: Subject, spots: Sequence[Spot], first: int, open_hour: int, *, newest: bool
    ) -> None:
        store, quantity, scores, day = self.store, subject.quantity, tables.scores, first // DAY
        hours = range(first, min((day + 1) * DAY, open_hour))
        drawings = []
        for grid in subject.grids:
            atlas = Atlas(store, quantity, grid.name)
            drawings.append(draw_day(atlas, self._hourly, grid, subject.edges, spots, hours, pictured=newest))
        sums = score_day(store, self._hourly, quantity, spots, day, hours.stop)
        with store.write() as connection:
            ledger.mark_mapped(connection, quantity, day, hours.stop)
            following = [drawing.save(connection) for drawing in drawings]
            ledger.mark_stale(store, quantity, [hour for hour in following if hour is not None])
            connection.execute(scores.delete().where(scores.c.quantity == quantity, scores.c.day == day))
            if sums:
                connection.execute(scores.insert(), sums)
        origin = self._newest(subject)
        if origin is not None and first <= origin < hours.stop + HISTORY_HOURS:
            self._issued_from.pop(quantity, None)  # hours that the forecast rests on have changed
        if newest and any(drawing.maps or drawing.problems for drawing in drawings):
            self._say(f"grids of {quantity}", [text for drawing in drawings for text in drawing.problems])

    def _forecast(
        self, subject: Subject, model_id: str | None, spots: Sequence[Spot], open_hour: int
    ) -> None:
        quantity, origin = subject.quantity, self._newest(subject)
        current = [spot for spot in spots if spot.is_current(open_hour)]
        weather_file = self.site.folder / WEATHER_FILE
        weather_ns = weather_file.stat().st_ctime_ns if model_id and weather_file.exists() else None
        basis = subject, origin, model_id, current, weather_ns
        if self._issued_from.get(quantity) == basis:
            return
        problems = []
        if origin is None or not current:
            issuing.withdraw(self.store, quantity)
        else:
            problems = self._issue(subject, model_id, current, origin, weather_file if weather_ns else None)
        self._say(f"forecast of {quantity}", problems)
        self._issued_from[quantity], self._alarmed_hour = basis, None

    def _issue(
        self,
        subject: Subject,
        model_id: str | None,
        spots: Sequence[Spot],
        origin: int,
        weather_file: Path | None,
    ) -> list[str]:
        """The best forecast that can be had. Returns what stood in the way of a better one."""
        quantity, problems, weather = subject.quantity, [], None
        if weather_file:
            try:
                weather = read_weather(weather_file, TableOptions(zone=self.site.settings.zone))
            except (VocsenseError, OSError) as error:
                problems.append(f"{quantity} is forecast without the weather forecast: {error}")
        if model_id:
            try:
                model = self._models.load(quantity, model_id)
                issuing.issue(self.store, self._hourly, subject, model, spots, origin, weather)
                return problems
            except (LeaseLost, StoreUnavailable):
                raise
            except VocsenseError as error:
                problems.append(f"{quantity} is forecast by persistence, since its model cannot run: {error}")
        issuing.issue(self.store, self._hourly, subject, Persistence(quantity), spots, origin, None)
        return problems

    def _say(self, topic: str, problems: Iterable[str]) -> None:
        for text in ledger.set_problems(self.store, topic, problems):
            log.warning("%s", text)
