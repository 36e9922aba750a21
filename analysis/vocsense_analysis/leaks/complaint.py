"""Whether a smell at a place and a time came from the site. Doubt gives "cannot tell".

The thresholds were set on simulated sites, so that each of the other two answers is seldom wrong.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from vocsense_analysis.leaks.estimate import compass, rounded
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import Rises
from vocsense_analysis.leaks.smell import AFTER_S, BEFORE_S, VANE_ERROR, Smell, Source, metres_from_fence
from vocsense_core.errors import VocsenseError
from vocsense_core.times import MINUTE_S

ROUGHLY_MINUTES = 20
MOST_MINUTES = 180
FARTHEST_M = 5000  # from the fence: the site's wind says little of the air beyond

_MISTYPED_M = 50_000
_FEWEST_CORNERS = 4  # boxes and equipment that can stand in for a fence
_UNTRACED_TO_BLAME, _UNTRACED_TO_CLEAR = 1 / 2, 1 / 3  # of the time, at most
# To blame the site:
_OUTSIDE = 0.1  # the most probability that the source is beyond the fence
_SIGHTINGS = 3
_OTHER_GAS = 0.5  # of its own sightings, at most
_NOTICED = 0.14  # the least chance that its plume was smelt at the fence
_ROOM_M = 500  # and so much more for each such distance, in which another source may lie
# To clear it:
_UNSEEN = 0.008  # the most chance that a leak of ours was smelt
_OWN, _FOREIGN = 0.3, 0.01  # what a placed source's chance of being smelt adds to that, and takes from it
_UNWATCHED = 0.1  # of the period: air that had crossed the site where no box was working
_MENTIONED = 0.1  # a source's chance of being smelt, for the reason to name it


class Verdict(StrEnum):
    OURS = "likely ours"
    OUTSIDE = "from outside"
    UNKNOWN = "cannot tell"


@dataclass(frozen=True, slots=True)
class Complaint:
    latitude: float
    longitude: float
    time_s: int
    minutes: int = ROUGHLY_MINUTES  # the smell may have been so much earlier or later

    def __post_init__(self) -> None:
        if not (abs(self.latitude) <= 90 and abs(self.longitude) <= 180):
            raise VocsenseError(f"{self.latitude:g}, {self.longitude:g} is no latitude and longitude.")
        if not 1 <= self.minutes <= MOST_MINUTES:
            raise VocsenseError(f"The time may be out by 1 to {MOST_MINUTES} minutes: ask about each part.")

    @property
    def period(self) -> tuple[int, int]:
        return self.time_s - self.minutes * MINUTE_S, self.time_s + self.minutes * MINUTE_S

    @property
    def needed(self) -> tuple[int, int]:
        """The period whose rises `answer` uses."""
        return self.period[0] - BEFORE_S, self.period[1] + AFTER_S


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: Verdict
    reason: str
    smell: Smell
    source: Source | None = None  # of the rises, where one was looked for and placed


def nearest_site(layouts: list[Layout], complaint: Complaint) -> Layout:
    def metres(layout: Layout) -> float:
        return metres_from_fence(layout, layout.projection.to_metres(complaint.latitude, complaint.longitude))

    layout = min(layouts, key=metres)
    if not metres(layout) <= _MISTYPED_M:
        raise VocsenseError(
            f"That place is {metres(layout) / 1000:,.0f} km from the site: give the latitude first, "
            "and south and west as negative numbers."
        )
    return layout


def answer(layout: Layout, found: Rises, complaint: Complaint, gas: str = "") -> Answer:
    """`found` holds what there is of `complaint.needed`, of a quantity that is expressed as `gas`."""
    place = layout.projection.to_metres(complaint.latitude, complaint.longitude)
    smell = Smell(layout, found, place, *complaint.period)
    if smell.metres > FARTHEST_M:
        reason = f"The site's wind says little of the air more than {FARTHEST_M // 1000} km from its fence."
        return Answer(Verdict.UNKNOWN, reason, smell)
    if smell.untraced > _UNTRACED_TO_BLAME:
        return Answer(Verdict.UNKNOWN, _why_untraced(smell), smell)
    source = smell.source
    if source and _is_to_blame(smell, source):
        return Answer(Verdict.OURS, _told(source, gas), smell, source)
    if not _is_clear(smell):
        return Answer(Verdict.UNKNOWN, _why_unsure(smell, source, gas), smell, source)
    if smell.untraced > _UNTRACED_TO_CLEAR:
        return Answer(Verdict.UNKNOWN, _why_untraced(smell), smell)
    if not layout.fence_degrees and len(layout.boxes) + len(layout.equipment) < _FEWEST_CORNERS:
        reason = "The site has no outline, and too few boxes to show how far it reaches."
        return Answer(Verdict.UNKNOWN, reason, smell)
    return Answer(Verdict.OUTSIDE, _why_clear(smell, source, gas), smell, source)


def _is_to_blame(smell: Smell, source: Source) -> bool:
    return (
        source.outside <= _OUTSIDE
        and source.sightings >= max(_SIGHTINGS, source.others / _OTHER_GAS)
        and source.noticed >= _NOTICED * (1 + smell.metres / _ROOM_M)
    )


def _is_clear(smell: Smell) -> bool:
    noticed, outside = (smell.source.noticed, smell.source.outside) if smell.source else (0, 0)
    own, foreign = noticed * (1 - outside), noticed * outside
    return (
        smell.unseen + _OWN * own <= _UNSEEN + _FOREIGN * foreign
        and smell.crossed * smell.unwatched <= _UNWATCHED
    )


def _why_untraced(smell: Smell) -> str:
    if smell.unrecorded > max(smell.calm, smell.untraced / 2):
        return "The wind was not recorded for much of that time, so the air's path is not known."
    if smell.calm >= smell.untraced / 2:
        return f"The air was calm for {smell.calm:.0%} of that time, and gas drifts any way in a calm."
    return "The wind was too light or too fitful to follow the air as far back as the site."


def _why_clear(smell: Smell, source: Source | None, gas: str) -> str:
    if source and source.leak.is_outside and source.leak.boxes and source.noticed >= _MENTIONED:
        return _told(source, gas)
    wind = f"The wind was from the {compass(smell.direction)}"
    if not smell.crossed:
        reason = f"{wind}, and that air had not crossed the site, even if the vanes are {VANE_ERROR:g}° off."
    elif smell.crossed <= 2 * _UNWATCHED:
        reason = f"{wind}, and for nearly all of that time the air passed beside the site."
    else:
        reason = f"{wind}. Where that air crossed the site, the boxes saw too little gas for a smell there."
    if source and source.leak.boxes and not source.leak.is_outside:
        return f"{reason} {_named(source, gas)} was seen then, but little of its gas went that way."
    return reason


def _why_unsure(smell: Smell, source: Source | None, gas: str) -> str:
    if source and source.leak.boxes and source.noticed >= _MENTIONED / 2:
        if source.leak.is_outside and source.outside >= 1 - _OUTSIDE:
            doubt = "But that air also crossed the site, where it could hide a leak of ours."
        elif source.outside > _OUTSIDE:
            doubt = "The rises do not show on which side of the fence it lies."
        elif source.sightings < _SIGHTINGS:
            doubt = "But the boxes saw too little of it to be sure that it was leaking then."
        elif source.sightings < source.others / _OTHER_GAS:
            doubt = "But the boxes also saw gas that it does not explain."
        else:
            doubt = "It may have been smelt, but was too faint or too brief there to rule out another source."
        return f"{_told(source, gas)} {doubt}"
    path = [(smell.layout.names[one.box], one) for one in smell.seen if one.on_path]
    if rose := [name for name, one in path if one.minutes >= _SIGHTINGS]:
        doubt = (
            f"{_listed(rose)} saw gas, but the rises do not show that it reached the place, or whose it was."
        )
    elif down := [name for name, one in path if np.isnan(one.rise)]:
        doubt = f"On its path, {_listed(down)} had no readings."
    elif smell.unwatched > 1 / 2:
        doubt = "No box stood where a plume of ours would have passed."
    else:
        doubt = "A leak could have been smelt there, yet passed between the boxes or below what they detect."
    return f"The wind was from the {compass(smell.direction)}, so that air may have crossed the site. {doubt}"


def _named(source: Source, gas: str) -> str:
    leak = source.leak
    if source.outside >= 1 - _OUTSIDE:
        return "Gas from beyond the fence"
    if source.outside > _OUTSIDE:
        return f"Gas, probably from {'beyond' if leak.is_outside else 'inside'} the fence,"
    name, probability = leak.equipment or ("", 0)
    rate = f" of about {rounded(leak.rate.best)} kg/h{f' as {gas}' * bool(gas)}" if leak.rate else ""
    return f"A leak{rate} on the site" + f", probably at {name}," * (probability >= 1 / 2)


def _told(source: Source, gas: str) -> str:
    return (
        f"{_named(source, gas)} was reaching {_listed(source.leak.boxes)} then. "
        f"Its modelled plume lay over the place for {source.covered:.0%} of that time."
    )


def _listed(names: list[str]) -> str:
    shown = [*names[:2], f"{len(names) - 2} more"] if len(names) > 3 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
