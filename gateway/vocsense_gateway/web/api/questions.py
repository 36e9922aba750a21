"""Whether a smell was the site's, and which leaks its boxes would find."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse, Response

from vocsense_analysis.leaks.complaint import ROUGHLY_MINUTES, Complaint
from vocsense_core.times import DAY_HOURS, DAY_MS
from vocsense_gateway.leaks.questions import USUAL_WIND_DAYS, Covered, covered
from vocsense_gateway.reports.complaint_page import complaint_page
from vocsense_gateway.reports.complaint_view import ComplaintView, complaint_view
from vocsense_gateway.reports.coverage_page import coverage_page
from vocsense_gateway.reports.coverage_view import CoverageView, coverage_geojson, coverage_view
from vocsense_gateway.web.api.exports import GeoJson, attachment
from vocsense_gateway.web.api.reports import SANDBOX
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.times import Time, ms, period

router = APIRouter(prefix="/api", tags=["leaks"])


def _answered(
    here: Here,
    latitude: float,
    longitude: float,
    time: Time = None,
    minutes: Annotated[int, Query(description="How far the time may be out.")] = ROUGHLY_MINUTES,
) -> ComplaintView:
    time_ms = ms(time)
    time_s = (here.store.now_ms() if time_ms is None else time_ms) // 1000
    return complaint_view(here.site, here.store, Complaint(latitude, longitude, time_s, minutes))


def _covered(
    here: Here,
    hours: Annotated[int, Query(description="Within which a leak is to be found.")] = DAY_HOURS,
    box: Annotated[str | None, Query(description="Of the group that holds this box.")] = None,
    start: Time = None,
    end: Time = None,
) -> Covered:
    asked = period(start, end, here.store.now_ms(), usual_ms=USUAL_WIND_DAYS * DAY_MS)
    return covered(here.site, here.store, *asked, hours, box)


@router.get("/complaint")
def complaint(view: Annotated[ComplaintView, Depends(_answered)]) -> ComplaintView:
    """Whether a smell at a place and a time came from the site, with the air's path and the boxes' rises."""
    return view


@router.get("/complaint/report", response_class=HTMLResponse)
def complaint_report(here: Here, view: Annotated[ComplaintView, Depends(_answered)]) -> HTMLResponse:
    """The same, on one page to print."""
    return HTMLResponse(complaint_page(here.site, view).html(), headers=SANDBOX)


@router.get("/coverage")
def coverage(here: Here, found: Annotated[Covered, Depends(_covered)]) -> CoverageView:
    """The smallest leak found at each spot in the period's winds, and the best place for another box."""
    return coverage_view(here.site, here.store, found)


@router.get("/coverage/report", response_class=HTMLResponse)
def coverage_report(here: Here, found: Annotated[Covered, Depends(_covered)]) -> HTMLResponse:
    """The same, ready to print."""
    page = coverage_page(here.site, coverage_view(here.site, here.store, found))
    return HTMLResponse(page.html(), headers=SANDBOX)


@router.get("/export/coverage.geojson", response_class=GeoJson)
def coverage_file(here: Here, found: Annotated[Covered, Depends(_covered)]) -> Response:
    """A polygon for each cell, and a point for each piece of equipment and for another box."""
    features = coverage_geojson(found, coverage_view(here.site, here.store, found))
    return GeoJson(features, headers=attachment(here, "coverage.geojson"))
