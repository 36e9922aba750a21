"""One box above one level: duration and hysteresis, for readings that may come late and in any order.

An episode is a run of readings above the clearing value, with no pause as long as the hold. It becomes an
alarm once it has been above the level for the duration, within twice that time: a plume flickers.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from vocsense_gateway.config.alarms import Level, Priority

Span = tuple[int, int, bool]  # above the level from, to, and whether damp air could explain it


class Sample(NamedTuple):
    time_ms: int
    period_ms: int
    value: float  # in the level's unit
    at_least: bool
    damp: bool


@dataclass(slots=True, kw_only=True)
class Alarm:
    """An episode, or any other condition of one subject."""

    id: int | None = None
    incident: int | None = None  # None until it is raised
    kind: str
    subject: str
    quantity: str
    priority: Priority = "low"
    text: str = ""  # why it was raised; empty until then
    start_ms: int
    last_ms: int  # the end of the newest evidence
    touched_ms: int = 0  # when the gateway last had news of it
    active: bool = True
    level: float | None = None
    peak: float | None = None
    unit: str = ""
    at_least: bool = False
    damp: bool = True  # until dry readings, its neighbours or the wind show otherwise
    over: list[Span] = field(default_factory=list)


def absorb(
    episodes: list[Alarm], samples: Iterable[Sample], box: str, level: Level, hold_ms: int
) -> list[Alarm]:
    """Add samples to the box's `episodes` of this level, in place. Returns those that changed."""
    changed: dict[int, Alarm] = {}
    for sample in sorted(samples):
        start, end = sample.time_ms, sample.time_ms + sample.period_ms
        near = [e for e in episodes if e.start_ms - hold_ms < end and start < e.last_ms + hold_ms]
        if not near:
            near = [_opened(box, level, start)]
            episodes += near
        episode = min(near, key=lambda e: (e.incident is None, e.start_ms))
        for other in near:
            # Backlog has joined two. A raised one stays as it is on record; the other is taken over.
            if other is not episode and other.incident is None and other.over:
                episode.over, other.over = episode.over + other.over, []
                _extend(episode, other.start_ms, other.last_ms, other.peak, other.at_least)
                changed[id(other)] = other
        _extend(episode, start, end, sample.value, sample.at_least)
        if episode.damp and (sample.at_least or sample.value >= level.level):
            episode.over.append((start, end, sample.damp and not sample.at_least))
        changed[id(episode)] = episode
    for episode in changed.values():
        _judge(episode, level)
    return list(changed.values())


def confirm(episode: Alarm, level: Level, why: str = "") -> None:
    """Damp air does not explain it, so it takes its level's priority."""
    episode.damp, episode.priority, episode.over = False, level.priority, []
    episode.text = why or f"Above the level for {level.duration_s:g} s or more."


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


def _extend(episode: Alarm, start_ms: int, end_ms: int, peak: float | None, at_least: bool) -> None:
    episode.active |= end_ms > episode.last_ms
    episode.start_ms, episode.last_ms = min(episode.start_ms, start_ms), max(episode.last_ms, end_ms)
    episode.peak = max(episode.peak or 0.0, peak or 0.0)
    episode.at_least |= at_least


def _judge(episode: Alarm, level: Level) -> None:
    if not episode.damp:
        return
    duration_ms = round(level.duration_s * 1000)
    episode.over = _joined(episode.over)
    if _lasts([span for span in episode.over if not span[2]], duration_ms):
        confirm(episode, level, "The sensor is at the top of its range." if episode.at_least else "")
    elif not episode.text and _lasts(episode.over, duration_ms):
        episode.text = "The air is near condensation, which makes the sensor read high."


def _joined(spans: list[Span]) -> list[Span]:
    """In order and without overlap, so that a cloned card's second stream does not count twice."""
    joined: list[Span] = []
    for start, end, damp in sorted(spans):
        if joined and start <= joined[-1][1] and damp == joined[-1][2]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1]), damp
        elif not joined or end > joined[-1][1]:
            joined.append((max(start, joined[-1][1]) if joined else start, end, damp))
    return joined


def _lasts(spans: list[Span], duration_ms: int) -> bool:
    for first, (opening, _, _) in enumerate(spans):
        closing, total = opening + 2 * duration_ms, 0
        for index in range(first, len(spans)):
            start, end, _ = spans[index]
            if start >= closing:
                break
            total += min(end, closing) - start
        if total >= 0.99 * duration_ms:  # an undated box's readings are not exactly a period apart
            return True
    return False
