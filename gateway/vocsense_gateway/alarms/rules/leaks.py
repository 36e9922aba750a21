"""A leak as the alarms see it: its priority, which gas is its own, and when its estimate is news."""

import math
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Self

from vocsense_analysis.leaks.estimate import LIKELY, SURE, Estimate, sentence
from vocsense_analysis.projection import Projection
from vocsense_core.times import MINUTE_MS
from vocsense_gateway.alarms.rules.episodes import RECENT_MS, Alarm
from vocsense_gateway.alarms.rules.scope import WORSE, Size
from vocsense_gateway.config.alarms import Priority

_MARGIN_MS = 15 * MINUTE_MS  # a leak's times are estimates, and a level may be passed just beyond them
_INSIDE, _OUTSIDE = "inside", "outside"


@dataclass(frozen=True, slots=True)
class Leak:
    incident: int | None
    quantity: str
    unit: str  # of the estimate's peak
    gas: str  # that its peak, rate and mass are expressed as; empty where the quantity names none
    estimate: Estimate
    priority: Priority = "medium"
    withdrawn: bool = False  # later readings or flags show that it was none, or was part of another

    @property
    def number(self) -> int:
        return self.estimate.leak

    @property
    def start_ms(self) -> int:
        return 1000 * self.estimate.start_s

    @property
    def last_ms(self) -> int:
        """Its end, or else when it was last known to go on."""
        estimate = self.estimate
        return 1000 * (estimate.end_s or (estimate.issued_s if self.in_sight else estimate.seen_s))

    @property
    def active(self) -> bool:
        return self.estimate.end_s is None and not self.withdrawn

    @property
    def in_sight(self) -> bool:
        """Whether it goes on, and reached a box just before its latest estimate."""
        return self.active and 1000 * (self.estimate.issued_s - self.estimate.seen_s) <= RECENT_MS

    @property
    def size(self) -> Size:
        return Size(self.estimate.rate.best if self.estimate.rate else 0.0, self.estimate.peak)

    def sentence(self, zone: tzinfo, now_ms: int) -> str:
        """As said now, so that a time on an earlier day has its date."""
        return sentence(replace(self.estimate, issued_s=now_ms // 1000), zone, self.gas)

    def overlaps(self, other: Alarm | Leak, margin_ms: int = 0) -> bool:
        def end_ms(one: Alarm | Leak) -> float:
            return math.inf if isinstance(one, Leak) and one.active else one.last_ms + margin_ms

        return self.start_ms < end_ms(other) and other.start_ms < end_ms(self)

    def explains(self, alarm: Alarm) -> bool:
        same = alarm.quantity == self.quantity and alarm.subject in self.estimate.boxes
        return same and self.overlaps(alarm, _MARGIN_MS)

    def may_repeat(self, other: Leak) -> bool:
        """Whether the two may be one source at different times."""
        ours, theirs = self.estimate.place, other.estimate.place
        if self.overlaps(other):
            return False
        if ours is None or theirs is None:
            return not set(self.estimate.boxes).isdisjoint(other.estimate.boxes)
        here = Projection(ours.latitude, ours.longitude)
        apart_m = math.hypot(*here.to_metres(theirs.latitude, theirs.longitude))
        names = {Origin.of(one).name for one in (self, other)}
        return len(names) == 1 if all(names) else apart_m <= ours.radius + theirs.radius


def priority_of(estimate: Estimate, before: Priority | None, inside: Priority) -> Priority:
    """Doubt pages: it is low once it is surely from outside, and stays so while that is likely."""
    outside = estimate.place.outside if estimate.place else 0.0
    return "low" if outside >= SURE or (before == "low" and estimate.is_outside) else inside


@dataclass(frozen=True, slots=True)
class Origin:
    """The gist of a leak's sentence."""

    side: str = ""  # of the fence; empty while it has no place
    name: str = ""  # of its equipment
    rate: float = 0.0

    @classmethod
    def of(cls, leak: Leak) -> Self:
        estimate = leak.estimate
        name, probability = estimate.equipment or ("", 0.0)
        if estimate.place is None or estimate.is_outside:
            return cls(_OUTSIDE if estimate.place else "")
        return cls(_INSIDE, name if probability >= LIKELY else "", leak.size.rate)

    def adds_to(self, told: Origin) -> bool:
        pairs = (self.side, told.side), (self.name, told.name), (self.rate, told.rate)
        return any(now and not before for now, before in pairs)

    def corrects(self, told: Origin) -> bool:
        other_rate = self.rate and told.rate and not 1 / WORSE <= self.rate / told.rate <= WORSE
        pairs = (self.side, told.side), (self.name, told.name)
        return bool(other_rate) or any(now and before and now != before for now, before in pairs)

    def after(self, told: Origin) -> Origin:
        """What people have heard once they hear this too."""
        return Origin(self.side or told.side, self.name or told.name, self.rate or told.rate)
