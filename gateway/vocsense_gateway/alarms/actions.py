"""What an operator does to an incident. Each is a line in its timeline and in the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager

from vocsense_core.errors import VocsenseError
from vocsense_core.times import HOUR_MS
from vocsense_gateway.alarms.incidents import one_incident, writing_incidents
from vocsense_gateway.alarms.lifecycle import Incident
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store.database import storable
from vocsense_gateway.store.store import Store

_LONGEST_NAME = 100
_LONGEST_NOTE = 2000


def acknowledge(store: Store, settings: AlarmSettings, number: int, who: str, note: str) -> None:
    with _recording_action(store, settings, number, "acknowledged", who, note) as incident:
        if incident.acknowledged_ms is not None:
            raise VocsenseError(f"Incident {number} has been acknowledged by {incident.acknowledged_by}.")
        incident.acknowledged_by, incident.acknowledged_ms = storable(who.strip()), store.now_ms()
        incident.told_peak, incident.shelved_until_ms = incident.peak, None


def shelve(store: Store, settings: AlarmSettings, number: int, who: str, note: str, hours: float) -> None:
    if not 0 < hours <= settings.longest_shelf_hours:
        raise VocsenseError(f"An incident can be shelved for up to {settings.longest_shelf_hours:g} hours.")
    with _recording_action(store, settings, number, "shelved", who, note, f"For {hours:g} h: ") as incident:
        incident.shelved_until_ms = store.now_ms() + round(hours * HOUR_MS)


def unshelve(store: Store, settings: AlarmSettings, number: int, who: str, note: str = "") -> None:
    with _recording_action(
        store, settings, number, "unshelved", who, note or "Taken off the shelf."
    ) as incident:
        if incident.shelved_until_ms is None:
            raise VocsenseError(f"Incident {number} is not shelved.")
        incident.shelved_until_ms = incident.acknowledged_by = incident.acknowledged_ms = None
        incident.paged_ms = store.now_ms()


def annotate(store: Store, settings: AlarmSettings, number: int, who: str, note: str) -> None:
    with _recording_action(store, settings, number, "note", who, note):
        pass


@contextmanager
def _recording_action(
    store: Store, settings: AlarmSettings, number: int, event: str, who: str, note: str, prefix: str = ""
) -> Iterator[Incident]:
    who, note = storable(who.strip()), storable(note.strip())
    if not who or not note:
        raise VocsenseError("Give your name and a note: both go into the record.")
    if len(who) > _LONGEST_NAME or len(note) > _LONGEST_NOTE:
        raise VocsenseError(f"A name can have {_LONGEST_NAME} characters, and a note {_LONGEST_NOTE}.")
    with writing_incidents(store, settings, store.now_ms()) as writer:
        incident = one_incident(writer.connection, number)
        if incident.closed_ms is not None and event != "note":
            raise VocsenseError(f"Incident {number} is closed, and can only be given a note.")
        yield incident
        writer.record(incident, [event], who, prefix + note)
        store.audit.add(who, event, f"incident {number}", prefix + note)
