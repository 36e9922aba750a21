"""Stored readings through a calibrator again. The new values lie over the originals, which stay."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from vocsense_core.calibrating import Applies, calibrate_block, evidence_units, layout_misfit
from vocsense_core.calibrator import Calibrator
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.readings import Block
from vocsense_core.records import Layout, Quantity
from vocsense_core.times import DAY_MS, HOUR_MS, iso, to_datetime
from vocsense_core.wire import MAX_MODEL_BYTES
from vocsense_gateway.site import Site
from vocsense_gateway.store.packing import rows_of
from vocsense_gateway.store.store import Store

_LEAD_IN_MS = 7 * DAY_MS  # run first and thrown away, so that the model's memory is as a box's would be


def read_calibrator(path: Path, force: bool) -> tuple[bytes, Calibrator]:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise VocsenseError(f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MiB for a calibrator.")
    data = path.read_bytes()
    calibrator = Calibrator(data, str(path))
    if not calibrator.card.passed and not force:
        raise VocsenseError(
            f"{path} failed its quality gate, so using it takes --force. {calibrator.card.verdict}"
        )
    return data, calibrator


def recalibrate_period(
    site: Site,
    store: Store,
    box: str,
    calibrator: Calibrator,
    period: tuple[int, int],
    who: str,
    progress: Callable[[float], object] = float,
) -> tuple[str, str]:
    """What was done, and a note for the user that may be empty."""
    start_ms, end_ms, text, note = stored_part(site, store, box, *period)
    _check_fit(store, box, calibrator, start_ms, end_ms)
    target, count = calibrator.card.target, 0
    store.audit.add(who, "recalibrate", box, f"{target} {text}, model {calibrator.id}")
    for block in recalibrate(store, box, calibrator, start_ms, end_ms):
        count += len(block.time_ms)
        progress((int(block.time_ms[-1]) - start_ms) / (end_ms - start_ms))
    store.rollups.catch_up()
    return f"Recalibrated {count:,} {target} readings of {box} with {calibrator.id}.", note


def undo_period(
    site: Site, store: Store, box: str, quantity: str, period: tuple[int, int], who: str
) -> tuple[str, str]:
    start_ms, end_ms, text, note = stored_part(site, store, box, *period)
    with store.write():
        if not store.overlays.undo_recalibration(box, quantity, start_ms, end_ms):
            raise VocsenseError(f"{box} has no recalibrated {quantity} {text}.")
        store.audit.add(who, "undo recalibration", box, f"{quantity} {text}")
    store.rollups.catch_up()
    return f"The {quantity} of {box} is as it was sent, {text}.", note


def as_received(store: Store, box: str, start_ms: int, end_ms: int) -> Iterator[Block]:
    """Dated readings in time order, cut wherever the layout changes."""
    for blocks in store.readings.days(box, start_ms, end_ms, flagged=False, recalibrated=False):
        dated = [rows_of(block, block.flags[:, 0] & Flag.CLOCK_UNSYNCED.value == 0) for block in blocks]
        if not any(len(block.time_ms) for block in dated):
            continue
        order = np.argsort(np.concatenate([block.time_ms for block in dated]), kind="stable")
        source = np.concatenate([np.full(len(block.time_ms), i) for i, block in enumerate(dated)])[order]
        row = np.concatenate([np.arange(len(block.time_ms)) for block in dated])[order]
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(source)) + 1), len(order)]):
            yield rows_of(dated[source[first]], row[first:last])


def target_of(layout: Layout, calibrator: Calibrator) -> Quantity:
    return next(quantity for quantity in layout.quantities if quantity.name == calibrator.card.target)


def calibration_id(quantity: Quantity, label: str) -> str:
    """The box's zero and span, and what the gateway applied after them."""
    return f"{quantity.calibration.partition('+')[0]}+{label}"


def overlay(store: Store, box: str, block: Block, calibrator: Calibrator, run: Applies, label: str) -> Block:
    """Store `run`'s values for `block`, and return the block as it now reads."""
    column = block.column(calibrator.card.target) or 0
    values, uncertainties, flags = calibrate_block(block, calibrator.card, run)
    calibration = calibration_id(block.layout.quantities[column], label)
    store.overlays.recalibrate(box, block, calibrator.card.target, calibration, values, uncertainties, flags)
    changed = replace(block, values=block.values.copy(), flags=block.flags.copy())
    changed.values[:, column], changed.flags[:, column] = values, flags
    return changed


def stored_part(site: Site, store: Store, box: str, asked_ms: int, end_ms: int) -> tuple[int, int, str, str]:
    """The part of the period that has readings, that in words, and a note if retention has cut it."""
    first_ms, last_ms = store.readings.span(store.boxes.require(box)) or (0, 0)
    start_ms, end_ms = max(asked_ms, first_ms), min(end_ms, last_ms)
    if start_ms >= end_ms:
        raise VocsenseError(f"The store has no readings of {box} in that period.")
    start, end = (to_datetime(time_ms, site.zone).isoformat() for time_ms in (start_ms, end_ms))
    cut = (store.means.next_hour(asked_ms, [box]) or start_ms) + HOUR_MS <= start_ms
    note = f"No readings are kept from before {start}: earlier means stay as they are."
    return start_ms, end_ms, f"from {start} to {end}", note if cut else ""


def _check_fit(store: Store, box: str, calibrator: Calibrator, start_ms: int, end_ms: int) -> None:
    """Refuse a model that does not fit the whole period, before any of it is changed."""
    if any(layout_misfit(calibrator.card, layout) for layout in store.readings.layouts(box)):
        for block in as_received(store, box, start_ms, end_ms):
            if misfit := layout_misfit(calibrator.card, block.layout):
                raise VocsenseError(f"{box} from {iso(int(block.time_ms[0]))}: {misfit}")


def recalibrate(
    store: Store, box: str, calibrator: Calibrator, start_ms: int, end_ms: int
) -> Iterator[Block]:
    """Yields each block once it is stored."""
    state = None
    for first_ms, last_ms in ((start_ms - _LEAD_IN_MS, start_ms), (start_ms, end_ms)):
        for block in as_received(store, box, first_ms, last_ms):
            if layout_misfit(calibrator.card, block.layout):
                continue
            unit = block.layout.unit_of(target_of(block.layout, calibrator))
            run = calibrator.start(evidence_units(block.layout), unit, state)
            if first_ms < start_ms:
                calibrate_block(block, calibrator.card, run)
            else:
                yield overlay(store, box, block, calibrator, run, calibrator.id)
            state = run.snapshot()
