"""What every page needs: how the site is set up, and how it stands now."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter

from vocsense_core import __version__
from vocsense_core.flags import TABLE, Use, flag_names
from vocsense_core.units import WEATHER_UNITS, split_unit
from vocsense_gateway.alarms import queries as alarms
from vocsense_gateway.alarms.delivery.queue import RouteFault, route_faults
from vocsense_gateway.maps import queries as maps
from vocsense_gateway.reports.fleet import fleet
from vocsense_gateway.web.access import Viewer
from vocsense_gateway.web.accounts import Visitor
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.monitoring import faults_of

router = APIRouter(prefix="/api", tags=["site"])

PLOTLY = f"plotly-{version('plotly')}.min.js"  # named by version, so that browsers may keep it for good


@dataclass(frozen=True)
class Level:
    value: float
    boxes: tuple[str, ...]  # none means all


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str
    gas: str  # that it is expressed as; empty where its name says
    levels: list[Level]


@dataclass(frozen=True)
class FlagMeaning:
    name: str
    bit: int
    counts: bool  # in means
    alarms: bool  # may still raise one
    meaning: str


@dataclass(frozen=True)
class SiteFacts:
    name: str
    zone: str
    version: str
    visitor: Visitor
    quantities: list[Quantity]
    flags: list[FlagMeaning]
    longest_shelf_hours: float
    tiles: str
    tiles_credit: str
    plotly: str


@dataclass(frozen=True)
class Status:
    """`now` is the gateway's clock. `calling` are the unacknowledged incidents above low priority."""

    now: float
    simulated: bool
    quantities: int
    boxes: int
    boxes_reporting: int
    boxes_needing_attention: int
    open_incidents: int
    calling: list[alarms.Incident]
    faults: list[str]
    failing_routes: list[RouteFault]
    warnings: list[str]


@router.get("/site")
def site(here: Here, visitor: Viewer) -> SiteFacts:
    """Quantities come with total VOC first and weather last, each with its unit and alarm levels."""
    settings, units = here.site.settings, here.store.units.all()
    names = sorted(units, key=lambda name: (name != "voc", name in WEATHER_UNITS))

    def levels(name: str) -> list[Level]:
        return [
            Level(value, one.boxes)
            for value, one in settings.alarms.levels_in(name, units[name], here.store.celsius)
        ]

    return SiteFacts(
        settings.name,
        settings.zone,
        __version__,
        visitor,
        [Quantity(name, *split_unit(units[name]), levels(name)) for name in names],
        [
            FlagMeaning(flag_names(flag)[0], flag, Use.MEANS in uses, Use.ALARMS in uses, text)
            for flag, (uses, text) in TABLE.items()
        ],
        settings.alarms.longest_shelf_hours,
        settings.web.tiles,
        settings.web.tiles_credit,
        PLOTLY,
    )


@router.get("/status")
def status(here: Here) -> Status:
    with here.store.read():
        every, incidents = fleet(here.site, here.store), alarms.open_incidents(here.store)
        quantities, problems = len(here.store.units.all()), maps.problems(here.store)
    boxes = [box for box in every if box.in_service]
    return Status(
        here.store.clock(),
        any(box.latest and box.latest.simulated for box in every),
        quantities,
        len(boxes),
        sum(box.reporting for box in boxes),
        sum(bool(box.concerns) for box in boxes),
        len(incidents),
        [one for one in incidents if one.state == "unacknowledged" and one.priority != "low"],
        faults_of(here.vitals()),
        route_faults(here.store),
        here.site.settings.alarms.warnings() + problems,
    )


@router.get("/outlines")
def outlines(here: Here) -> dict[str, Any]:
    """The site's outlines, as GeoJSON."""
    return here.outlines
