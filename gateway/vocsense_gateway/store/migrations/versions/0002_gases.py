"""A quantity's unit names the gas that it is expressed as, and each box's gas has a history.

Total VOC takes the gas that most boxes last reported. Hours of a box that has had another are worked out
again in that gas. Those whose readings retention has deleted cannot be, so they are flagged.
"""

from collections import Counter, defaultdict
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from vocsense_core.flags import Flag
from vocsense_core.records import Layout
from vocsense_core.units import VOC, as_gas, split_unit

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "box_gases",
        sa.Column("box", sa.Text, primary_key=True),
        sa.Column("since_ms", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("gas", sa.Text, nullable=False),
    )
    gases: dict[str, dict[int, str]] = defaultdict(dict)
    for box, number, data in _run("SELECT box, id, record FROM layouts WHERE record IS NOT NULL").all():
        layout = msgspec.msgpack.decode(data, type=Layout)
        for quantity in layout.quantities:
            if quantity.name == VOC and (gas := split_unit(layout.unit_of(quantity))[1]):
                gases[box][number] = gas
    newest = _run(
        "SELECT box, layout, time_ms FROM last_packed"
        " UNION ALL SELECT box, layout, max(last_ms) FROM arrivals GROUP BY box, layout ORDER BY 3, 1"
    )
    latest = {box: gases[box][layout] for box, layout, _ in newest if layout in gases[box]}
    for site_gas, _ in Counter(latest.values()).most_common(1):
        unit = _run("SELECT unit FROM quantities WHERE name = 'voc'").scalar_one()
        _run("UPDATE quantities SET unit = :unit WHERE name = 'voc'", unit=as_gas(unit, site_gas))
        for box, own in gases.items():
            if set(own.values()) - {site_gas}:
                _redo(box)


def _redo(box: str) -> None:
    own_hours = "FROM hours WHERE box = :box AND quantity = 'voc' AND NOT imported"
    _run(
        f"INSERT INTO open_hours SELECT box, time_ms, true {own_hours}"
        " ON CONFLICT (box, hour_ms) DO UPDATE SET stale = true",
        box=box,
    )
    _run(
        "INSERT INTO flag_periods (box, quantity, start_ms, end_ms, flag, reason, who, added_ms)"
        " SELECT box, 'voc', min(hour_ms), max(hour_ms) + 3600000, :flag, :reason, 'gateway', max(hour_ms)"
        " FROM minutes WHERE box = :box AND quantity = 'voc' AND kept IS NOT NULL GROUP BY box",
        box=box,
        flag=int(Flag.OTHER_GAS),
        reason="The box has had another gas than the site's, and these readings are no longer kept",
    )


def _run(statement: str, **values: object) -> Any:
    return op.get_bind().execute(sa.text(statement), values)
