"""gateway.toml: its own keys, and the sections that other parts bring."""

import json
from collections.abc import Mapping
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, field

from vocsense_core.mqtt import is_loopback
from vocsense_core.settings import Settings
from vocsense_core.units import WEATHER_UNITS, check_quantity, known_unit
from vocsense_gateway.config import alarms as alarms_section
from vocsense_gateway.config import fleet as fleet_section
from vocsense_gateway.config import forecast as forecast_section
from vocsense_gateway.config import leaks as leaks_section
from vocsense_gateway.config import store as store_section
from vocsense_gateway.config import web as web_section

FORMAT = 1

_TOP = """\
# The settings of a vocsense site. A commented key shows its default, or an example.
# The gateway reads this file when it starts.
# format = 1

# name = "vocsense"      # on pages, reports and alarms
# zone = "UTC"           # for display, as "Europe/Madrid"; all is stored in UTC
# celsius = 20           # ppb and µg/m³ are converted at this temperature and 101.325 kPa
"""

_UNITS = """\
[units]
# A quantity is shown in the unit, and as the gas, that it first arrived in, unless it is given here.
# no2 = "µg/m³"
# voc = "ppb as benzene"
"""

_MQTT = """\
[mqtt]
# The built-in broker serves this machine alone. Boxes in the field need mosquitto: see `gateway init --host`.
# embedded = true
# host = "127.0.0.1"
# port = 1883

# A broker on another machine needs TLS and the gateway's client certificate.
# authority = "keys/authority.crt"
# certificate = "keys/gateway.crt"
# key = "keys/gateway.key"
# plain_text = false     # true does without, and lets anyone on that network read and forge readings
"""


class MqttSettings(Settings, frozen=True):
    """Paths are relative to the site's folder."""

    embedded: bool = True
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 1883
    authority: str = ""
    certificate: str = ""
    key: str = ""
    plain_text: bool = False

    def __post_init__(self) -> None:
        files = [self.authority, self.certificate, self.key]
        if any(files) and not all(files):
            raise ValueError("`authority`, `certificate` and `key` are needed together")
        if self.embedded and (any(files) or not is_loopback(self.host)):
            raise ValueError(
                "the built-in broker is plain text on loopback: for another, set `embedded = false`"
            )
        if not (any(files) or is_loopback(self.host) or self.plain_text):
            raise ValueError(
                f"host {self.host} is not loopback, so it needs `authority`, `certificate` and `key`, "
                "or `plain_text = true`"
            )


class SiteSettings(Settings, frozen=True):
    format: int = FORMAT
    name: str = "vocsense"
    zone: str = "UTC"
    celsius: Annotated[float, Meta(ge=0, le=25)] = 20
    units: dict[str, str] = field(default_factory=dict)
    mqtt: MqttSettings = field(default_factory=MqttSettings)
    store: store_section.StoreSettings = field(default_factory=store_section.StoreSettings)
    web: web_section.WebSettings = field(default_factory=web_section.WebSettings)
    alarms: alarms_section.AlarmSettings = field(default_factory=alarms_section.AlarmSettings)
    leaks: leaks_section.LeakSettings = field(default_factory=leaks_section.LeakSettings)
    forecast: forecast_section.ForecastSettings = field(default_factory=forecast_section.ForecastSettings)
    fleet: fleet_section.FleetSettings = field(default_factory=fleet_section.FleetSettings)

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.zone)
        except (KeyError, ValueError, OSError) as error:
            raise ValueError(f"zone {self.zone!r} is not a time zone such as Europe/Madrid") from error
        mapped = [*(self.forecast.quantities or ()), *self.forecast.bands]
        alarmed = [self.alarms.source_quantity, *(level.quantity for level in self.alarms.levels)]
        for name in (*self.units, *mapped, *alarmed):
            check_quantity(name)
        for name, unit in self.units.items():
            if known_unit(unit) is None:
                raise ValueError(f"[units] gives {name} the unknown unit {unit!r}")
            if WEATHER_UNITS.get(name) not in (None, known_unit(unit)):
                raise ValueError(f"[units] cannot change {name}, which is always in {WEATHER_UNITS[name]}")


def settings_text(given: Mapping[str, Any]) -> str:
    """The commented file, with the given keys and sections set."""
    rest = {"format": FORMAT, **msgspec.to_builtins(given)}
    sections = []
    others = (store_section, web_section, alarms_section, leaks_section, forecast_section, fleet_section)
    for template in (_UNITS, _MQTT, *(module.TEMPLATE for module in others)):
        heading = template.partition("\n")[0]
        sections.append(_filled(template, rest.pop(heading.strip("[]"), {})))
    return "\n".join([_filled(_TOP, rest), *sections])


def _filled(template: str, table: Mapping[str, Any]) -> str:
    """A key takes the place of the comment that shows it, or else goes under the heading."""
    lines = template.split("\n")
    # Comments below a commented sub-table show that table's keys.
    end = next((i for i, line in enumerate(lines) if line.startswith("# [")), len(lines))
    others = []
    for pair in _pairs(table):
        shown = f"# {pair.partition('=')[0]}="
        place = next((i for i, line in enumerate(lines[:end]) if line.startswith(shown)), None)
        if place is None:
            others.append(pair)
        else:
            lines[place] = pair
    return "\n".join([lines[0], *others, *lines[1:]])


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{k if k.isidentifier() else _toml(k)} = {_toml(v)}" for k, v in table.items() if v is not None]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
