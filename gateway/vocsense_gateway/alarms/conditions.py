"""Alarms that are true or not at each look, such as a silent box or a filling disk."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sqlalchemy import Connection

from vocsense_gateway.alarms.episodes import Alarm
from vocsense_gateway.alarms.incidents import find_alarms, writing_incidents
from vocsense_gateway.alarms.messages import CONDITIONS
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import storable
from vocsense_gateway.store.store import Store

Findings = Mapping[tuple[str, str], str]  # subject and quantity: a sentence


def report(
    store: Store,
    settings: AlarmSettings,
    kind: str,
    findings: Findings,
    now_ms: int,
    unknown: Collection[str] = (),
) -> None:
    """State all that is now true of one kind. The rest clears, except for subjects that are `unknown`."""
    with store.read() as connection:
        if not _changes(connection, kind, findings, now_ms, unknown):
            return
    with writing_incidents(store, settings, now_ms) as writer:
        writer.keep(_changes(writer.connection, kind, findings, now_ms, unknown))


def _changes(
    connection: Connection, kind: str, findings: Findings, now_ms: int, unknown: Collection[str]
) -> list[Alarm]:
    new = {(storable(s), storable(q)): storable(text)[:1000] for (s, q), text in findings.items()}
    changed = []
    for alarm in find_alarms(connection, tables.alarms.c.active, tables.alarms.c.kind == kind):
        text = new.pop((alarm.subject, alarm.quantity), None)
        if text != alarm.text and (text or alarm.subject not in unknown):
            alarm.active, alarm.text = text is not None, text or alarm.text
            alarm.last_ms = alarm.touched_ms = now_ms
            changed.append(alarm)
    blank = Alarm(kind=kind, subject="", quantity="", start_ms=now_ms, last_ms=now_ms, touched_ms=now_ms)
    return changed + [
        replace(
            blank, subject=subject, quantity=quantity, text=text, priority=CONDITIONS[kind][0], damp=False
        )
        for (subject, quantity), text in sorted(new.items())
    ]
