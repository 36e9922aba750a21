"""Maps, and the timeline that runs from the past into the forecast."""

from fastapi import APIRouter

from vocsense_core.times import DAY_MS
from vocsense_gateway.maps import queries
from vocsense_gateway.reports import map_view
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.times import Time, ms, period

router = APIRouter(prefix="/api", tags=["maps"])


@router.get("/maps")
def layers(here: Here) -> list[queries.Layer]:
    """What is mapped: one entry for each grid and quantity."""
    return queries.layers(here.store)


@router.get("/map")
def map_of(here: Here, quantity: str, grid: str | None = None, hour: Time = None) -> map_view.Map:
    """Boxes, wind and cells for an hour, measured or forecast. Without `hour`, from the newest readings."""
    return map_view.map_view(here.site, here.store, quantity, grid, ms(hour))


@router.get("/timeline")
def timeline(
    here: Here, quantity: str, grid: str | None = None, start: Time = None, end: Time = None
) -> map_view.Timeline:
    """Each box's complete hourly means, as the map uses them, and the region's aggregation index."""
    asked = period(start, end, here.store.now_ms(), usual_ms=2 * DAY_MS, longest_ms=31 * DAY_MS)
    return map_view.timeline(here.store, quantity, grid, *asked)
