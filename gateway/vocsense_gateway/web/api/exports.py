"""CSV and GeoJSON downloads."""

from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query
from fastapi.responses import Response, StreamingResponse

from vocsense_analysis.tables import table_text
from vocsense_core.times import DAY_MS
from vocsense_gateway.reports import exports, geojson, openair
from vocsense_gateway.reports.leak_masses import leak_table
from vocsense_gateway.web.context import Context, Here
from vocsense_gateway.web.times import Time, ms, period

router = APIRouter(prefix="/api/export", tags=["exports"])

MOST_ROWS = 2_000_000


class _Csv(StreamingResponse):
    media_type = "text/csv"


class GeoJson(Response):
    media_type = "application/geo+json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


@dataclass(frozen=True)
class Size:
    most_rows: int


@dataclass(frozen=True)
class _Extract:
    selection: exports.Selection
    resolution: exports.Resolution
    most_rows: int


def _extract(
    here: Here,
    box: Annotated[list[str], Query(default_factory=list, description="Repeat for several; all if none.")],
    quantity: Annotated[
        list[str], Query(default_factory=list, description="Repeat for several; all if none.")
    ],
    start: Time = None,
    end: Time = None,
    resolution: exports.Resolution = "hour",
) -> _Extract:
    asked = period(start, end, here.store.now_ms(), usual_ms=7 * DAY_MS)
    selection = exports.Selection(tuple(dict.fromkeys(box)), tuple(dict.fromkeys(quantity)), *asked)
    rows = exports.most_rows(here.store, resolution, selection)
    if rows > MOST_ROWS:
        raise HTTPException(
            422,
            f"That could be {rows:,} rows, and the limit is {MOST_ROWS:,}: "
            "choose a shorter period or fewer boxes, or use `vocsense gateway export`.",
        )
    return _Extract(selection, resolution, rows)


Extract = Annotated[_Extract, Depends(_extract)]


@router.get("/size")
def export_size(extract: Extract) -> Size:
    """How many rows an export could have, or the refusal that it would get."""
    return Size(extract.most_rows)


@router.get("/series.csv", response_class=_Csv)
def series_csv(
    here: Here,
    extract: Extract,
    unit: Annotated[
        list[str], Query(default_factory=list, description="As `voc=ug/m3 as benzene`. Repeatable.")
    ],
    layout: Literal["vocsense", "openair"] = "vocsense",
    detail: bool = False,
) -> _Csv:
    """A row for each box and time. `detail` adds flags, uncertainty and calibration ids to means."""
    store = here.store.in_units(exports.parse_units(unit))
    if extract.resolution == "reading":
        frames = exports.reading_frames(store, extract.selection)
        frames = map(openair.without_left_out, frames) if layout == "openair" else frames
    else:
        frames = exports.means_frames(store, extract.resolution, extract.selection, detail=detail)
    frames = map(openair.for_openair, frames) if layout == "openair" else frames
    texts = (table_text(frame, header=i == 0) for i, frame in enumerate(frames))
    # The first part is made now, while a failure can still be answered as one.
    return _Csv(chain([next(texts, "")], texts), headers=attachment(here, f"{extract.resolution}s.csv"))


@router.get("/leaks.csv", response_class=_Csv)
def leaks_csv(here: Here, start: Time = None, end: Time = None) -> _Csv:
    """A row for each leak of the period. Rates are in kg/h, and masses in kg within the period."""
    table = leak_table(here.site, here.store, *period(start, end, here.store.now_ms(), usual_ms=7 * DAY_MS))
    return _Csv([table_text(table)], headers=attachment(here, "leaks.csv"))


@router.get("/boxes.geojson", response_class=GeoJson)
def boxes_geojson(here: Here) -> GeoJson:
    """A point for each box with a place. Only current values that count are given."""
    return GeoJson(geojson.boxes_geojson(here.site, here.store), headers=attachment(here, "boxes.geojson"))


@router.get("/map.geojson", response_class=GeoJson)
def map_geojson(here: Here, quantity: str, grid: str | None = None, hour: Time = None) -> GeoJson:
    """A polygon for each unmasked cell of an hour's map, or of the newest readings."""
    found = geojson.map_geojson(here.site, here.store, quantity, grid, ms(hour))
    return GeoJson(found, headers=attachment(here, "map.geojson"))


def attachment(here: Context, name: str) -> dict[str, str]:
    prefix = "vocsense-simulated" if exports.has_simulated(here.store, exports.Selection()) else "vocsense"
    return {"Content-Disposition": f'attachment; filename="{prefix}-{name}"'}
