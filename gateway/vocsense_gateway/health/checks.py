"""A failed check marks its sensor's data suspect from the last pass to the next."""

from collections import defaultdict
from collections.abc import Iterable

from vocsense_core.flags import Flag
from vocsense_core.records import Routine
from vocsense_core.times import END_MS
from vocsense_gateway.store.records import Stored
from vocsense_gateway.store.store import Store

WHO = "gateway"


def distinct(routines: Iterable[Stored[Routine]]) -> list[Stored[Routine]]:
    """In order of time. After a power cut a box may file a routine twice."""
    return sorted({(f.box, f.record.id): f for f in routines}.values(), key=lambda f: (f.time_ms, f.id))


def by_sensor(routines: Iterable[Stored[Routine]]) -> dict[tuple[str, str], list[Stored[Routine]]]:
    found: dict[tuple[str, str], list[Stored[Routine]]] = defaultdict(list)
    for stored in distinct(routines):
        if stored.record.quantity:
            found[stored.box, stored.record.quantity].append(stored)
    return found


def clears(routine: Routine, failure: Routine) -> bool:
    """Whether a routine shows the sensor sound in what `failure` found wrong. A zero says nothing of gain."""
    if routine.kind == "replace":
        return routine.outcome in ("done", "passed")
    return routine.outcome == "passed" and (failure.kind == "zero" or any(p.applied for p in routine.points))


def mark_failed_checks(store: Store) -> dict[tuple[str, str], str]:
    """Returns a sentence for each sensor that has not passed since, by box and quantity.

    Worked out afresh each time, since a pass can arrive after the failure that follows it.
    """
    findings = {}
    for (box, quantity), history in by_sensor(store.records.find(Routine)).items():
        for index, failed in enumerate(history):
            if failed.record.outcome != "failed":
                continue
            passes = [f.time_ms for f in history if clears(f.record, failed.record) and f is not failed]
            mended_ms = next(
                (f.time_ms for f in history[index + 1 :] if clears(f.record, failed.record)), END_MS
            )
            _mark(store, failed, max((t for t in passes if t <= failed.time_ms), default=None), mended_ms)
            if mended_ms == END_MS:
                findings[box, quantity] = (
                    f"{quantity} failed its {failed.record.kind}. {failed.record.note}".strip()
                )
    return findings


def _mark(store: Store, failed: Stored[Routine], passed_ms: int | None, mended_ms: int) -> None:
    box, routine = failed.box, failed.record
    if passed_ms is None:
        spans = store.readings.span(box), store.means.span(routine.quantity, [box])
        passed_ms = min((span[0] for span in spans if span), default=failed.time_ms)
    if passed_ms >= mended_ms or routine.quantity not in store.units.all():
        return
    reason = f"Failed {routine.kind} {routine.id}"
    own = [p for p in store.overlays.periods(box, removed=True) if p.who == WHO and p.reason == reason]
    newest = max(own, key=lambda period: period.id, default=None)
    # One that an operator has removed stays removed.
    if newest and (newest.removed_ms or (newest.start_ms, newest.end_ms) == (passed_ms, mended_ms)):
        return
    with store.write():
        if newest:
            store.overlays.unflag(newest.id, who=WHO, reason="Later records have changed its period.")
        store.overlays.flag(box, passed_ms, mended_ms, Flag.SUSPECT, routine.quantity, reason=reason, who=WHO)
