"""An incident keeps what its pages and answers cover, and an alarm whether its end was measured.

An open incident is taken to cover its boxes, its level and the peak that was acknowledged or last known.
Hours that hold an impossible value are worked out again without it.
"""

from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from vocsense_core.possible import possible_range

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table, name, kind, default in [
        ("alarm_queue", "box", sa.Text, ""),
        ("alarms", "raised_ms", sa.BigInteger, "0"),
        ("alarms", "end_measured", sa.Boolean, None),
        ("alarms", "recent", sa.LargeBinary, None),
        ("incidents", "answer", sa.Text, ""),
        ("incidents", "reached_minutes", sa.Double, "0"),
        ("incidents", "cover", sa.LargeBinary, None),
        ("incidents", "shelf", sa.LargeBinary, None),
        ("alarm_deliveries", "recipient", sa.Text, ""),
    ]:
        op.add_column(table, sa.Column(name, kind, nullable=default is None, server_default=default))
    op.create_table(
        "route_faults",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("since_ms", sa.BigInteger, nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
    )
    _run("UPDATE incidents SET reached_minutes = escalated_minutes")
    _run("UPDATE incidents SET answer = 'acknowledged' WHERE acknowledged_ms IS NOT NULL")
    _run("UPDATE incidents SET answer = 'shelved' WHERE shelved_until_ms IS NOT NULL")
    for incident in _run("SELECT * FROM incidents WHERE closed_ms IS NULL").all():
        _cover(incident)
    op.drop_column("incidents", "told_subjects")
    op.drop_column("incidents", "told_peak")
    for quantity, unit in _run("SELECT name, unit FROM quantities").all():
        low, high = possible_range(quantity, unit)
        _run(
            "INSERT INTO open_hours SELECT box, time_ms, true FROM hours"
            " WHERE quantity = :quantity AND NOT imported AND (minimum < :low OR peak > :high)"
            " ON CONFLICT (box, hour_ms) DO UPDATE SET stale = true",
            quantity=quantity,
            low=low,
            high=high,
        )


def _cover(incident: Any) -> None:
    rows = _run("SELECT subject, quantity FROM alarms WHERE incident = :id", id=incident.id)
    boxes = sorted({box if incident.kind == "level" else f"{box} {quantity}" for box, quantity in rows})
    reading = (incident.answer == "acknowledged" and incident.told_peak) or incident.peak or 1.0
    scope = {"boxes": dict.fromkeys(boxes, (0.0 if incident.told_end else reading, incident.level or 0.0))}
    column = "shelf" if incident.answer == "shelved" else "cover"
    _run(
        f"UPDATE incidents SET {column} = :scope WHERE id = :id",
        scope=msgspec.msgpack.encode(scope),
        id=incident.id,
    )


def _run(statement: str, **values: object) -> Any:
    return op.get_bind().execute(sa.text(statement), values)
