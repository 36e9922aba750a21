"""What an operator does to an incident. Each is a line in its timeline and in the audit log.

`seen` is the incident's `scope` as it was shown. An answer covers no more than that.
"""

from collections.abc import Callable
from functools import partial

from vocsense_core.errors import VocsenseError
from vocsense_gateway.alarms.rules.incidents import Incident
from vocsense_gateway.alarms.rules.register import Register
from vocsense_gateway.alarms.rules.scope import Scope
from vocsense_gateway.alarms.storage import OPEN, one_incident, registering
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import storable
from vocsense_gateway.store.store import Store

_LONGEST_NAME = 100
_LONGEST_NOTE = 2000


def acknowledge(
    store: Store, settings: AlarmSettings, number: int, who: str, note: str, seen: Scope | None = None
) -> None:
    _act(store, settings, number, "acknowledged", partial(Register.acknowledge, seen=seen), who, note)


def shelve(
    store: Store,
    settings: AlarmSettings,
    number: int,
    who: str,
    note: str,
    hours: float,
    seen: Scope | None = None,
) -> None:
    action = partial(Register.shelve, hours=hours, seen=seen)
    _act(store, settings, number, "shelved", action, who, note, f"For {hours:g} h: ")


def unshelve(store: Store, settings: AlarmSettings, number: int, who: str, note: str = "") -> None:
    _act(store, settings, number, "unshelved", Register.unshelve, who, note or "Taken off the shelf.")


def annotate(store: Store, settings: AlarmSettings, number: int, who: str, note: str) -> None:
    _act(store, settings, number, "note", Register.annotate, who, note)


def _act(
    store: Store,
    settings: AlarmSettings,
    number: int,
    event: str,
    action: Callable[[Register, Incident, str, str], None],
    who: str,
    note: str,
    prefix: str = "",
) -> None:
    who, note = storable(who.strip()), storable(note.strip())
    if not who or not note:
        raise VocsenseError("Give your name and a note: both go into the record.")
    if len(who) > _LONGEST_NAME or len(note) > _LONGEST_NOTE:
        raise VocsenseError(f"A name can have {_LONGEST_NAME} characters, and a note {_LONGEST_NOTE}.")
    with store.write() as connection:
        if one_incident(connection, number).closed_ms is not None and event != "note":
            raise VocsenseError(f"Incident {number} is closed, and can only be given a note.")
        with registering(
            store, settings, store.now_ms(), OPEN | (tables.incidents.c.id == number)
        ) as register:
            action(register, register.incidents[number], who, prefix + note)
        store.audit.add(who, event, f"incident {number}", prefix + note)
