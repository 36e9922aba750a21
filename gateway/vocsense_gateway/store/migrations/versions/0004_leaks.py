"""Leaks and their estimates, what an incident has told of its leak, and the heights of boxes' inlets.

The readings that are stored already are not searched for leaks, as those would page long after the event.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "leaks",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("incident", sa.BigInteger),
        sa.Column("quantity", sa.Text, nullable=False),
        sa.Column("unit", sa.Text, nullable=False),
        sa.Column("start_ms", sa.BigInteger, nullable=False),
        sa.Column("end_ms", sa.BigInteger),
        sa.Column("estimate", sa.LargeBinary, nullable=False),
        sa.Column("priority", sa.Text, nullable=False),
        sa.Column("withdrawn", sa.Boolean, nullable=False),
    )
    op.create_index("ix_leaks_incident", "leaks", ["incident"])
    op.create_index("ix_leaks_end_ms", "leaks", ["end_ms"])
    op.create_table(
        "leak_estimates",
        sa.Column("leak", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("issued_ms", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("estimate", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_leak_estimates_issued_ms", "leak_estimates", ["issued_ms"])
    op.add_column("incidents", sa.Column("reached_priority", sa.Text, nullable=False, server_default="low"))
    op.add_column("incidents", sa.Column("told_origin", sa.LargeBinary))
    op.add_column("incidents", sa.Column("updated_ms", sa.BigInteger, nullable=False, server_default="0"))
    op.execute("UPDATE incidents SET reached_priority = priority")
    op.execute("INSERT INTO counters SELECT 'leaks_cursor', value FROM counters WHERE name = 'revision'")
    op.execute(
        "INSERT INTO counters SELECT 'leaks_first_ms', coalesce(max(hour_ms) + 3600000, 0) FROM minutes"
    )
    op.create_table(
        "inlets",
        sa.Column("box", sa.Text, primary_key=True),
        sa.Column("height_m", sa.Double, nullable=False),
    )
