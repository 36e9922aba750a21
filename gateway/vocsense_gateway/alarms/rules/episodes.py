"""One box above one level, for readings that may come late and in any order.

An episode is a run of readings above the clearing value, with no pause as long as the hold. It becomes an
alarm once the box has been above the level for the duration, in a stretch where that gas alone averages half
the level, or all the air the whole level. So gas just above the level must be there half the time, and gas at
ten times the level a twentieth. A stretch may take in other episodes that have raised nothing.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.config.alarms import RAIL_LEVEL, Level, Priority

RECENT_MS = 5 * MINUTE_MS  # what a box "reads" is its highest in this time, as a plume flickers
DOSE_MS = 12 * HOUR_MS  # how far apart puffs can add up


class Sample(NamedTuple):
    time_ms: int
    period_ms: int
    value: float  # in the level's unit
    at_least: bool
    damp: bool

    @property
    def height(self) -> float:
        """For comparing. A sensor at its rail is above any value."""
        return RAIL_LEVEL if self.at_least else self.value


class Span(NamedTuple):
    """Time above the level, or where `multiple` is under 1, near it."""

    start_ms: int
    end_ms: int
    damp: bool
    multiple: float = 1.0  # of the level, on average

    @property
    def above(self) -> bool:
        return self.multiple >= 1

    @property
    def dose(self) -> float:
        return (self.end_ms - self.start_ms) * self.multiple


@dataclass(slots=True, kw_only=True, eq=False)
class Alarm:
    """An episode, or any other condition of one subject."""

    id: int = 0
    incident: int | None = None  # None until it is raised
    kind: str
    subject: str
    quantity: str
    priority: Priority = "low"
    text: str = ""  # why it was raised; empty until then
    start_ms: int
    last_ms: int  # the end of the newest evidence
    touched_ms: int = 0  # when the gateway last had news of it
    raised_ms: int = 0  # also by the gateway's clock
    active: bool = True
    end_measured: bool | None = None  # whether a clean reading followed the gas; None until that is judged
    level: float | None = None
    peak: float | None = None
    unit: str = ""
    at_least: bool = False
    damp: bool = True  # until dry readings or `damp` show otherwise
    over: list[Span] = field(default_factory=list)
    recent: list[tuple[int, float]] = field(default_factory=list)  # ends and heights, in falling order

    @property
    def member(self) -> str:
        """Its name within an incident."""
        return self.subject if self.kind == "level" else f"{self.subject} {self.quantity}"

    @property
    def height(self) -> float:
        return RAIL_LEVEL if self.at_least else self.peak or 0.0


def absorb(
    episodes: list[Alarm], samples: Iterable[Sample], box: str, level: Level, hold_ms: int
) -> dict[Alarm, float]:
    """Add samples to the box's `episodes` of this level, in place. Gives each that grew its highest one."""
    grown: dict[Alarm, float] = {}
    for run, end_ms in _runs(sorted(samples), hold_ms):
        start_ms = run[0].time_ms
        near = [e for e in episodes if e.start_ms - hold_ms < end_ms and start_ms < e.last_ms + hold_ms]
        if not near:
            near = [_opened(box, level, start_ms)]
            episodes += near
        episode = min(near, key=lambda e: (e.incident is None, e.start_ms))
        for other in near:
            # Backlog has joined two. A raised one stays as it is on record; the other is taken over.
            if other is not episode and other.incident is None and other.over:
                episode.over, other.over = episode.over + other.over, []
                _extend(episode, other.start_ms, other.last_ms, other.peak or 0.0, other.at_least)
        _extend(episode, start_ms, end_ms, max(s.value for s in run), any(s.at_least for s in run))
        heights = [(sample.time_ms + sample.period_ms, sample.height) for sample in run]
        episode.recent = _recent(episode.recent + heights, episode.last_ms)
        if episode.damp:
            episode.over += [_span(sample, level) for sample in run]
        grown[episode] = max(grown.get(episode, 0.0), *(height for _, height in heights))
    for episode in grown:
        _judge(episode, episodes, level)
    return grown


def confirm(episode: Alarm, level: Level, why: str) -> None:
    """Damp air does not explain it, so it takes its level's priority."""
    episode.damp, episode.priority, episode.over, episode.text = False, level.priority, [], why


def ending(alarm: Alarm, usable: Sequence[tuple[int, int]], hold_ms: int) -> tuple[bool, bool]:
    """Whether the gas has passed, and whether its end was measured, from the times of later readings.

    Only a usable reading ends an alarm: a box that falls silent in a plume has not seen it pass. A plume
    flickers, so its end is measured only if readings cover half the hold.
    """
    clear_ms = alarm.last_ms + hold_ms
    seen_ms = sum(max(min(end_ms, clear_ms) - max(start_ms, alarm.last_ms), 0) for start_ms, end_ms in usable)
    return any(end_ms > clear_ms for _, end_ms in usable), seen_ms >= hold_ms / 2


def _runs(samples: list[Sample], hold_ms: int) -> Iterator[tuple[list[Sample], int]]:
    first = end_ms = 0
    for index, sample in enumerate(samples):
        if index and sample.time_ms >= end_ms + hold_ms:
            yield samples[first:index], end_ms
            first = index
        end_ms = max(end_ms, sample.time_ms + sample.period_ms)
    if samples:
        yield samples[first:], end_ms


def _opened(box: str, level: Level, start_ms: int) -> Alarm:
    return Alarm(
        kind="level",
        subject=box,
        quantity=level.quantity,
        start_ms=start_ms,
        last_ms=start_ms,
        level=level.level,
        unit=level.unit,
    )


def _extend(episode: Alarm, start_ms: int, end_ms: int, peak: float, at_least: bool) -> None:
    if end_ms > episode.last_ms:
        episode.last_ms, episode.active, episode.end_measured = end_ms, True, None
    episode.start_ms, episode.peak = min(episode.start_ms, start_ms), max(episode.peak or 0.0, peak)
    episode.at_least |= at_least


def _recent(heights: list[tuple[int, float]], last_ms: int) -> list[tuple[int, float]]:
    """Only those that no later one reaches can ever be the highest of the recent time."""
    kept: list[tuple[int, float]] = []
    for end_ms, height in sorted(heights, reverse=True):
        if end_ms > last_ms - RECENT_MS and (not kept or height > kept[-1][1]):
            kept.append((end_ms, height))
    return kept[::-1]


def _span(sample: Sample, level: Level) -> Span:
    damp, multiple = sample.damp and not sample.at_least, max(sample.value / level.level, sample.at_least)
    return Span(sample.time_ms, sample.time_ms + sample.period_ms, damp, multiple)


def _judge(episode: Alarm, episodes: Iterable[Alarm], level: Level) -> None:
    episode.over = _joined(episode.over)
    if not any(span.above for span in episode.over):
        return
    others = (
        e
        for e in episodes
        if e is not episode and not e.text and abs(e.start_ms - episode.start_ms) < DOSE_MS
    )
    spans = _joined([*episode.over, *(span for other in others for span in other.over)])
    if _raises([span for span in spans if not span.damp], level):
        above = f"Above the level for {level.duration_s:g} s or more."
        confirm(episode, level, "The sensor is at the top of its range." if episode.at_least else above)
    elif not episode.text and _raises(spans, level):
        episode.text = "The air is near condensation, which makes the sensor read high."


def _raises(spans: list[Span], level: Level) -> bool:
    duration_ms = round(level.duration_s * 1000)
    return _lasts([span for span in spans if span.above], duration_ms, 0.5) or _lasts(spans, duration_ms, 1.0)


def _joined(spans: list[Span]) -> list[Span]:
    """In order and without overlap, so that a cloned card's second stream does not count twice."""
    joined: list[Span] = []
    for span in sorted(spans):
        last = joined[-1] if joined else None
        if last is None or span.start_ms > last.end_ms:
            joined.append(span)
        elif span.end_ms > last.end_ms:
            rest = span._replace(start_ms=last.end_ms)
            if (rest.damp, rest.above) == (last.damp, last.above):
                multiple = (last.dose + rest.dose) / (rest.end_ms - last.start_ms)
                joined[-1] = last._replace(end_ms=rest.end_ms, multiple=multiple)
            else:
                joined.append(rest)
    return joined


def _lasts(spans: list[Span], duration_ms: int, mean: float) -> bool:
    """For each span that may end a stretch, `best` is the most favourable start that gives it enough time."""
    needed_ms = max(0.99 * duration_ms, 1)  # an undated box's readings are not exactly a period apart
    times = [0, *accumulate((span.end_ms - span.start_ms) * span.above for span in spans)]
    doses = [0.0, *accumulate(span.dose for span in spans)]
    first, best = 0, -math.inf
    for count, span in enumerate(spans, 1):
        while first < count and times[count] - times[first] >= needed_ms:
            best = max(best, mean * (spans[first].start_ms - spans[0].start_ms) - doses[first])
            first += 1
        if doses[count] + best >= mean * (span.end_ms - spans[0].start_ms):
            return True
    return False
