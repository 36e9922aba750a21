"""Checks that refuse a routine before it starts."""

import math
from datetime import date

from vocsense_core.errors import VocsenseError
from vocsense_core.times import to_datetime
from vocsense_edge.control import Request
from vocsense_edge.measuring.gauges import Gauge

_LEAST_SPAN = 10  # zero limits


def check_sensor(kind: str, gauge: Gauge, now: float) -> None:
    name = gauge.quantity
    if gauge.fault:
        raise VocsenseError(f"The {name} sensor has a fault: {gauge.fault}.")
    if gauge.warm_at_s > now:
        minutes = math.ceil((gauge.warm_at_s - now) / 60)
        raise VocsenseError(f"The {name} sensor is warming up: try again in {minutes} min.")
    if kind in ("span", "capture") and not gauge.zeroed:
        raise VocsenseError(f"The {name} sensor has no zero yet: run `vocsense edge zero {name}`.")
    if kind == "capture" and not gauge.spanned:
        raise VocsenseError(f"The {name} sensor has no span yet: run `vocsense edge span {name}`.")


def check_gases(request: Request, zero_limit_ppb: float, time_ms: int) -> None:
    levels, least = [gas.ppb for gas in request.gases], _LEAST_SPAN * zero_limit_ppb
    if request.kind == "multipoint" and (levels.count(0) != 1 or len(set(levels)) < 3):
        raise VocsenseError("A multipoint needs zero gas once, and at least two other concentrations.")
    top = max(levels)
    if top < least and (request.kind in ("span", "multipoint") or (request.kind == "check" and top)):
        raise VocsenseError(f"The gas must be at least {least:g} ppb, not {top:g}: 1 ppm is 1000 ppb.")
    if request.expiry and date.fromisoformat(request.expiry) < to_datetime(time_ms).date():
        raise VocsenseError(f"The cylinder expired on {request.expiry}.")
