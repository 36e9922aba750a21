"""What people know of an incident: for each of its boxes, a reading and a level, in the incident's unit.

And of its leak, the size.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

NEAR_M = 1000.0  # across a plant, where a turn of the wind takes one plume to other boxes
WORSE = 2.0  # times what was read

Points = Mapping[str, tuple[float, float, float]]  # in metres


def is_within(box: str, others: Iterable[str], points: Points, reach_m: float = NEAR_M) -> bool:
    """Of any of them. A box with no place is taken to be near: most such sites are one plant."""
    here = points.get(box)
    return any(not (here and there) or math.dist(here, there) <= reach_m for there in map(points.get, others))


class Mark(NamedTuple):
    """A condition reads 1 while it holds, and clean air 0."""

    reading: float = 0.0
    level: float = 0.0

    def exceeds(self, other: Mark) -> bool:
        return self.reading > WORSE * other.reading or self.level > other.level


class Size(NamedTuple):
    """Of a leak."""

    rate: float  # kg/h, or 0 where that is not known
    peak: float  # the highest rise

    def exceeds(self, other: Size) -> bool:
        """A rise follows the wind as much as the leak, so it counts only where the rates cannot."""
        if self.rate and other.rate:
            return self.rate > WORSE * other.rate
        return self.peak > WORSE * other.peak


def _each(choose: Callable[..., float], marks: Iterable[Mark]) -> Mark:
    return Mark(*map(choose, zip(*marks, strict=True)))


@dataclass(frozen=True, slots=True)
class Scope:
    boxes: dict[str, Mark] = field(default_factory=dict)
    leak: Size | None = None

    @classmethod
    def of(cls, marks: Iterable[tuple[str, Mark]]) -> Scope:
        """The highest for each box."""
        boxes: dict[str, Mark] = {}
        for box, mark in marks:
            boxes[box] = _each(max, [mark, boxes[box]]) if box in boxes else mark
        return cls(boxes)

    def __or__(self, other: Scope) -> Scope:
        leak = (
            Size(*map(max, self.leak, other.leak, strict=True))
            if self.leak and other.leak
            else self.leak or other.leak
        )
        return Scope(Scope.of([*self.boxes.items(), *other.boxes.items()]).boxes, leak)

    def __and__(self, other: Scope) -> Scope:
        both = self.boxes.keys() & other.boxes.keys()
        leak = Size(*map(min, self.leak, other.leak, strict=True)) if self.leak and other.leak else None
        return Scope({box: _each(min, [self.boxes[box], other.boxes[box]]) for box in sorted(both)}, leak)

    def highest(self) -> Mark:
        return _each(max, self.boxes.values())

    def in_clean_air(self) -> Scope:
        return Scope(dict.fromkeys(self.boxes, Mark()), self.leak)

    def with_lower_levels(self) -> Scope:
        """A page that tells a reading also tells the levels below it."""
        return Scope({box: Mark(mark.reading, max(mark)) for box, mark in self.boxes.items()}, self.leak)
