"""Alarms that are true or not at each look, such as a silent box or a filling disk."""

from collections.abc import Collection

from sqlalchemy import select

from vocsense_gateway.alarms.rules.register import Findings
from vocsense_gateway.alarms.storage import OPEN, registering
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import storable
from vocsense_gateway.store.store import Store

_found = tables.alarms.c


def report(
    store: Store,
    settings: AlarmSettings,
    kind: str,
    findings: Findings,
    now_ms: int,
    unknown: Collection[str] = (),
) -> None:
    """State all that is now true of one kind. The rest clears, except for subjects that are `unknown`."""
    findings = {(storable(s), storable(q)): storable(text)[:1000] for (s, q), text in findings.items()}
    active = select(_found.subject, _found.quantity, _found.text).where(_found.active, _found.kind == kind)
    with store.read() as connection:
        before = {
            (s, q): text
            for s, q, text in connection.execute(active)
            if (s, q) in findings or s not in unknown
        }
    if findings != before:
        with registering(store, settings, now_ms, OPEN & (tables.incidents.c.kind == kind)) as register:
            register.report(kind, findings, unknown)
