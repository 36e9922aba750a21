"""Every table of the store. A change here needs a revision in `migrations/`, and `formats` has the blobs."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy import DDL, Boolean, Double, Index, Integer, LargeBinary, Text, UniqueConstraint, event
from sqlalchemy import BigInteger as Long

# Constraints have names, so that a migration can change them on both databases.
metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)
_Kind = type[sa.types.TypeEngine[Any]]
_SERIAL = None  # in place of a key: an `id` that the database assigns


@dataclass
class _Null:
    kind: _Kind


def _table(
    name: str,
    key: dict[str, _Kind] | None,
    /,
    *extras: Index | UniqueConstraint,
    rowid: bool = True,
    **fields: _Kind | _Null,
) -> sa.Table:
    columns: list[sa.Column[Any]] = [
        sa.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in (key or {}).items()
    ]
    if key is _SERIAL:  # SQLite assigns one only to a plain INTEGER
        columns.append(sa.Column("id", Long().with_variant(Integer, "sqlite"), primary_key=True))
    for column, kind in fields.items():
        nullable = isinstance(kind, _Null)
        columns.append(sa.Column(column, kind.kind if isinstance(kind, _Null) else kind, nullable=nullable))
    return sa.Table(name, metadata, *columns, *extras, sqlite_with_rowid=rowid)


# fmt: off

# The site and its boxes

counters = _table("counters", {"name": Text}, value=Long)  # `epoch`, the lease's `term`, running totals
quantities = _table("quantities", {"name": Text}, unit=Text)  # the unit that means are stored in
boxes = _table("boxes", {"name": Text}, added_ms=Long)
placements = _table("placements", {"box": Text, "since_ms": Long},
    latitude=_Null(Double), longitude=_Null(Double), away=Boolean, note=Text)
inlets = _table("inlets", {"box": Text}, height_m=Double)  # from a table of stations
box_gases = _table("box_gases", {"box": Text, "since_ms": Long}, gas=Text)  # what its PID reports as
audit = _table("audit", _SERIAL, time_ms=Long, who=Text, action=Text, subject=Text, detail=Text)
logged_settings = _table("alarm_marks", {"name": Text}, value=Text)  # as last written to the audit log

# What boxes send

# The sequence numbers received so far, as ranges. They outlive the readings, so a resent one never doubles.
streams = _table("streams", {"box": Text, "stream": Long}, rowid=False, received=LargeBinary, heard_ms=Long)
layouts = _table("layouts", {"box": Text, "id": Long}, record=_Null(LargeBinary))  # NULL if it was refused
anchors = _table("anchors", {"box": Text, "boot": Long}, offset_ms=Long)
# Readings as they came: a row for those of one message, layout and hour. A closed hour moves to `packs`.
arrivals = _table("arrivals", {}, Index(None, "box", "last_ms"),
    box=Text, last_ms=Long, layout=Long, readings=LargeBinary)
# Readings that wait for their layout, or for the anchor that dates them.
parked = _table("parked", _SERIAL, Index(None, "box", "last_ms"),
    box=Text, last_ms=Long, layout=Long, boot=Long, readings=LargeBinary)
packs = _table("packs", {"box": Text, "hour_ms": Long, "layout": Long}, readings=Integer, data=LargeBinary)
# Each box's newest packed reading, which retention leaves alone.
last_packed = _table("last_packed", {"box": Text}, time_ms=Long, layout=Long, readings=LargeBinary)
# Each box's newest report. `time_ms` is the gateway's while the box's clock is not trusted.
health = _table("health", {"box": Text},
    stream=Long, sequence=Long, time_ms=Long, received_ms=Long, record=LargeBinary)
# Routines, gaps, events and results of commands.
records = _table("records", _SERIAL, Index(None, "kind", "box", "time_ms"),
    box=Text, kind=Text, time_ms=Long, received_ms=Long, record=LargeBinary)
# `data` is a message as it came if `whole`, or else an array of records from one.
set_aside = _table("set_aside", _SERIAL, Index(None, "box", "digest", unique=True),
    box=Text, received_ms=Long, reason=Text, records=Integer, whole=Boolean, digest=Long, data=LargeBinary)

# Means, and what lies over readings

# Hours that are still to be packed; `stale` while their means are behind their readings.
open_hours = _table("open_hours", {"box": Text, "hour_ms": Long}, rowid=False, stale=Boolean)
# `kept` stands in for readings that retention deleted, without flag periods. `data` is NULL where equal.
minutes = _table("minutes", {"box": Text, "hour_ms": Long, "quantity": Text},
    data=_Null(LargeBinary), kept=_Null(LargeBinary))
# `mean` is of whatever counted, however little: reading applies the 75 % rule.
hours = _table("hours", {"box": Text, "quantity": Text, "time_ms": Long, "imported": Boolean}, rowid=False,
    mean=_Null(Double), minimum=_Null(Double), peak=_Null(Double), uncertainty=_Null(Double),
    completeness=Double, flags=Integer, left_out=Integer, calibration=Text)
# Raw millivolts, flagged or not, so that a baseline can be followed over months.
signal_hours = _table("signal_hours", {"box": Text, "time_ms": Long, "signal": Text}, rowid=False,
    mean=Double, minimum=Double, peak=Double)
changed_hours = _table("changed_hours", {"hour_ms": Long}, Index(None, "revision"), revision=Long)
flag_periods = _table("flag_periods", _SERIAL, Index(None, "box"),
    box=Text, quantity=_Null(Text), start_ms=Long, end_ms=Long, flag=Integer, reason=Text, who=Text,
    added_ms=Long, removed_ms=_Null(Long))
recalibrations = _table("recalibrations", _SERIAL, Index(None, "box", "hour_ms"),
    box=Text, hour_ms=Long, layout=Long, quantity=Text, calibration=Text, data=LargeBinary)

# Alarms, so that a restart or a second gateway carries on where the first stopped

# Readings near a level, written with the readings themselves and deleted once they have been judged.
alarm_queue = _table("alarm_queue", _SERIAL, samples=LargeBinary, box=Text)
# `over` and `recent` are arrays of `formats.SPAN` and `formats.HEIGHT`.
alarms = _table("alarms", _SERIAL,
    Index(None, "incident"), Index(None, "subject", "last_ms"), Index(None, "active", "kind"),
    kind=Text, subject=Text, quantity=Text, priority=Text, text=Text, unit=Text,
    start_ms=Long, last_ms=Long, touched_ms=Long, active=Boolean, at_least=Boolean, damp=Boolean,
    over=LargeBinary, incident=_Null(Long), level=_Null(Double), peak=_Null(Double),
    raised_ms=Long, end_measured=_Null(Boolean), recent=_Null(LargeBinary))
# `cover` and `shelf` are `formats.Scope`, and `told_origin` is a `formats.Origin`.
incidents = _table("incidents", _SERIAL, Index(None, "closed_ms"),
    kind=Text, quantity=Text, priority=Text, title=Text, unit=Text, past=Boolean, subjects=Integer,
    start_ms=Long, opened_ms=Long, end_ms=_Null(Long), cleared_ms=_Null(Long), closed_ms=_Null(Long),
    peak=_Null(Double), level=_Null(Double),
    acknowledged_by=_Null(Text), acknowledged_ms=_Null(Long), shelved_until_ms=_Null(Long),
    paged_ms=Long, told_ms=Long, told_end=Boolean, escalated_minutes=Double,
    answer=Text, reached_minutes=Double, cover=_Null(LargeBinary), shelf=_Null(LargeBinary),
    reached_priority=Text, told_origin=_Null(LargeBinary), updated_ms=Long)
timeline = _table("incident_timeline", _SERIAL, Index(None, "incident"),
    incident=Long, time_ms=Long, event=Text, who=Text, text=Text)
# `due_ms` is NULL once a message is sent or given up. `recipient` is empty where a route has only one.
deliveries = _table("alarm_deliveries", _SERIAL, Index(None, "route", "due_ms"), Index(None, "incident"),
    route=Text, topic=Text, event=Text, rank=Integer, message=LargeBinary, queued_ms=Long, expires_ms=Long,
    attempts=Integer, problem=Text, incident=_Null(Long), due_ms=_Null(Long), sent_ms=_Null(Long),
    recipient=Text)
# Those whose last attempt failed.
route_faults = _table("route_faults", {"route": Text, "recipient": Text}, since_ms=Long, problem=Text)
# `estimate` is the latest `formats.Estimate`. `end_ms` is NULL while it goes on.
leaks = _table("leaks", {"id": Long}, Index(None, "incident"), Index(None, "end_ms"),
    incident=_Null(Long), quantity=Text, unit=Text, start_ms=Long, end_ms=_Null(Long), estimate=LargeBinary,
    priority=Text, withdrawn=Boolean)
# Every estimate, so that the minutes from any time on can be judged again.
estimates = _table("leak_estimates", {"leak": Long, "issued_ms": Long}, Index(None, "issued_ms"),
    estimate=LargeBinary)
sources = _table("source_areas", {"incident": Long}, found=LargeBinary)  # under 0, the site's

# The fleet

certificates = _table("certificates", _SERIAL, Index(None, "holder"),
    holder=Text, hears_alarms=Boolean, pem=Text, expires_ms=Long, revoked_ms=_Null(Long))
# Names that are shut out now. A site on loopback has no certificates to revoke.
revocations = _table("revocations", {"holder": Text}, time_ms=Long)
# Models and certificates, kept once however many boxes they go to.
payloads = _table("payloads", {"sha256": Text}, data=LargeBinary)
# `token` is random, so that a restored store never repeats one. A command is sent when its box is first
# heard after `due_ms`, and `succeeded` is NULL until the box answers.
commands = _table("commands", _SERIAL, UniqueConstraint("token"), Index(None, "succeeded"),
    token=Text, box=Text, kind=Text, quantity=Text, sha256=Text, force=Boolean,
    queued_ms=Long, due_ms=Long, attempts=Integer, succeeded=_Null(Boolean), answer=Text)
# Boxes that are corrected against a reference.
followers = _table("followers", {"box": Text, "quantity": Text},
    reference=Text, sha256=Text, done_ms=Long, state=_Null(LargeBinary), finding=Text)

# Maps and forecasts. An `hour` counts hours since 1970 in UTC, and a `day` counts days.

# Each quantity's `formats.MapSpec`, and how far the changes to means have been noted for it.
map_specs = _table("map_subjects", {"quantity": Text}, subject=LargeBinary, cursor=Long)
# Days whose maps and scores are behind the hourly means, from `hour` on.
stale_days = _table("map_stale_days", {"quantity": Text, "day": Integer}, hour=Integer)
# Each day's `formats.MapLayout`. With the hourly means it gives every cell again.
map_layouts = _table("map_sheets", {"quantity": Text, "grid": Text, "day": Integer}, sheet=LargeBinary)
# Every measured hour (`horizon` 0), and those of the newest forecast. `durations` is each cell's T, empty
# where all are zero, and `digest` covers all that the next hour's T depends on.
maps = _table("map_hours", {"quantity": Text, "grid": Text, "hour": Integer},
    horizon=Integer, weight=Double, duration=Integer, share=Double, durations=LargeBinary, digest=Long)
# `formats.MapCells` of the newest week and of the forecast, ready for the dashboard.
map_cells = _table("map_pictures", {"quantity": Text, "grid": Text, "hour": Integer}, picture=LargeBinary)
problems = _table("map_problems", {"topic": Text, "text": Text})
models = _table("forecast_models", {"quantity": Text}, id=Text, data=LargeBinary)
# Each quantity's `formats.LatestForecast`, and the adaptive state of its intervals.
latest_forecasts = _table("forecast_outlooks", {"quantity": Text},
    origin=Integer, label=Text, persistence=Boolean, outlook=LargeBinary, tracker=LargeBinary)
issued = _table("forecasts", {"quantity": Text, "origin": Integer, "model": Text},
    issued_ms=Long, persistence=Boolean, forecast=LargeBinary)
# Sums over the station-hours of the `day` that was forecast.
scores = _table("forecast_scores", {"quantity": Text, "day": Integer, "horizon": Integer},
    count=Integer, absolute=Double, squared=Double, persistence=Double, covered=Integer)

# Logins. No secret is stored, only its hash.

users = _table("web_users", {"name": Text}, role=Text, password_hash=Text)
sessions = _table("web_sessions", {"digest": Text}, name=Text, used_ms=Long)
tokens = _table("web_tokens", {"name": Text}, UniqueConstraint("digest"), role=Text, digest=Text)

# fmt: on

_REFUSAL = "The audit log is append-only"
for _dialect, _statement in [
    *(
        (
            "sqlite",
            f"CREATE TRIGGER audit_{v} BEFORE {v} ON audit BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END",
        )
        for v in ("update", "delete")
    ),
    (
        "postgresql",
        "CREATE OR REPLACE FUNCTION audit_refusal() RETURNS trigger LANGUAGE plpgsql"
        f" AS $$ BEGIN RAISE EXCEPTION '{_REFUSAL}'; END $$",
    ),
    (
        "postgresql",
        "CREATE TRIGGER audit_changes BEFORE UPDATE OR DELETE OR TRUNCATE ON audit"
        " EXECUTE FUNCTION audit_refusal()",
    ),
]:
    event.listen(audit, "after_create", DDL(_statement).execute_if(dialect=_dialect))
