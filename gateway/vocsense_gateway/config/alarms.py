"""The [alarms] section of gateway.toml."""

import math
from contextlib import suppress
from itertools import combinations
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import force_setattr, replace

from vocsense_core.errors import VocsenseError
from vocsense_core.settings import Settings
from vocsense_core.times import DAY_S, MINUTE_MS
from vocsense_core.units import PPB, VOC, as_gas, conversion, known_unit, like, split_unit

Priority = Literal["low", "medium", "high"]
Chat = Literal["slack", "teams", "google-chat", "mattermost", "discord"]
RANK: dict[str, int] = {"low": 0, "medium": 1, "high": 2}
MQTT_ROUTE = "mqtt"
# Stands in where no level for VOC pages at once: no value reaches it, but a PID at its rail passes any level.
RAIL_LEVEL = 1e30

_Positive = Annotated[float, Meta(gt=0, le=1e9)]
_NotNegative = Annotated[float, Meta(ge=0, le=1e9)]

_DEFAULT_PPB = 5000

NO_LEVEL = (
    f"No alarm level is set, so only {_DEFAULT_PPB:,} ppb of total VOC or a PID at the top of its range "
    "raises a leak alarm: add [[alarms.levels]] to gateway.toml."
)
NO_ROUTE = "No alarm route is set, so alarms wake nobody: add [[alarms.routes]] to gateway.toml."


class Level(Settings, frozen=True):
    quantity: str
    level: float
    unit: str
    duration_s: Annotated[float, Meta(ge=0, le=DAY_S)] = 30.0
    clear: float | None = None
    priority: Priority = "high"
    boxes: tuple[str, ...] = ()  # none means all

    def __post_init__(self) -> None:
        if known_unit(self.unit) is None:
            raise ValueError(f"{self.unit!r} is not a known unit")
        plain, gas = split_unit(known_unit(self.unit) or "")
        if gas:  # in our spelling, so that it can be taken apart
            force_setattr(self, "unit", as_gas(plain, gas))
        if not 0 < self.level < math.inf:
            raise ValueError("level must be a number above 0")
        if self.clear is not None and not 0 < self.clear <= self.level:
            raise ValueError("clear must be above 0 and no higher than level")

    def covers(self, box: str) -> bool:
        return not self.boxes or box in self.boxes

    @property
    def clear_below(self) -> float:
        return 0.8 * self.level if self.clear is None else self.clear

    def in_unit(self, unit: str, celsius: float = 20.0) -> float:
        scale, offset = conversion(self.quantity, self.unit, unit, celsius=celsius)
        return self.level * scale + offset

    def describe(self, site_unit: str = "") -> str:
        """With `site_unit`, a level that names no gas is shown with the site's."""
        return (
            f"{self.quantity} above {self.level:.10g} {like(self.unit, site_unit)} "
            f"for {self.duration_s:g} s, clearing below {self.clear_below:.10g}, {self.priority} priority, "
            f"at {', '.join(self.boxes) or 'every box'}"
        )


# For a box that has no level for total VOC above low priority: more than damp air explains.
DEFAULT_LEVEL = Level(quantity=VOC, level=_DEFAULT_PPB, unit=PPB)


class Route(Settings, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)]
    url: str
    priority: Priority = "medium"  # the lowest that it takes
    after_minutes: _NotNegative = 0.0  # an escalation: told only of what stays unacknowledged this long
    service: Chat | Literal["webhook"] | None = None  # behind an http address; told from it unless given

    def __post_init__(self) -> None:
        if "://" not in self.url:
            raise ValueError("url must be a webhook (https://...) or an Apprise address (mailtos://...)")


class AlarmSettings(Settings, frozen=True):
    levels: tuple[Level, ...] = ()
    routes: tuple[Route, ...] = ()
    clear_minutes: _Positive = 5.0
    repeat_minutes: _Positive = 15.0
    late_hours: _Positive = 720.0
    silent_minutes: _Positive = 30.0
    station_silent_hours: _Positive = 36.0  # a feed may bring each day's file the next morning
    longest_shelf_hours: _Positive = 24.0
    plume_km: _Positive = 5.0
    damp_limit_ppb: _Positive = 3000.0  # about 100 mV from a MiniPID 2 PPB
    heartbeat_url: str = ""
    heartbeat_minutes: _Positive = 1.0
    source_quantity: str = "voc"
    wind_from: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        names = [MQTT_ROUTE, *(route.name for route in self.routes)]
        if len(set(names)) < len(names):
            raise ValueError(f"each route needs a name of its own, other than {MQTT_ROUTE!r}")
        for one, other in combinations(self.levels, 2):
            same = (one.quantity, one.level, one.unit) == (other.quantity, other.level, other.unit)
            if same and (not other.boxes or any(map(one.covers, other.boxes))):
                raise ValueError(f"the level of {one.level:g} {one.unit} for {one.quantity} is given twice")
        if self.heartbeat_url and urlsplit(self.heartbeat_url).scheme not in ("http", "https"):
            raise ValueError("heartbeat_url must start with http:// or https://")

    @property
    def hold_ms(self) -> int:
        return round(self.clear_minutes * MINUTE_MS)

    def levels_at(self, box: str, quantity: str) -> list[Level]:
        own = [level for level in self.levels if level.quantity == quantity and level.covers(box)]
        wakes = any(level.priority != "low" or level.level == DEFAULT_LEVEL.level for level in own)
        return own if wakes or quantity != VOC else [*own, DEFAULT_LEVEL]

    def levels_in(self, quantity: str, unit: str, celsius: float) -> list[tuple[float, Level]]:
        """The quantity's levels, lowest first, each with its value in `unit`.

        One that does not convert is left out: it raises an alarm of its own.
        """
        found = []
        for level in self.levels:
            if level.quantity == quantity:
                with suppress(VocsenseError):
                    found.append((level.in_unit(unit, celsius), level))
        return sorted(found, key=lambda pair: pair[0])

    def level_values(self, quantity: str, unit: str, celsius: float) -> list[float]:
        return list(dict.fromkeys(value for value, _ in self.levels_in(quantity, unit, celsius)))

    def level_of(self, box: str, quantity: str, value: float | None, unit: str) -> Level | None:
        """The level behind an alarm, in the alarm's unit, which names the gas."""
        for one in self.levels_at(box, quantity):
            if (one.level, split_unit(one.unit)[0]) == (value, split_unit(unit)[0]):
                return replace(one, unit=unit)
        return None

    def damp_limit(self, quantity: str, unit: str, celsius: float) -> float:
        """`damp_limit_ppb` in this unit. There is none for what is not a gas."""
        try:
            return self.damp_limit_ppb * conversion(quantity, PPB, unit, celsius=celsius)[0]
        except VocsenseError:
            return math.inf

    def warnings(self) -> list[str]:
        """What a site must be told about its own set-up."""
        return [text for text, given in ((NO_LEVEL, self.levels), (NO_ROUTE, self.routes)) if not given]


TEMPLATE = """\
[alarms]
# clear_minutes = 5          # this long below `clear` ends a level alarm
# repeat_minutes = 15        # a high-priority incident repeats until it is acknowledged
# late_hours = 720           # a leak that ended longer ago than this is recorded, and pages nobody
# silent_minutes = 30        # a box unheard for this long is silent
# station_silent_hours = 36  # and an imported station whose newest hour is this old
# longest_shelf_hours = 24
# plume_km = 5               # boxes this close share an incident
# damp_limit_ppb = 3000      # a reading above this is never put down to damp air
# heartbeat_url = ""         # fetched every heartbeat_minutes while alarms work
# heartbeat_minutes = 1
# source_quantity = "voc"    # whose leaks are looked for, and that polar plots describe
# wind_from = { box-2 = "mast-1" }   # a box with no wind sensor otherwise takes the nearest one

# ADD A LEVEL: the right one depends on your compounds and your permit. Until then, 5,000 ppb pages.
# [[alarms.levels]]
# quantity = "voc"
# level = 500
# unit = "ppb"               # as the site's gas, unless it names one: "ppb as benzene"
# duration_s = 30            # above the level for this long, within twice this time
# clear = 400                # 80 % of the level unless given
# priority = "high"          # high, medium or low
# boxes = []                 # all, unless some are named

# NOBODY IS WOKEN until you add a route. Prove it with `vocsense gateway test-alarm`.
# [[alarms.routes]]
# name = "duty"
# url = "https://pager.example.org/hook"    # a webhook, a chat service's address, or any Apprise address
# priority = "medium"        # the lowest that it takes
#
# [[alarms.routes]]
# name = "manager"
# url = "mailtos://user:password@mail.example.org?from=voc@example.org&to=manager@example.org"
# priority = "high"
# after_minutes = 30         # only what is still unacknowledged by then
"""
