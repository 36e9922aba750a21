"""What is said about an incident: its title, and the message that every route carries."""

import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from typing import Any

from vocsense_analysis.leaks.estimate import Range, rounded
from vocsense_core.spelling import amount
from vocsense_core.times import MINUTE_MS, to_datetime
from vocsense_core.units import split_unit
from vocsense_gateway.alarms.rules.episodes import Alarm
from vocsense_gateway.alarms.rules.incidents import Event, Incident, Surroundings
from vocsense_gateway.alarms.rules.leaks import Leak, Origin
from vocsense_gateway.config.alarms import RAIL_LEVEL, RANK, Priority

# kind: its priority, and its name in a title
CONDITIONS: dict[str, tuple[Priority, str]] = {
    "forecast": ("medium", "Forecast to pass a level"),
    "aggregation": ("low", "High aggregation"),
    "silent": ("medium", "Silent"),
    "fault": ("medium", "Sensor fault"),
    "blind": ("medium", "Possibly blind"),
    "unwatched": ("medium", "Not watching"),
    "failed_check": ("medium", "Failed check"),
    "drift": ("low", "Drifting from its neighbours"),
    "missed_events": ("medium", "Missing events that its neighbours see"),
    "reference_drift": ("low", "Drifting from the reference"),
    "overdue": ("low", "Calibration overdue"),
    "certificate": ("medium", "Certificate expiring"),
    "disk": ("medium", "Disk filling"),
    "disk_full": ("high", "Disk full, so no leak can be seen"),
    "outage": ("high", "No leak can be heard"),
    "setup": ("medium", "A level cannot be applied"),
    "leak_setup": ("low", "Leak finding is hindered"),
    "route": ("medium", "Alarms are not getting through"),
}
_MOST_NAMED = 20
_STALE_MS = 5 * MINUTE_MS  # gas that was last seen longer ago is not spoken of as present


@dataclass(frozen=True, slots=True, kw_only=True)
class LeakFacts:
    id: int
    gas: str
    latitude: float | None = None
    longitude: float | None = None
    radius_m: float | None = None
    outside: bool
    equipment: str | None
    probability: float | None
    rate_kg_h: Range | None
    mass_kg: Range | None
    doubt: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    format: int = 1
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same in every retry
    event: str
    time: datetime
    site: str = ""
    title: str
    page: bool = False  # someone should answer
    renewed: bool = False  # even if they have answered an earlier page
    closed: bool = False
    priority: Priority
    incident: int | None = None
    kind: str = ""
    quantity: str = ""
    boxes: list[str] = field(default_factory=list)  # the worst first
    start: datetime | None = None
    end: datetime | None = None
    end_measured: bool | None = None
    last_seen: datetime | None = None  # where that was a while ago, and no end is known
    peak: float | None = None
    level: float | None = None
    unit: str = ""
    gas: str = ""
    details: list[str] = field(default_factory=list)
    reason: str = ""
    who: str = ""
    note: str = ""
    link: str = ""
    sentence: str = ""  # of its leak
    leak: LeakFacts | None = None

    def subject(self) -> str:
        label = self.priority.upper() if self.page else self.event.capitalize()
        if self.event == "ended" and self.end_measured is False:
            label = "End unknown"
        return " ".join(
            f"[{self.site}] {label}: {self._gist() or self.title}".split()
        )  # a header is one line

    def below_subject(self, zone: tzinfo) -> str:
        """The body, where a service shows it in one text with the subject."""
        return self.body(zone).removeprefix(self._gist()).strip()

    def _gist(self) -> str:
        return self.sentence.removesuffix(self.leak.doubt).strip() if self.leak else ""

    def body(self, zone: tzinfo) -> str:
        """The boxes come last, as a service may cut it short."""
        times = [("Began", self.start), ("Last seen", self.last_seen)]
        times.append(("End not measured. Last seen" if self.end_measured is False else "Ended", self.end))
        by = f" by {self.who}" if self.who else ""
        lines = [
            self.sentence,
            self.title if self.sentence and self.kind == "level" else "",
            f"Incident {self.incident} {self.event}{by}" if self.incident else "",
            self.reason,
            self.note,
        ]
        lines += [f"{label} {time.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}" for label, time in times if time]
        return "\n".join([*filter(None, [*lines, self.link]), "", *self.details]).strip() or self.title


def worst_first(alarms: Iterable[Alarm]) -> list[Alarm]:
    """For showing: the level that stands in for a missing one is left out."""
    shown = [replace(a, level=None) if a.level == RAIL_LEVEL else a for a in alarms]
    return sorted(shown, key=lambda a: (-RANK[a.priority], -(a.peak or 0), -(a.level or 0), not a.active))


def leading_first(incident: Incident, celsius: float) -> list[Alarm]:
    """A page names first where the gas is now."""

    def rank(alarm: Alarm) -> tuple[int, bool, float]:
        return (
            -RANK[alarm.priority],
            not alarm.active,
            -round(incident.in_unit(alarm, alarm.peak or 0, celsius), 3),
        )

    def level(alarm: Alarm) -> float:
        return -incident.in_unit(alarm, alarm.level or 0, celsius)

    return sorted(sorted(worst_first(incident.alarms), key=level), key=rank)


def title(worst: Alarm, subjects: int) -> str:
    where = worst.subject + (f" and {subjects - 1} more" if subjects > 1 else "")
    if worst.kind != "level":
        return f"{CONDITIONS[worst.kind][1]}: {where}"
    if worst.level is None:
        return f"{worst.quantity} over the sensor's range at {where}"
    damp = ", in damp air" if worst.damp else ""
    return f"{worst.quantity} above {amount(worst.level)} {worst.unit} at {where}{damp}"


def leak_title(quantity: str, leak: Leak | None) -> str:
    if leak is None:
        return f"{quantity} leak, withdrawn"
    if leak.estimate.is_outside:
        return f"{quantity} from outside the fence, seen at {leak.estimate.boxes[0]}"
    name = Origin.of(leak).name
    return (
        f"{quantity} leak, likeliest at {name}"
        if name
        else f"{quantity} leak, seen at {leak.estimate.boxes[0]}"
    )


def about(
    incident: Incident, event: Event, now_ms: int, around: Surroundings, who: str, note: str
) -> Message:
    by_member: dict[str, Alarm] = {}
    for alarm in leading_first(incident, around.celsius):
        by_member.setdefault(alarm.member, alarm)
    named, over = list(by_member.values())[:_MOST_NAMED], incident.end_ms is not None
    leak = incident.leak
    unseen = not (over or (leak and leak.in_sight)) and now_ms - incident.last_ms > _STALE_MS
    stale = unseen and incident.kind in ("level", "leak")
    boxes = [*(alarm.subject for alarm in named), *(leak.estimate.boxes if leak else ())]
    return Message(
        event=event.name,
        time=to_datetime(now_ms),
        title=incident.title,
        page=event.page,
        renewed=event.renewed,
        closed=incident.closed_ms is not None,
        priority=incident.priority,
        incident=incident.id,
        boxes=list(dict.fromkeys(boxes))[:_MOST_NAMED],
        start=to_datetime(incident.start_ms),
        end=to_datetime(incident.last_ms) if over else None,
        end_measured=incident.end_measured if over else None,
        last_seen=to_datetime(incident.last_ms) if stale else None,
        details=[*(_leak_details(leak) if leak else ()), *(_detail(a, over, around.away) for a in named)],
        sentence=leak.sentence(around.zone, now_ms) if leak else "",
        leak=_facts(leak) if leak else None,
        reason=event.reason,
        who=who,
        note=note,
        **_measure(incident),
    )


def sample(alarm: Alarm, now_ms: int) -> Message:
    """For a canister sampler beside the box."""
    (shown,) = worst_first([alarm])
    return Message(
        event="sample",
        time=to_datetime(now_ms),
        title=title(shown, 1),
        priority="high",
        boxes=[alarm.subject],
        start=to_datetime(alarm.start_ms),
        incident=alarm.incident,
        **_measure(shown),
    )


def _facts(leak: Leak) -> LeakFacts:
    estimate, place = leak.estimate, leak.estimate.place
    name, probability = estimate.equipment or (None, None)
    where = (
        {"latitude": place.latitude, "longitude": place.longitude, "radius_m": place.radius} if place else {}
    )
    return LeakFacts(
        id=leak.number,
        gas=leak.gas,
        outside=estimate.is_outside,
        equipment=name,
        probability=probability,
        rate_kg_h=estimate.rate,
        mass_kg=estimate.mass,
        doubt=estimate.doubt,
        **where,
    )


def _leak_details(leak: Leak) -> list[str]:
    estimate, lines = leak.estimate, []
    if place := estimate.place:
        lines.append(f"Within {rounded(place.radius)} m of {place.latitude:.5f}, {place.longitude:.5f}.")
    for name, found, unit in ("Rate", estimate.rate, "kg/h"), ("Mass", estimate.mass, "kg"):
        if found:
            interval = f"{rounded(found.lower90)} to {rounded(found.upper90)}"
            lines.append(f"{name}: {rounded(found.best)} {unit} (90 % interval {interval}).")
    boxes = ", ".join(estimate.boxes[:5]) + " and others" * (len(estimate.boxes) > 5)
    return [*lines, f"Up to {amount(estimate.peak)} {leak.unit} above the baseline, at {boxes}."]


def _detail(alarm: Alarm, over: bool, away: Collection[str]) -> str:
    peak = ""
    if alarm.peak:
        peak = f"{'at least' if alarm.at_least else 'up to'} {amount(alarm.peak)} {alarm.unit}. "
    where = " It is away from its place." if alarm.kind == "level" and alarm.subject in away else ""
    return f"{alarm.subject}{'' if alarm.active or over else ', earlier'}: {peak}{alarm.text}{where}"


def _measure(one: Alarm | Incident) -> dict[str, Any]:
    unit, gas = split_unit(one.unit)
    return {
        "kind": one.kind,
        "quantity": one.quantity,
        "peak": one.peak,
        "level": one.level,
        "unit": unit,
        "gas": gas,
    }
