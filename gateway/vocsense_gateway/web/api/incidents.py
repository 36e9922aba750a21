"""Incidents, what operators do to them, their leaks, and polar plots."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

from vocsense_core.times import DAY_MS
from vocsense_gateway.alarms import actions, queries
from vocsense_gateway.alarms.rules.scope import Scope
from vocsense_gateway.leaks import fenceline, sources
from vocsense_gateway.leaks import queries as leak_queries
from vocsense_gateway.web.access import Operator
from vocsense_gateway.web.accounts import Visitor
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.times import Time, period

router = APIRouter(prefix="/api", tags=["incidents"])

_LARGEST_ID = 2**62
_LONGEST_MS = 366 * DAY_MS
Number = Annotated[int, Path(ge=1, le=_LARGEST_ID)]


class Note(BaseModel):
    note: str
    name: str = Field("", description="Who did it. Needed where there is no login; recorded beside a login.")

    def signed(self, visitor: Visitor) -> str:
        """A shift may share one login, so a name may be given too, but never in place of it."""
        name = self.name.strip()
        if visitor.name is None:
            return name
        return f"{name} ({visitor.name})" if name and name != visitor.name else visitor.name


class Answer(Note):
    seen: Scope | None = Field(
        None, description="The incident's `scope` as it was shown. Whatever has come since is not answered."
    )


class Shelving(Answer):
    hours: float


@router.get("/incidents")
def incidents(
    here: Here,
    state: Literal["open", "closed"] = "open",
    limit: Annotated[int, Query(ge=1, le=500, description="Of closed ones.")] = 50,
    before: Annotated[
        int | None, Query(ge=1, le=_LARGEST_ID, description="The previous page's last id.")
    ] = None,
) -> list[queries.Incident]:
    """Open ones come most urgent first, and closed ones newest first."""
    if state == "open":
        return queries.open_incidents(here.store)
    return queries.closed_incidents(here.store, limit, before)


@router.get("/incidents/{number}")
def incident(here: Here, number: Number) -> queries.Detail:
    return queries.incident(here.store, number)


@router.post("/incidents/{number}/acknowledge", status_code=204)
def acknowledge(here: Here, visitor: Operator, number: Number, note: Answer) -> None:
    """Stops its repeats and escalation."""
    settings = here.site.settings.alarms
    actions.acknowledge(here.store, settings, number, note.signed(visitor), note.note, note.seen)


@router.post("/incidents/{number}/shelve", status_code=204)
def shelve(here: Here, visitor: Operator, number: Number, note: Shelving) -> None:
    """Silences its boxes for some hours."""
    settings = here.site.settings.alarms
    actions.shelve(here.store, settings, number, note.signed(visitor), note.note, note.hours, note.seen)


@router.post("/incidents/{number}/unshelve", status_code=204)
def unshelve(here: Here, visitor: Operator, number: Number, note: Note) -> None:
    actions.unshelve(here.store, here.site.settings.alarms, number, note.signed(visitor), note.note)


@router.post("/incidents/{number}/notes", status_code=204)
def annotate(here: Here, visitor: Operator, number: Number, note: Note) -> None:
    actions.annotate(here.store, here.site.settings.alarms, number, note.signed(visitor), note.note)


@router.get("/leaks")
def leaks(here: Here, start: Time = None, end: Time = None) -> list[queries.ShownLeak]:
    """Those of the period, or of the last 30 days, each with its latest estimate. The oldest come first."""
    asked = period(start, end, here.store.now_ms(), usual_ms=30 * DAY_MS, longest_ms=_LONGEST_MS)
    return [queries.shown(here.store, one) for one in leak_queries.during(here.store, *asked)]


@router.get("/source")
def source(
    here: Here, incident: Annotated[int | None, Query(ge=1, le=_LARGEST_ID)] = None
) -> sources.Source | None:
    """Polar plots and the leak's area, of an incident or of the site. Null until worked out."""
    return sources.source(here.store, incident or sources.SITE)


@router.get("/boxes/{box:path}/polar", tags=["boxes"])
def polar(
    here: Here, box: str, quantity: str, start: Time = None, end: Time = None
) -> fenceline.BoxPolar | None:
    """A box's signal above its baseline, by wind direction and speed."""
    here.store.boxes.require(box)
    here.store.units.require(quantity)
    asked = period(
        start, end, here.store.now_ms(), usual_ms=DAY_MS, longest_ms=fenceline.LONGEST_DAYS * DAY_MS
    )
    found = fenceline.polars(here.store, here.site.settings.alarms, [box], quantity, *asked)
    return found[0] if found else None
