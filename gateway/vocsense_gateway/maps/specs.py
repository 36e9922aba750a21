"""Which quantities a site maps, and in which bands."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vocsense_analysis.aggregation import PUBLISHED_EDGES, edges_from_history
from vocsense_core.times import DAY_HOURS, HOUR_MS
from vocsense_core.units import UG_M3, VOC_SPECIES, conversion
from vocsense_gateway.config.forecast import Bands, ForecastSettings, GridSettings
from vocsense_gateway.site import Site
from vocsense_gateway.store.hourly import Hourly
from vocsense_gateway.store.store import Store

BandSource = Literal["set", "published", "history"]

# The paper drew its edges for total VOC, from those of PM2.5. They say nothing of a single species.
_PUBLISHED_FOR = ("voc", "pm25")
_SPECIES = (*VOC_SPECIES, "hcho", "nmhc")
_BAND_HISTORY_HOURS = 28 * DAY_HOURS


@dataclass(frozen=True)
class MapSpec:
    """What a quantity's maps depend on besides the data. When it changes, they are all drawn again."""

    quantity: str
    unit: str
    grids: tuple[GridSettings, ...]
    edges: tuple[float, ...]
    edges_source: BandSource
    edges_hours: int = 0  # of the history behind the edges


def mapped_quantities(
    settings: ForecastSettings, measured: Collection[str], modelled: Collection[str]
) -> list[str]:
    wanted = settings.quantities
    if wanted is None:
        wanted = ("voc", *modelled, *settings.bands, *_SPECIES, "pm25")
    return [quantity for quantity in dict.fromkeys(wanted) if quantity in measured]


def spec_of(
    site: Site, store: Store, hourly: Hourly, quantity: str, unit: str, closed: int, former: MapSpec | None
) -> MapSpec:
    settings = site.settings.forecast
    bands = settings.bands.get(quantity)
    if bands is None and quantity not in _PUBLISHED_FOR:
        if former and (former.edges_source != "history" or former.unit != unit):
            former = None
        # Bands must hold still to mean anything: they follow a young site only as its history doubles.
        wanted = 2 * former.edges_hours if former else 1
        span = store.means.span(quantity) if wanted <= _BAND_HISTORY_HOURS else None
        if span:
            end = min(span[1] // HOUR_MS, closed)
            values = hourly.values(quantity, store.places.positions(), end - _BAND_HISTORY_HOURS, end)
            hours = int(np.isfinite(values).any(axis=1).sum())
            if hours >= wanted and (edges := edges_from_history(values)):
                return MapSpec(quantity, unit, settings.grids, edges, "history", hours)
        if former:
            return MapSpec(quantity, unit, settings.grids, former.edges, "history", former.edges_hours)
    given = bands or Bands(edges=PUBLISHED_EDGES, unit=UG_M3)
    scale, offset = conversion(quantity, given.unit, unit, celsius=site.settings.celsius)
    edges = tuple(edge * scale + offset for edge in given.edges)
    return MapSpec(quantity, unit, settings.grids, edges, "set" if bands else "published")
