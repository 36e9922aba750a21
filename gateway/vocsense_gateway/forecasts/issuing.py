"""Running the forecaster on the newest hours, and keeping what it says."""

from collections.abc import Callable, Sequence

import numpy as np
from sqlalchemy import Connection, func, select

from vocsense_analysis.forecast.history import CONTEXT_HOURS, HISTORY_HOURS, NetworkHistory
from vocsense_analysis.forecast.intervals import Tracker
from vocsense_analysis.forecast.runtime import Forecast, Forecaster, Issuer, Persistence
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_gateway.forecasts.latest import LatestForecast, codec
from vocsense_gateway.forecasts.scoring import Issued, issued_codec
from vocsense_gateway.store import tables
from vocsense_gateway.store.hourly import Hourly
from vocsense_gateway.store.places import Position
from vocsense_gateway.store.store import Store


def label(issuer: Issuer) -> str:
    if not isinstance(issuer, Forecaster):
        return "persistence (the last value stands: no trained model is in use)"
    return f"{issuer.method} {issuer.id}" + (" (trained on simulated data)" if issuer.card.simulated else "")


def issue(
    store: Store,
    hourly: Hourly,
    issuer: Issuer,
    positions: Sequence[Position],
    origin: int,
    weather: WeatherForecast | None,
) -> tuple[Forecast, Callable[[Connection], None]]:
    """The forecast from the hours up to `origin`, and a function that stores it.

    Storing one for the same origin again replaces, and never doubles.
    """
    quantity, units = issuer.quantity, store.units.all()
    lengths = {q: HISTORY_HOURS if q == quantity else CONTEXT_HOURS for q in issuer.quantities if q in units}
    history = NetworkHistory(
        origin + 1 - HISTORY_HOURS,
        tuple(position.box for position in positions),
        np.array([position.latitude for position in positions]),
        np.array([position.longitude for position in positions]),
        {q: hourly.values(q, positions, origin + 1 - length, origin + 1) for q, length in lengths.items()},
        units,
        store.celsius,
    )
    latest, issued = tables.latest_forecasts.c, tables.issued.c
    with store.read() as connection:
        state = connection.scalar(select(latest.tracker).where(latest.quantity == quantity))
        last_origin = connection.scalar(select(func.max(issued.origin)).where(issued.quantity == quantity))
    tracker = Tracker.from_bytes(state) if state else Tracker()
    forecast = issuer.issue(history, tracker, weather)
    persistence = isinstance(issuer, Persistence)
    now_ms = store.now_ms()
    row = {"quantity": quantity, "origin": origin, "persistence": persistence}
    newest = codec.encode(
        LatestForecast(forecast, history.latitude, history.longitude, units[quantity], now_ms)
    )
    whole = {**row, "label": label(issuer), "outlook": newest, "tracker": tracker.to_bytes()}
    scale, offset = store.units.from_stored().get(quantity, (1.0, 0.0))
    kept = {
        **row,
        "model": issuer.id,
        "issued_ms": now_ms,
        "forecast": issued_codec.encode(_kept(forecast, positions).converted(1 / scale, -offset / scale)),
    }

    def save(connection: Connection) -> None:
        store.upsert(connection, tables.latest_forecasts, [whole])
        # The origin steps back when its hours are invalidated, and what was said back then must stand.
        if last_origin is None or origin >= last_origin:
            store.upsert(connection, tables.issued, [kept])

    return forecast, save


def withdraw(store: Store, quantity: str) -> None:
    """Stop showing a forecast that no data stand behind any more."""
    with store.write() as connection:
        connection.execute(
            tables.latest_forecasts.delete().where(tables.latest_forecasts.c.quantity == quantity)
        )


def _kept(forecast: Forecast, positions: Sequence[Position]) -> Issued:
    given = np.flatnonzero(np.isfinite(forecast.value).any(axis=1)).tolist()
    arrays = forecast.value, *forecast.interval(90), forecast.persistence
    places = tuple(positions[i].place for i in given)
    return Issued(places, forecast.horizons, *(array[given].astype(np.float32) for array in arrays))
