"""The [leaks] section of gateway.toml."""

from typing import Annotated

from msgspec import Meta, field

from vocsense_core.settings import Settings
from vocsense_gateway.config.alarms import Priority

TEMPLATE = """\
[leaks]
# A leak is found by its rise above the boxes' baselines, with no level set. It needs a wind sensor.
# priority = "medium"          # of one that passes no level. One from outside the fence is low
# boxes = []                   # all that report [alarms] source_quantity, unless some are named
# heights = { box-1 = 2.4 }    # of the inlets, in metres; 2 unless given

# Equipment and the fence come from [web] outlines. A table of equipment takes the place of theirs.
# equipment = "equipment.csv"  # equipment, latitude, longitude, height
"""


class LeakSettings(Settings, frozen=True):
    """The path is relative to the site's folder."""

    priority: Priority = "medium"
    boxes: tuple[str, ...] = ()  # none means all
    heights: dict[str, Annotated[float, Meta(ge=0, le=200)]] = field(default_factory=dict)
    equipment: str = ""
