"""Leaks, each with its latest estimate, and the heights of boxes' inlets."""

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
    )
    op.create_index("ix_leaks_incident", "leaks", ["incident"])
    op.create_index("ix_leaks_end_ms", "leaks", ["end_ms"])
    op.create_table(
        "inlets",
        sa.Column("box", sa.Text, primary_key=True),
        sa.Column("height_m", sa.Double, nullable=False),
    )
