"""The fleet, each box, and its series."""

from typing import Annotated

from fastapi import APIRouter, Query

from vocsense_core.times import DAY_MS
from vocsense_gateway.reports import fleet as view
from vocsense_gateway.reports.series import Series, box_series
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.times import Time, period

router = APIRouter(prefix="/api", tags=["boxes"])
_LONGEST_MS = 3 * 366 * DAY_MS


@router.get("/boxes")
def fleet(here: Here) -> list[view.Box]:
    """Every box and station, worst first."""
    return view.fleet(here.site, here.store)


@router.get("/boxes/{box:path}/series")
def series(
    here: Here,
    box: str,
    quantity: str,
    start: Time = None,
    end: Time = None,
    points: Annotated[int, Query(ge=10, le=10_000)] = 1500,
) -> Series:
    """A box's values, thinned to about `points`, with the peaks and troughs of all that each point covers."""
    asked = period(start, end, here.store.now_ms(), usual_ms=DAY_MS, longest_ms=_LONGEST_MS)
    return box_series(here.store, box, quantity, *asked, points)


@router.get("/boxes/{box:path}")
def one_box(here: Here, box: str) -> view.BoxDetail:
    return view.box_detail(here.site, here.store, box)
