"""What has happened to one box: its routines, wear, starts, gaps, flagged periods and moves."""

from dataclasses import dataclass

from vocsense_core.flags import flag_names
from vocsense_core.records import CommandResult, Event, Gap, Routine
from vocsense_gateway.health.checks import distinct
from vocsense_gateway.health.wear import Wear, wear
from vocsense_gateway.site import Site
from vocsense_gateway.store.records import Stored
from vocsense_gateway.store.store import Store

_MOST_ENTRIES = 200


@dataclass(frozen=True)
class GasResult:
    applied: float
    as_found: float


@dataclass(frozen=True)
class RoutineSummary:
    id: str
    time: float
    kind: str
    quantity: str
    outcome: str
    technician: str
    note: str
    unit: str
    points: list[GasResult]


@dataclass(frozen=True)
class HistoryEntry:
    time: float
    kind: str
    text: str


@dataclass(frozen=True)
class BoxHistory:
    """Routines and entries come newest first."""

    routines: list[RoutineSummary]
    wear: list[Wear]
    entries: list[HistoryEntry]


def box_history(site: Site, store: Store, box: str) -> BoxHistory:
    with store.read():
        routines = distinct(store.records.find(Routine, store.boxes.require(box), limit=_MOST_ENTRIES))
        entries = sorted(_entries(site, store, box), key=lambda entry: -entry.time)[:_MOST_ENTRIES]
        return BoxHistory([_summary(stored) for stored in reversed(routines)], wear(store, box), entries)


def _summary(stored: Stored[Routine]) -> RoutineSummary:
    done = stored.record
    points = [GasResult(point.applied, point.as_found) for point in done.points]
    facts = done.kind, done.quantity, done.outcome, done.technician, done.note, done.unit
    return RoutineSummary(done.id, stored.time_ms / 1000, *facts, points)


def _entries(site: Site, store: Store, box: str) -> list[HistoryEntry]:
    def during(start_ms: int, end_ms: int) -> str:
        return f"from {site.when(start_ms)} to {site.when(end_ms)}"

    find = store.records.find
    found = [(one.time_ms, one.record.kind, one.record.text) for one in find(Event, box, limit=_MOST_ENTRIES)]
    for result in find(CommandResult, box, limit=_MOST_ENTRIES):
        outcome = "command done" if result.record.succeeded else "command failed"
        found.append((result.time_ms, outcome, result.record.text))
    for gap in (one.record for one in find(Gap, box, limit=_MOST_ENTRIES)):
        text = f"{gap.readings:,} readings lost {during(gap.start_ms, gap.end_ms)}: {gap.reason}"
        found.append((gap.end_ms, "gap", text))
    for period in store.overlays.periods(box):
        text = f"{period.quantity or 'All values'} {during(period.start_ms, period.end_ms)}, by {period.who}"
        found.append((period.added_ms, " ".join(flag_names(period.flag)), f"{text}: {period.reason}"))
    for place in store.places.history([box]):
        if place.since_ms:
            found.append((place.since_ms, "placed", f"{place.describe().capitalize()}. {place.note}".strip()))
    for refused in store.records.set_aside(box):
        found.append((refused.received_ms, "set aside", f"{refused.records:,} records: {refused.reason}"))
    return [HistoryEntry(time_ms / 1000, kind, text) for time_ms, kind, text in found]
