"""What outdoor air can be, with a margin. A value beyond is kept, and flagged `out_of_range`."""

import math
from functools import lru_cache

from vocsense_core.errors import VocsenseError
from vocsense_core.units import PPB, UG_M3, WEATHER_UNITS, conversion, split_unit

_WEATHER = {
    "temperature": (-60.0, 90.0),
    "humidity": (0.0, 100.0),
    "pressure": (300.0, 1100.0),
    "wind_speed": (0.0, 75.0),
    "wind_direction": (0.0, 360.0),
}
# In ppb or µg/m³. A drifted zero reads below nothing, but not as far as the -999 that loggers write for no
# value. The top is a tenth of the air, beyond any sensor of ambient gas.
_CONCENTRATION = (-900.0, 1e8)
_ANY = (-math.inf, math.inf)


def possible(name: str, value: float) -> bool:
    """For weather in our units."""
    low, high = _WEATHER.get(name, _ANY)
    return low <= value <= high


@lru_cache(maxsize=4096)
def possible_range(name: str, unit: str) -> tuple[float, float]:
    """The least and the most, in this unit."""
    weather = name in _WEATHER
    low, high = _WEATHER[name] if weather else _CONCENTRATION
    for ours in (WEATHER_UNITS[name],) if weather else (PPB, UG_M3):
        try:
            scale, offset = conversion("", ours, split_unit(unit)[0])
        except VocsenseError:
            continue
        return low * scale + offset, high * scale + offset
    return _ANY
