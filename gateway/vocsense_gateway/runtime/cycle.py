"""The cycle that keeps maps and forecasts up with the hourly means.

Each tick notes which hours have changed, and marks their days stale. It maps the newest week's stale days,
forecasts from the newest hour if anything under the forecast has changed, raises their alarms, and then
spends a second on older days. What is still to do is in the store, so a restart loses no work.
"""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from vocsense_analysis.forecast.history import HISTORY_HOURS
from vocsense_analysis.forecast.runtime import Issuer, Persistence
from vocsense_analysis.forecast.weather import WeatherForecast, read_weather
from vocsense_analysis.table_options import TableOptions
from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_HOURS, HOUR_MS
from vocsense_core.units import like
from vocsense_gateway.forecasts import issuing
from vocsense_gateway.forecasts.models import FOLDER, Models, deployed_ids
from vocsense_gateway.forecasts.scoring import save_scores, score_day
from vocsense_gateway.maps import progress
from vocsense_gateway.maps.drawing import draw_day, draw_forecast
from vocsense_gateway.maps.specs import MapSpec, mapped_quantities, spec_of
from vocsense_gateway.maps.storage import CELL_DAYS, MapStore, erase_forecast_maps
from vocsense_gateway.runtime.cycle_alarms import raise_alarms
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import LeaseLost, StoreUnavailable
from vocsense_gateway.store.hourly import Hourly
from vocsense_gateway.store.places import LAST_HOUR, Position
from vocsense_gateway.store.store import Store

WEATHER_FILE = "weather.csv"
_OLD_DAYS_S = 1.0  # of each tick, for older days: years of imported hours must not hold up ingest

log = logging.getLogger(__name__)


class ForecastCycle:
    def __init__(self, site: Site, store: Store) -> None:
        self.site, self.store = site, store
        (site.folder / FOLDER).mkdir(exist_ok=True)
        self._hourly, self._models = Hourly(store), Models(site, store)
        # All that each newest forecast depends on, but for the means.
        self._issued_from: dict[str, object] = {}
        self._alarmed_hour: int | None = None

    def tick(self, now_ms: int, old_days_s: float = _OLD_DAYS_S) -> None:
        open_hour = now_ms // HOUR_MS
        self._set_problems("models", self._models.deploy_dropped())
        models = deployed_ids(self.store)
        specs = self._note_changes(models, open_hour)
        positions = self.store.places.positions()
        for spec in specs:
            self._map_newest(spec, positions, open_hour)
            self._forecast(spec, models.get(spec.quantity), positions, open_hour)
        if self._alarmed_hour != open_hour:
            raise_alarms(self.site, self.store, [spec.quantity for spec in specs], now_ms)
            self._alarmed_hour = open_hour
        deadline = time.monotonic() + old_days_s
        for spec in specs:
            self._map_older(spec, positions, open_hour, deadline)

    def catch_up(self, now_ms: int) -> None:
        """Tick until no day is left to map, and no forecast to issue again."""
        store, open_hour = self.store, now_ms // HOUR_MS
        while True:
            self.tick(now_ms, math.inf)
            behind = any(progress.stale_hours(store, q, 0, open_hour, 1) for q in progress.read_specs(store))
            if not behind and self._issued_from.keys() >= progress.read_specs(store).keys():
                return

    def _note_changes(self, modelled: Iterable[str], open_hour: int) -> list[MapSpec]:
        store, units, known = self.store, self.store.units.all(), progress.read_specs(self.store)
        quantities = mapped_quantities(self.site.settings.forecast, units, list(modelled))
        changes = {cursor: store.changes.since(cursor) for cursor in {cursor for _, cursor in known.values()}}
        for hours_ms, _ in changes.values():
            self._hourly.forget({ms // HOUR_MS // DAY_HOURS for ms in hours_ms})
        if not known:
            self._hourly = Hourly(store)  # nothing has been following the changes
        specs, problems = [], []
        for quantity in quantities:
            former, cursor = known.get(quantity, (None, 0))
            try:
                spec = spec_of(self.site, store, self._hourly, quantity, units[quantity], open_hour, former)
            except StoreUnavailable:
                raise
            except VocsenseError as error:
                problems.append(f"{quantity} is not mapped, for want of bands in its unit: {error}")
                continue
            afresh = spec != former
            hours_ms, new_cursor = store.changes.since(0) if afresh else changes[cursor]
            if afresh:
                self._hourly = Hourly(store)
            if former and like(former.unit, spec.unit) != spec.unit:
                self._withdraw(quantity)  # its intervals were learnt in the other unit
            if afresh or new_cursor != cursor:
                progress.note_changes(
                    store, spec, [ms // HOUR_MS for ms in hours_ms], new_cursor, afresh=afresh
                )
            specs.append(spec)
        for quantity in known.keys() - {spec.quantity for spec in specs}:
            with store.write() as connection:
                self._withdraw(quantity)
                progress.erase_maps(connection, quantity)
                self._set_problems(f"grids of {quantity}", [])
                self._set_problems(f"forecast of {quantity}", [])
            self._alarmed_hour = None
        if units:
            asked = [*(self.site.settings.forecast.quantities or ()), *self.site.settings.forecast.bands]
            problems += [f"[forecast] names {q}, which no box has reported." for q in asked if q not in units]
        self._set_problems("quantities", problems)
        return specs

    def _newest(self, spec: MapSpec) -> int | None:
        """The newest mapped hour, even if the clock has since been set back to before it."""
        rows = [MapStore(self.store, spec.quantity, grid.name).last_before(LAST_HOUR) for grid in spec.grids]
        return max((row.hour for row in rows if row), default=None)

    def _week_start(self, spec: MapSpec) -> int:
        newest = self._newest(spec)
        return 0 if newest is None else (newest // DAY_HOURS - CELL_DAYS) * DAY_HOURS

    def _map_newest(self, spec: MapSpec, positions: Sequence[Position], open_hour: int) -> None:
        """The week up to the newest data, however long ago that was and however many empty days follow."""
        store, quantity = self.store, spec.quantity
        while due := progress.stale_hours(store, quantity, self._week_start(spec), open_hour):
            for hour in due[-1 - CELL_DAYS :]:
                # The day before may just have moved this day's first stale hour back.
                (first,) = progress.stale_hours(store, quantity, hour, hour + 1)
                self._map_day(spec, positions, first, open_hour, newest=True)

    def _map_older(
        self, spec: MapSpec, positions: Sequence[Position], open_hour: int, deadline: float
    ) -> None:
        """Oldest first, since each hour's T follows from the one before."""
        store, quantity, end = self.store, spec.quantity, min(self._week_start(spec), open_hour)
        while time.monotonic() < deadline and (due := progress.stale_hours(store, quantity, 0, end, 1)):
            self._map_day(spec, positions, due[0], open_hour, newest=False)

    def _map_day(
        self, spec: MapSpec, positions: Sequence[Position], first: int, open_hour: int, *, newest: bool
    ) -> None:
        store, quantity, day = self.store, spec.quantity, first // DAY_HOURS
        hours = range(first, min((day + 1) * DAY_HOURS, open_hour))
        drawings = []
        for grid in spec.grids:
            map_store = MapStore(store, quantity, grid.name)
            drawings.append(
                draw_day(map_store, self._hourly, grid, spec.edges, positions, hours, with_cells=newest)
            )
        sums = score_day(store, self._hourly, quantity, positions, day, hours.stop)
        with store.write() as connection:
            progress.mark_mapped(connection, quantity, day, hours.stop)
            following = [drawing.save(connection) for drawing in drawings]
            progress.mark_stale(store, quantity, [hour for hour in following if hour is not None])
            save_scores(connection, quantity, day, sums)
        origin = self._newest(spec)
        if origin is not None and first <= origin < hours.stop + HISTORY_HOURS:
            self._issued_from.pop(quantity, None)  # hours that the forecast rests on have changed
        if newest and any(drawing.maps or drawing.problems for drawing in drawings):
            self._set_problems(
                f"grids of {quantity}", [text for drawing in drawings for text in drawing.problems]
            )

    def _forecast(
        self, spec: MapSpec, model_id: str | None, positions: Sequence[Position], open_hour: int
    ) -> None:
        quantity, origin = spec.quantity, self._newest(spec)
        current = [position for position in positions if position.is_current(open_hour)]
        weather_file = self.site.folder / WEATHER_FILE
        weather_ns = weather_file.stat().st_ctime_ns if model_id and weather_file.exists() else None
        basis = spec, origin, model_id, current, weather_ns
        if self._issued_from.get(quantity) == basis:
            return
        problems = []
        if origin is None or not current:
            self._withdraw(quantity)
        else:
            problems = self._issue(spec, model_id, current, origin, weather_file if weather_ns else None)
        self._set_problems(f"forecast of {quantity}", problems)
        self._issued_from[quantity], self._alarmed_hour = basis, None

    def _issue(
        self,
        spec: MapSpec,
        model_id: str | None,
        positions: Sequence[Position],
        origin: int,
        weather_file: Path | None,
    ) -> list[str]:
        """The best forecast that can be had. Returns what stood in the way of a better one."""
        quantity, problems, weather = spec.quantity, [], None
        if weather_file:
            try:
                weather = read_weather(weather_file, TableOptions(zone=self.site.settings.zone))
            except (VocsenseError, OSError) as error:
                problems.append(f"{quantity} is forecast without the weather forecast: {error}")
        if model_id:
            try:
                model = self._models.load(quantity, model_id)
                self._issue_with(spec, model, positions, origin, weather)
                return problems
            except LeaseLost, StoreUnavailable:
                raise
            except VocsenseError as error:
                problems.append(f"{quantity} is forecast by persistence, since its model cannot run: {error}")
        self._issue_with(spec, Persistence(quantity), positions, origin, None)
        return problems

    def _issue_with(
        self,
        spec: MapSpec,
        issuer: Issuer,
        positions: Sequence[Position],
        origin: int,
        weather: WeatherForecast | None,
    ) -> None:
        """A forecast and its maps are stored together."""
        forecast, save = issuing.issue(self.store, self._hourly, issuer, positions, origin, weather)
        flat = isinstance(issuer, Persistence)
        map_stores = [MapStore(self.store, spec.quantity, grid.name) for grid in spec.grids]
        drawn = [
            draw_forecast(one, self._hourly, spec.edges, positions, forecast, flat) for one in map_stores
        ]
        with self.store.write() as connection:
            save(connection)
            for map_store, rows in zip(map_stores, drawn, strict=True):
                map_store.replace(connection, tables.maps.c.horizon > 0, *rows)

    def _withdraw(self, quantity: str) -> None:
        with self.store.write() as connection:
            issuing.withdraw(self.store, quantity)
            erase_forecast_maps(self.store, connection, quantity)

    def _set_problems(self, topic: str, problems: Iterable[str]) -> None:
        for text in progress.set_problems(self.store, topic, problems):
            log.warning("%s", text)
