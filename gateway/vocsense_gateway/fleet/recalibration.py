"""Stored readings through a calibrator again. The new values lie over the originals, which stay."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from vocsense_core.calibrating import Applies, calibrate_block, evidence_units, layout_misfit
from vocsense_core.calibrator import Calibrator
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.readings import Block
from vocsense_core.records import Layout, Quantity
from vocsense_core.times import DAY_MS, iso
from vocsense_gateway.store.packing import rows_of
from vocsense_gateway.store.store import Store

_LEAD_IN_MS = 7 * DAY_MS  # run first and thrown away, so that the model's memory is as a box's would be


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


def overlay(store: Store, box: str, block: Block, calibrator: Calibrator, run: Applies, label: str) -> Block:
    """Store `run`'s values for `block`, and return the block as it now reads."""
    column = block.column(calibrator.card.target) or 0
    zero_and_span = block.layout.quantities[column].calibration.partition("+")[0]
    values, uncertainties, flags = calibrate_block(block, calibrator.card, run)
    store.overlays.recalibrate(
        box, block, calibrator.card.target, f"{zero_and_span}+{label}", values, uncertainties, flags
    )
    changed = replace(block, values=block.values.copy(), flags=block.flags.copy())
    changed.values[:, column], changed.flags[:, column] = values, flags
    return changed


def stored_part(store: Store, box: str, start_ms: int, end_ms: int) -> tuple[int, int]:
    first_ms, last_ms = store.readings.span(box) or (0, 0)
    if max(start_ms, first_ms) >= min(end_ms, last_ms):
        raise VocsenseError(f"The store has no readings of {box} in that period.")
    return max(start_ms, first_ms), min(end_ms, last_ms)


def check_fit(store: Store, box: str, calibrator: Calibrator, start_ms: int, end_ms: int) -> None:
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
            unit = target_of(block.layout, calibrator).unit
            run = calibrator.start(evidence_units(block.layout), unit, state)
            if first_ms < start_ms:
                calibrate_block(block, calibrator.card, run)
            else:
                yield overlay(store, box, block, calibrator, run, calibrator.id)
            state = run.snapshot()
