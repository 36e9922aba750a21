"""Quality flags, and the one table of what each does to means, maps, alarms and training."""

from enum import Flag as EnumFlag
from enum import IntFlag, auto
from functools import lru_cache


class Flag(IntFlag):
    """Bit positions are part of the wire and store formats: add, never renumber."""

    WARM_UP = 1 << 0
    FAULT = 1 << 1
    MISSING_INPUT = 1 << 2
    CALIBRATING = 1 << 3
    MAINTENANCE = 1 << 4
    STUCK = 1 << 5
    OUT_OF_RANGE = 1 << 6
    OVER_RANGE = 1 << 7
    SATURATED = 1 << 8
    SPIKE = 1 << 9
    UNCALIBRATED = 1 << 10
    OUTSIDE_DOMAIN = 1 << 11
    NEAR_CONDENSATION = 1 << 12
    POSSIBLY_BLIND = 1 << 13
    CALIBRATION_OVERDUE = 1 << 14
    CLOCK_UNSYNCED = 1 << 15
    SUSPECT = 1 << 16
    INVALIDATED = 1 << 17
    COLOCATED = 1 << 18
    OTHER_GAS = 1 << 19


class Use(EnumFlag):
    MEANS = auto()
    MAP = auto()
    ALARMS = auto()
    TRAINING = auto()


_NONE = Use(0)
_ALL = ~_NONE

# What a flagged value may still be used for, and what the flag means.
TABLE: dict[Flag, tuple[Use, str]] = {
    Flag.WARM_UP: (_NONE, "The sensor has not settled since power-up or replacement."),
    Flag.FAULT: (_NONE, "The sensor reports a fault, or does not answer."),
    Flag.MISSING_INPUT: (_ALL & ~Use.TRAINING, "An input of the correction or model was missing."),
    Flag.CALIBRATING: (_NONE, "Zero or span gas is flowing, or has not yet cleared."),
    Flag.MAINTENANCE: (_NONE, "A technician is working on the box."),
    Flag.STUCK: (Use.ALARMS, "The raw signal has not changed for longer than a live sensor's would."),
    Flag.OUT_OF_RANGE: (_NONE, "The value is physically impossible."),
    Flag.OVER_RANGE: (_ALL & ~Use.TRAINING, "Above the sensor's range: the truth is at least this."),
    Flag.SATURATED: (_ALL & ~Use.TRAINING, "The signal is at its rail: the truth is at least this."),
    # A plume can look like a spike, so a spike still counts and alarms.
    Flag.SPIKE: (_ALL & ~Use.TRAINING, "The signal jumped faster than the sensor can respond."),
    Flag.UNCALIBRATED: (_ALL & ~Use.MAP, "From datasheet constants, with no zero yet."),
    Flag.OUTSIDE_DOMAIN: (_ALL, "Outside the sensor's rated temperatures, or the model's training data."),
    Flag.NEAR_CONDENSATION: (_ALL, "The air is damp enough for the sensor to read high."),
    Flag.POSSIBLY_BLIND: (Use.ALARMS, "The signal's variability has collapsed, as with a dead lamp."),
    Flag.CALIBRATION_OVERDUE: (_ALL, "The sensor is past its next check."),
    Flag.CLOCK_UNSYNCED: (Use.ALARMS, "Taken before the box's clock was synchronised, and not dated since."),
    Flag.SUSPECT: (
        Use.MEANS | Use.ALARMS,
        "From the last passed check before a failed one, until the next pass.",
    ),
    Flag.INVALIDATED: (_NONE, "Set aside by an operator, with a reason."),
    Flag.COLOCATED: (Use.MEANS | Use.TRAINING, "The box was away from the field, beside a reference."),
    Flag.OTHER_GAS: (Use.MEANS | Use.ALARMS, "Expressed as a gas that cannot be converted to the site's."),
}

AT_LEAST = Flag.OVER_RANGE | Flag.SATURATED


@lru_cache
def barred_from(use: Use) -> int:
    """The mask of flags that keep a value out of `use`: it may be used where `flags & mask == 0`."""
    return sum(flag for flag, (uses, _) in TABLE.items() if use not in uses)


@lru_cache(maxsize=4096)
def may_alarm(flags: int) -> bool:
    """A sensor at its rail raises an alarm through any flag but that of calibration gas."""
    return not flags & (Flag.CALIBRATING if flags & AT_LEAST else barred_from(Use.ALARMS))


@lru_cache(maxsize=4096)
def flag_names(flags: int) -> tuple[str, ...]:
    """The names that users see, as in `("warm_up", "uncalibrated")`."""
    return tuple(str(flag.name).lower() for flag in Flag if flags & flag)


def flag_mask(text: str) -> int:
    """The flags that a cell names, apart by spaces. Other words are passed over."""
    return sum({Flag[word].value for word in text.upper().split() if word in Flag.__members__})
