"""Every estimate that has been issued, and putting those of a period that was judged again in their place.

A leak that is found again keeps its number, and so its incident. One that is not is withdrawn.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection, func, or_, select, update

from vocsense_analysis.leaks.estimate import Estimate
from vocsense_core.flags import AT_LEAST, Flag
from vocsense_core.times import HOUR_MS, hour_of
from vocsense_core.units import split_unit
from vocsense_gateway.alarms.leak_storage import ESTIMATES, find_leaks, save_leak
from vocsense_gateway.alarms.rules.incidents import LINGER_MS
from vocsense_gateway.alarms.rules.leaks import Leak, priority_of
from vocsense_gateway.alarms.storage import OPEN, registering
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import insert_rows
from vocsense_gateway.store.store import Store

_MOST_ENDED = 12  # which show the estimator how far the vanes are off
_DOUBTS = {
    AT_LEAST: "A sensor was at the top of its range, so the rate may be higher.",
    Flag.UNCALIBRATED
    | Flag.SUSPECT: "The rate rests on a sensor that is uncalibrated or has failed a check.",
}
_WITHDRAWN = "Later readings or flags show that this was no leak, or was part of another."

_issued, _leak, _incident = tables.estimates.c, tables.leaks.c, tables.incidents.c


def open_at(store: Store, time_ms: int) -> list[Leak]:
    """The leaks that went on then, each with its estimate of that time."""
    later = select(_issued.leak).where(_issued.issued_ms > time_ms)
    then = _leak.start_ms < time_ms, or_(_leak.end_ms.is_(None), _leak.id.in_(later))
    with store.read() as connection:
        found = [(leak, _as_of(connection, leak.number, time_ms)) for leak in find_leaks(connection, *then)]
    return [replace(leak, estimate=old) for leak, old in found if old and old.end_s is None]


def ended_by(store: Store, time_ms: int) -> list[Estimate]:
    """The last estimates of the latest leaks that were known to be over by then."""
    later = select(_issued.leak).where(_issued.issued_ms > time_ms)
    over = select(_leak.id).where(~_leak.withdrawn, _leak.end_ms <= time_ms, _leak.id.not_in(later))
    with store.read() as connection:
        latest = connection.scalars(over.order_by(_leak.end_ms.desc()).limit(_MOST_ENDED)).all()
        return [leak.estimate for leak in find_leaks(connection, _leak.id.in_(latest))]


def _as_of(connection: Connection, number: int, time_ms: int) -> Estimate | None:
    query = select(_issued.estimate).where(_issued.leak == number, _issued.issued_ms <= time_ms)
    data = connection.scalar(query.order_by(_issued.issued_ms.desc()).limit(1))
    return None if data is None else replace(ESTIMATES.decode(data), leak=number)


def record(
    site: Site, store: Store, period: tuple[int, int], known: Sequence[Leak], estimates: Iterable[Estimate]
) -> None:
    """`known` were open when the period began. New leaks have stand-in numbers, which no stored one has.

    Incidents hear only each leak's newest estimate, so a period that is judged late is no flood.
    """
    (since_ms, end_ms), tracks = period, defaultdict(list)
    for estimate in estimates:
        tracks[estimate.leak].append(estimate)
    newest = {leak.number: leak.estimate for leak in known} | {n: track[-1] for n, track in tracks.items()}
    revised = select(_issued.leak).where(_issued.issued_ms > since_ms, _issued.issued_ms <= end_ms)
    withdrawn = _leak.withdrawn & (_leak.start_ms < end_ms) & (_leak.end_ms > since_ms - HOUR_MS)
    with store.write() as connection:
        touched = _leak.id.in_(revised) | _leak.id.in_(list(newest)) | withdrawn
        stored = {leak.number: leak for leak in find_leaks(connection, touched)}
        numbers = _numbers(newest, stored, (connection.scalar(select(func.max(_leak.id))) or 0) + 1)
        connection.execute(
            tables.estimates.delete().where(_issued.leak.in_(stored), _issued.issued_ms > since_ms)
        )
        for old, new in numbers.items():
            if old in stored and old != new:
                connection.execute(update(tables.estimates).where(_issued.leak == old).values(leak=new))
        rows = [(numbers[n], 1000 * e.issued_s, ESTIMATES.encode(e)) for n, t in tracks.items() for e in t]
        insert_rows(connection, tables.estimates, rows, "replace")
        kept = {new: replace(newest[old], leak=new) for old, new in numbers.items()}
        leaks = [replace(leak, withdrawn=True) for number, leak in stored.items() if number not in kept]
        leaks += [_leak_of(site, store, estimate, stored.get(number)) for number, estimate in kept.items()]
        news = [leak for leak in leaks if leak != stored.get(leak.number)]
        for leak in [leak for leak in news if leak.withdrawn and leak.incident is None]:
            save_leak(connection, leak)  # nobody has heard of it, so it needs no incident
            news.remove(leak)
        if news:
            _tell(site, store, news)


def _numbers(newest: Mapping[int, Estimate], stored: Mapping[int, Leak], unused: int) -> dict[int, int]:
    """Each track's lasting number. Where backlog joins two leaks, the one that people have open stays."""

    def likeness(track: int, leak: Leak) -> tuple[float, ...]:
        estimate = newest[track]
        ours, theirs = set(estimate.boxes), set(leak.estimate.boxes)
        alike = leak.active == (estimate.end_s is None), not leak.withdrawn, leak.number == track
        return (
            track not in stored,
            *alike,
            len(ours & theirs) / len(ours | theirs),
            -abs(leak.start_ms / 1000 - estimate.start_s),
        )

    def may_be(track: int, leak: Leak) -> bool:
        if leak.number in newest:
            return leak.number == track
        found = replace(leak, estimate=newest[track], withdrawn=False)
        return leak.overlaps(found, LINGER_MS) and not set(found.estimate.boxes).isdisjoint(
            leak.estimate.boxes
        )

    pairs = [(track, leak) for track in newest for leak in stored.values() if may_be(track, leak)]
    numbers: dict[int, int] = {}
    for track, leak in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
        if track not in numbers and leak.number not in numbers.values():
            numbers[track] = leak.number
    return numbers | {track: unused + i for i, track in enumerate(t for t in newest if t not in numbers)}


def _leak_of(site: Site, store: Store, estimate: Estimate, before: Leak | None) -> Leak:
    priority = priority_of(estimate, before.priority if before else None, site.settings.leaks.priority)
    quantity = before.quantity if before else site.settings.alarms.source_quantity
    unit, gas = split_unit(store.units.require(quantity))
    if estimate.rate:
        period = hour_of(1000 * estimate.start_s), 1000 * estimate.seen_s
        flags = store.means.hours(*period, [quantity], estimate.boxes)["flags"]
        doubts = (text for mask, text in _DOUBTS.items() if (flags & int(mask)).any())
        estimate = replace(estimate, doubt=" ".join([estimate.doubt, *doubts]).strip())
    return Leak(
        before.incident if before else None, quantity, unit, gas, estimate, priority, estimate.is_duplicate
    )


def _tell(site: Site, store: Store, leaks: Sequence[Leak]) -> None:
    start_ms = min(leak.start_ms for leak in leaks) - LINGER_MS
    end_ms = max(1000 * leak.estimate.issued_s for leak in leaks) + LINGER_MS
    during = (_incident.start_ms < end_ms) & (func.coalesce(_incident.end_ms, end_ms) > start_ms)
    own = _incident.id.in_({leak.incident for leak in leaks if leak.incident})
    which = own | (_incident.quantity.in_({leak.quantity for leak in leaks}) & (OPEN | during))
    with registering(store, site.settings.alarms, store.now_ms(), which) as register:
        for leak in sorted(leaks, key=lambda leak: (not leak.withdrawn, leak.start_ms)):
            register.revise(leak, _WITHDRAWN if leak.withdrawn else "")
