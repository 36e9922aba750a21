"""Certificates, reports and the audit log."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import HTMLResponse

from vocsense_core.times import DAY_MS
from vocsense_gateway.reports.box_history import BoxHistory, box_history
from vocsense_gateway.reports.certificates import certificate
from vocsense_gateway.reports.period import LONGEST_DAYS, period_report
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.times import Time, ms, period

router = APIRouter(prefix="/api", tags=["record"])

MOST_BOX_DAYS = 2500
# These pages carry their own scripts, so they run apart from the dashboard, with no login and no network.
SANDBOX = {
    "Content-Security-Policy": "sandbox allow-scripts allow-modals; default-src 'none'; "
    "frame-ancestors 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:",
    "Cross-Origin-Opener-Policy": "unsafe-none",  # browsers open no sandboxed page under any other
}


@dataclass(frozen=True)
class Change:
    time: float
    who: str
    action: str
    subject: str
    detail: str


@router.get("/boxes/{box:path}/history")
def history(here: Here, box: str) -> BoxHistory:
    """Calibrations, sensitivity over time, and starts, gaps, flagged periods and moves."""
    return box_history(here.site, here.store, box)


@router.get("/boxes/{box:path}/certificate", response_class=HTMLResponse)
def routine_certificate(here: Here, box: str, routine: str) -> HTMLResponse:
    """A routine's certificate, ready to print."""
    return HTMLResponse(certificate(here.site, here.store, box, routine).html(), headers=SANDBOX)


@router.get("/report", response_class=HTMLResponse)
def report(here: Here, start: Time = None, end: Time = None) -> HTMLResponse:
    """The report of a period, ready to print."""
    start_ms, end_ms = period(
        start, end, here.store.now_ms(), usual_ms=DAY_MS, longest_ms=LONGEST_DAYS * DAY_MS
    )
    if len(here.store.boxes.names()) * (end_ms - start_ms) > MOST_BOX_DAYS * DAY_MS:
        refusal = (
            f"A report here covers up to {MOST_BOX_DAYS:,} box-days: use `vocsense gateway report` for more."
        )
        raise HTTPException(422, refusal)
    return HTMLResponse(period_report(here.site, here.store, start_ms, end_ms).html(), headers=SANDBOX)


@router.get("/audit")
def audit(here: Here, end: Time = None, limit: Annotated[int, Query(ge=1, le=5000)] = 100) -> list[Change]:
    """Who changed what, newest first."""
    found = reversed(here.store.audit.entries(end_ms=ms(end), limit=limit))
    return [Change(one.time_ms / 1000, one.who, one.action, one.subject, one.detail) for one in found]
