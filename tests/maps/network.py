"""A small simulated network, fed to a real store by the hour."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from sqlalchemy import select

from vocsense_analysis.projection import Projection
from vocsense_gateway.forecasts.latest import latest_forecast
from vocsense_gateway.forecasts.scoring import issued_codec
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.maps import queries
from vocsense_gateway.reports.map_view import hour_frame
from vocsense_gateway.runtime.cycle import ForecastCycle
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables

START = 20_000 * 24  # a midnight, in hours since 1970
HERE = Projection(51.9, 4.3)
FENCE = {f"fence-{i}": (500 * np.cos(i * np.pi / 4), 500 * np.sin(i * np.pi / 4)) for i in range(8)}


def seconds(hour):
    return (START + hour) * 3600


def air(hours, boxes=8, seed=0):
    """(hours, boxes) in µg/m³: a daily cycle, slow regional weather, a gradient and local noise."""
    random, time = np.random.default_rng(seed), np.arange(hours)[:, None]
    weather = np.convolve(random.normal(0, 0.06, hours + 23), np.ones(24), "valid")[:, None]
    shape = 0.6 * np.sin(time * np.pi / 12) + weather + 0.3 * np.cos(np.arange(boxes) * np.pi / 4)
    return (50 * np.exp(shape + random.normal(0, 0.05, (hours, boxes)))).round(2)


def table(first, values, names=FENCE, quantity="voc"):
    values = np.asarray(values, float)
    times = pd.to_datetime(seconds(first + np.arange(len(values))).repeat(len(names)), unit="s", utc=True)
    return pd.DataFrame(
        {"time": times, "station": list(names) * len(values), quantity: values.ravel()}
    ).dropna()


class Network:
    """Hours count from START."""

    def __init__(self, folder, places=FENCE, **settings):
        self.site, self.now = Site.create(folder, **settings), seconds(0)
        self.store = self.site.open_store(lambda: self.now)
        for box, point in places.items():
            self.place(box, point)
        self.restart()

    def restart(self):
        self.site = Site(self.site.folder)
        self.cycle = ForecastCycle(self.site, self.store)

    def place(self, box, point, since=-START, **options):
        self.store.places.add(
            box, *map(float, HERE.to_degrees(point)), round(seconds(since) * 1000), **options
        )

    def add(self, first, values, names=FENCE, quantity="voc", unit="µg/m³"):
        self.now = max(self.now, seconds(first + len(values) - 1))
        import_series(self.store, table(first, values, names, quantity), {quantity: unit})

    def run(self, hour):
        self.now = seconds(hour)
        self.store.rollups.catch_up()
        self.cycle.catch_up(round(self.now * 1000))

    def frame(self, hour, levels=(), grid="site", quantity="voc"):
        return hour_frame(self.store, grid, quantity, seconds(hour), levels)

    def latest(self, quantity="voc", levels=(), box=None):
        """The newest forecast, of every box or of one; None where there is none."""
        found = latest_forecast(self.store, quantity)
        forecast = found and found.latest.forecast
        if not found or box not in (None, *forecast.stations):
            return None
        row = slice(None) if box is None else forecast.stations.index(box)
        if np.isnan(forecast.value[row]).all():
            return None
        lower, upper = ({c: forecast.interval(c)[side][row] for c in (90, 95, 99)} for side in (0, 1))
        return SimpleNamespace(
            **found._asdict(),
            origin=forecast.origin * 3600,
            stations=forecast.stations,
            forecast=forecast,
            hours=found.latest.hours,
            unit=found.latest.unit,
            value=forecast.value[row],
            lower=lower,
            upper=upper,
            chance={level: forecast.probability(level)[row] for level in levels},
        )

    def issued(self, hour):
        """What each model said from that hour."""
        with self.store.read() as connection:
            query = select(tables.issued.c.forecast).where(tables.issued.c.origin == START + hour)
            return [issued_codec.decode(data) for data in connection.scalars(query)]

    def trend(self, end, grid="site", quantity="voc"):
        return queries.trend(self.store, grid, quantity, seconds(0), seconds(end))


def at(frame, point, layer=None):
    """The frame's value at a point, or that of another of its layers; NaN off the grid."""
    cell = frame.grid.cell_of(frame.grid.projection.to_metres(*HERE.to_degrees([point])))[0]
    return (frame.value if layer is None else layer).ravel()[cell] if cell >= 0 else np.nan
