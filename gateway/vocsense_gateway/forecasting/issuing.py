"""Running the forecaster on the newest hours, mapping what it says, and keeping it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline
from sqlalchemy import func, select

from vocsense_analysis import aggregation
from vocsense_analysis.aggregation import Hours, Values
from vocsense_analysis.forecast.history import CONTEXT_HOURS, HISTORY_HOURS, NetworkHistory
from vocsense_analysis.forecast.intervals import Tracker
from vocsense_analysis.forecast.runtime import Forecast, Forecaster, Issuer, Persistence
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_analysis.gridding.surface import draw
from vocsense_analysis.projection import Floats
from vocsense_gateway.forecasting import tables
from vocsense_gateway.forecasting.atlas import Atlas, Rows
from vocsense_gateway.forecasting.hourly import DAY, Hourly, Spot
from vocsense_gateway.forecasting.packing import pack
from vocsense_gateway.forecasting.scoring import Issued
from vocsense_gateway.forecasting.subjects import Subject
from vocsense_gateway.store.store import Store

# The forecast for a box that has been silent longer is shown for that box, but neither mapped nor alarmed on.
SILENT_HOURS = 6


@dataclass(frozen=True)
class Newest:
    """The newest forecast in full."""

    forecast: Forecast
    latitudes: Floats
    longitudes: Floats
    unit: str
    issued_ms: int


def label(issuer: Issuer) -> str:
    if not isinstance(issuer, Forecaster):
        return "persistence (the last value stands: no trained model is in use)"
    return f"{issuer.method} {issuer.id}" + (" (trained on simulated data)" if issuer.card.simulated else "")


def issue(
    store: Store,
    hourly: Hourly,
    subject: Subject,
    issuer: Issuer,
    spots: Sequence[Spot],
    origin: int,
    weather: WeatherForecast | None,
) -> None:
    """Forecast for these spots from the hours up to `origin`. Doing so again replaces, and never doubles."""
    quantity, units = subject.quantity, store.units.all()
    lengths = {q: HISTORY_HOURS if q == quantity else CONTEXT_HOURS for q in issuer.quantities if q in units}
    history = NetworkHistory(
        origin + 1 - HISTORY_HOURS,
        tuple(spot.box for spot in spots),
        np.array([spot.latitude for spot in spots]),
        np.array([spot.longitude for spot in spots]),
        {q: hourly.values(q, spots, origin + 1 - length, origin + 1) for q, length in lengths.items()},
        units,
        store.celsius,
    )
    outlooks, issued = tables.outlooks.c, tables.issued.c
    with store.read() as connection:
        state = connection.scalar(select(outlooks.tracker).where(outlooks.quantity == quantity))
        latest = connection.scalar(select(func.max(issued.origin)).where(issued.quantity == quantity))
    tracker = Tracker.from_bytes(state) if state else Tracker()
    forecast = issuer.issue(history, tracker, weather)
    persistence = isinstance(issuer, Persistence)
    atlases = [Atlas(store, quantity, grid.name) for grid in subject.grids]
    drawn = [(atlas, *_draw(atlas, hourly, subject.edges, spots, forecast, persistence)) for atlas in atlases]

    now_ms = store.now_ms()
    row = {"quantity": quantity, "origin": origin, "persistence": persistence}
    newest = pack(Newest(forecast, history.latitude, history.longitude, subject.unit, now_ms))
    outlook = {**row, "label": label(issuer), "outlook": newest, "tracker": tracker.to_bytes()}
    kept = {
        **row,
        "model": issuer.id,
        "issued_ms": now_ms,
        "forecast": pack(_kept(forecast, spots)),
    }
    with store.write() as connection:
        store.upsert(connection, tables.outlooks, [outlook])
        # The origin steps back when its hours are invalidated, and what was said back then must stand.
        if latest is None or origin >= latest:
            store.upsert(connection, tables.issued, [kept])
        for atlas, maps, pictures in drawn:
            atlas.replace(connection, tables.maps.c.horizon > 0, maps, pictures)


def withdraw(store: Store, quantity: str) -> None:
    """Stop showing a forecast that no data stand behind any more."""
    maps = tables.maps.c
    with store.write() as connection:
        connection.execute(tables.outlooks.delete().where(tables.outlooks.c.quantity == quantity))
        grids = select(maps.grid).where(maps.quantity == quantity, maps.horizon > 0).distinct()
        for grid in connection.scalars(grids).all():
            Atlas(store, quantity, grid).replace(connection, maps.horizon > 0, [], [])


def _kept(forecast: Forecast, spots: Sequence[Spot]) -> Issued:
    given = np.flatnonzero(np.isfinite(forecast.value).any(axis=1)).tolist()
    arrays = forecast.value, *forecast.interval(90), forecast.persistence
    places = tuple(spots[i].place for i in given)
    return Issued(places, forecast.horizons, *(array[given].astype(np.float32) for array in arrays))


def _draw(
    atlas: Atlas,
    hourly: Hourly,
    edges: tuple[float, ...],
    spots: Sequence[Spot],
    forecast: Forecast,
    persistence: bool,
) -> tuple[Rows, Rows]:
    origin, horizons = forecast.origin, list(forecast.horizons)
    last = atlas.last_before(origin + 1)
    sheet = last and atlas.sheet(last.hour // DAY)
    if sheet is None:
        return [], []
    heard = {spot.place: i for i, spot in enumerate(spots) if forecast.silent_h[i] <= SILENT_HOURS}
    members = [i for i, spot in enumerate(sheet.spots) if spot.place in heard]
    stations = [heard[sheet.spots[i].place] for i in members]
    value, lower, upper = (array[stations].T for array in (forecast.value, *forecast.interval(90)))
    surface = draw(sheet.recipe, sheet.grid, sheet.points[members], value, (lower, upper))
    before = atlas.lead_in(hourly, sheet.grid, origin + 1)
    if persistence and before:
        # Its flat line would count as never falling, and pass for a build-up: T stands, as the values do.
        duration = np.tile(before[1], (len(horizons), 1))
    else:
        duration = _durations(surface.value, horizons, edges, before)
    return atlas.rows([origin + h for h in horizons], origin, sheet, surface, duration, edges)


def _durations(
    values: Values, horizons: list[int], edges: tuple[float, ...], before: tuple[Values, Hours] | None
) -> Hours:
    if len(horizons) < horizons[-1]:
        # T counts hours, so it is followed along straight lines between the horizons.
        start = np.where(np.isnan(before[0]), values[0], before[0]) if before else values[0]
        line = make_interp_spline([0, *horizons], np.vstack([start, values]), k=1, check_finite=False)
        values = line(np.arange(horizons[-1]) + 1).astype(np.float32)
    return aggregation.durations(values, edges, before)[np.array(horizons) - 1]
