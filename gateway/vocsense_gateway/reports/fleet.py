"""The fleet as pages show it: each box's health, place and newest reading. Times are Unix seconds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from vocsense_core.times import HOUR_S
from vocsense_gateway.alarms import queries as alarms
from vocsense_gateway.alarms.rules.messages import CONDITIONS
from vocsense_gateway.health.findings import BoxStatus, Severity
from vocsense_gateway.health.status import assess
from vocsense_gateway.reports.latest import Latest, latest_reading
from vocsense_gateway.reports.numbers import seconds
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

State = Literal["alarm", "warning", "ok", "imported", "revoked"]  # the worst first
_DRIFTS = ("drift", "reference_drift", "missed_events")


@dataclass(frozen=True)
class Concern:
    severity: Severity
    topic: str
    text: str


@dataclass(frozen=True)
class Report:
    """What a box last said of itself. `backlog` and `clock_ahead` are seconds."""

    time: float
    software: str
    backlog: float
    failing: dict[str, str]
    clock_trusted: bool
    clock_ahead: float | None
    disk_free_bytes: int
    checks_due: dict[str, float]
    certificate_expires: float | None
    models: dict[str, str]


@dataclass(frozen=True)
class Place:
    longitude: float
    latitude: float


@dataclass(frozen=True)
class Box:
    """A station that has only imported data is `imported`, and one `away` is off the map for co-location."""

    name: str
    state: State
    concerns: list[Concern]
    place: Place | None
    away: bool
    heard: float | None
    latest: Latest | None
    health: Report | None
    drift: list[str]
    watch: dict[str, str]  # for each quantity that has a level: "watching", or why not

    @property
    def in_service(self) -> bool:
        return self.state not in ("imported", "revoked")

    @property
    def reporting(self) -> bool:
        return bool(self.latest and self.latest.current)


@dataclass(frozen=True)
class BoxDetail(Box):
    quantities: list[str]
    data_end: float | None  # of the last hour that has any


def fleet(site: Site, store: Store) -> list[Box]:
    """Every box and station, worst first."""
    with store.read():
        boxes = _described(store, assess(site, store, store.now_ms()))
    return sorted(
        boxes, key=lambda b: (get_args(State).index(b.state), b.reporting, -len(b.concerns), b.name)
    )


def box_detail(site: Site, store: Store, name: str) -> BoxDetail:
    with store.read():
        store.boxes.require(name)
        (box,) = _described(store, (one for one in assess(site, store, store.now_ms()) if one.name == name))
        spans = {quantity: store.means.span(quantity, [name]) for quantity in store.units.all()}
    measured = [q for q, span in spans.items() if span or (box.latest and q in box.latest.values)]
    end_ms = max((span[1] for span in spans.values() if span), default=None)
    return BoxDetail(**vars(box), quantities=measured, data_end=seconds(end_ms))


def _described(store: Store, statuses: Iterable[BoxStatus]) -> list[Box]:
    units, active, boxes = store.units.all(), alarms.active_alarms(store), []
    for box in statuses:
        drifts = [alarm for alarm in active.get(box.name, ()) if alarm.kind in _DRIFTS]
        concerns = [Concern(one.severity, one.topic, one.summary) for one in box.findings]
        state: State
        if box.service == "box" or concerns:
            concerns += dict.fromkeys(Concern("warning", "drift", CONDITIONS[one.kind][1]) for one in drifts)
            concerns.sort(key=lambda concern: concern.severity != "alarm")
            state = concerns[0].severity if concerns else "ok"
        else:
            state = box.service
        where = box.place and box.place.coordinates
        place, away = Place(where[1], where[0]) if where else None, bool(box.place and box.place.away)
        latest, heard = latest_reading(store, box, units), seconds(box.heard_ms)
        boxes.append(
            Box(
                box.name,
                state,
                concerns,
                place,
                away,
                heard,
                latest,
                _report(box),
                [d.text for d in drifts],
                box.watch(),
            )
        )
    return boxes


def _report(box: BoxStatus) -> Report | None:
    if (report := box.report) is None or box.report_ms is None:
        return None
    return Report(
        (min(report.time_ms, box.report_ms) if report.clock_trusted else box.report_ms) / 1000,
        report.software,
        report.backlog_hours * HOUR_S,
        report.failing,
        report.clock_trusted,
        box.clock_ahead_ms / 1000 or None,
        report.disk_free_bytes,
        {quantity: due_ms / 1000 for quantity, due_ms in report.checks_due_ms.items()},
        seconds(report.certificate_expires_ms),
        report.models,
    )
