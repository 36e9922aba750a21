"""The answer to a complaint, as the dashboard, the command and the printed page show it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vocsense_analysis.leaks.complaint import Complaint, Verdict
from vocsense_analysis.leaks.estimate import compass, rounded
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.smell import VANE_ERROR
from vocsense_analysis.sources.series import Floats
from vocsense_core.times import HOUR_S, MINUTE_S
from vocsense_core.units import split_unit
from vocsense_gateway.leaks.questions import Answered, answered
from vocsense_gateway.reports.exports import Selection, has_simulated
from vocsense_gateway.reports.numbers import Numbers, number, numbers
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

type Line = list[tuple[float, float]]  # longitude and latitude

_CHARTED = 3  # boxes on each side
_AROUND_S = HOUR_S
NO_FENCE = "The site's outlines have no fence, so it is taken to be what its boxes and equipment enclose."


@dataclass(frozen=True)
class BoxSeen:
    """While that air crossed the site. `rise` is the highest above its baseline, and null if it was down."""

    name: str
    longitude: float
    latitude: float
    side: Literal["upwind", "downwind"] | None
    on_path: bool
    rise: float | None
    limit: float | None
    minutes_above: int
    rises: Numbers | None  # at `times`, for the few boxes that tell most


@dataclass(frozen=True)
class SourceArea:
    longitude: float
    latitude: float
    outline: Line


@dataclass(frozen=True)
class ComplaintView:
    """`paths` run back from the place. That air may have been over the site from `crossing[0]` to `[1]`."""

    verdict: Verdict
    reason: str
    longitude: float
    latitude: float
    time: int
    minutes: int
    facts: dict[str, str]
    caveats: list[str]
    quantity: str
    unit: str
    gas: str
    wind_speed: float | None
    wind_direction: float | None
    fence: Line
    paths: list[Line]
    source: SourceArea | None
    crossing: tuple[int, int]
    times: list[int]
    boxes: list[BoxSeen]
    simulated: bool


def line_of(layout: Layout, points: Floats) -> Line:
    north, east = np.round(layout.projection.to_degrees(points), 7).tolist()
    return list(zip(east, north, strict=True))


def fence_of(layout: Layout) -> Line:
    return line_of(layout, np.vstack([layout.fence, layout.fence[:1]]))


def complaint_view(site: Site, store: Store, complaint: Complaint) -> ComplaintView:
    asked = answered(site, store, complaint)
    layout, answer, smell = asked.layout, asked.answer, asked.answer.smell
    quantity = site.settings.alarms.source_quantity
    unit, gas = split_unit(store.units.require(quantity))
    time_s = asked.found.rows.air.time_s
    shown = (time_s >= smell.crossing[0] - _AROUND_S) & (time_s < smell.crossing[1] + _AROUND_S)
    area = answer.source.leak.place if answer.source and answer.source.sightings else None
    return ComplaintView(
        answer.verdict,
        answer.reason,
        complaint.longitude,
        complaint.latitude,
        complaint.time_s,
        complaint.minutes,
        _facts(site, asked),
        _caveats(layout, quantity),
        quantity,
        unit,
        gas,
        number(smell.speed),
        number(smell.direction),
        fence_of(layout),
        [line_of(layout, path) for path in smell.paths],
        SourceArea(area.longitude, area.latitude, area.outline) if area else None,
        smell.crossing,
        time_s[shown].tolist(),
        _boxes(asked, asked.found.excess[shown]),
        has_simulated(store, Selection(layout.names)),
    )


def _boxes(asked: Answered, excess: Floats) -> list[BoxSeen]:
    seen, boxes = asked.answer.smell.seen, []
    charted = [
        one for side in (True, False, None) for one in [o for o in seen if o.upwind is side][:_CHARTED]
    ]
    for one in seen:
        spot = asked.layout.boxes[one.box]
        boxes.append(
            BoxSeen(
                spot.name,
                spot.longitude,
                spot.latitude,
                None if one.upwind is None else "upwind" if one.upwind else "downwind",
                one.on_path,
                number(one.rise),
                number(one.limit),
                one.minutes,
                numbers(excess[:, one.box]) if one in charted else None,
            )
        )
    return boxes


def _facts(site: Site, asked: Answered) -> dict[str, str]:
    complaint, smell = asked.complaint, asked.answer.smell
    where = f"{rounded(smell.metres)} m {compass(smell.bearing)} of the fence"
    wind = "Not recorded"
    if np.isfinite(smell.direction):
        wind = f"From the {compass(smell.direction)} ({smell.direction:.0f}°) at {smell.speed:.1f} m/s"
    elif np.isfinite(smell.speed):
        wind = "Calm"
    if smell.paths:
        wind += f": about {max(smell.travel_s / MINUTE_S, 1):.0f} min from the site's middle"
    working = sum(bool(np.isfinite(one.rise)) for one in smell.seen)
    risen = sum(one.minutes > 0 for one in smell.seen)
    return {
        "Place": f"{complaint.latitude:.5f}, {complaint.longitude:.5f}, "
        + (where if smell.metres else "inside the fence"),
        "Time": f"{site.when(1000 * complaint.time_s)}, give or take {complaint.minutes} min",
        "Wind": wind,
        "Boxes": f"{working} of {len(smell.seen)} had readings, and {risen} rose above the detection limit",
    }


def _caveats(layout: Layout, quantity: str) -> list[str]:
    sensor = "A PID does not see every smell" if quantity == "voc" else f"The boxes measure only {quantity}"
    return [
        f"{sensor}: noses find mercaptans, hydrogen sulphide and amines far below what the boxes detect.",
        f"The path follows the site's own wind, which may be {VANE_ERROR:g}° off, and knows no hills or "
        "buildings.",
        *([] if layout.fence_degrees else [NO_FENCE]),
    ]
