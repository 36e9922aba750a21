"""Stored PID readings less their learnt zero, by the code that a box runs. The originals stay."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vocsense_core.errors import VocsenseError
from vocsense_core.pid import MODELS, PidSpec, spec_of
from vocsense_core.readings import Block
from vocsense_core.records import Routine
from vocsense_core.terms import Floats
from vocsense_core.units import VOC, WEATHER_UNITS, conversion
from vocsense_core.zero import EQUIVALENTS, LABEL, NOT_AIR, WEATHER, ZeroTracker, corrected_rows
from vocsense_gateway.fleet.recalibration import as_received, calibration_id, stored_part
from vocsense_gateway.site import Site
from vocsense_gateway.store.overlays import Overlay
from vocsense_gateway.store.packing import rows_of
from vocsense_gateway.store.store import Store


def subtract_zero(
    site: Site,
    store: Store,
    box: str,
    model: str | None,
    period: tuple[int, int],
    who: str,
    progress: Callable[[float], object] = float,
) -> tuple[str, str]:
    """What was done, and a note for the user that may be empty."""
    start_ms, end_ms, text, note = stored_part(site, store, box, *period)
    if not any(
        q.name == VOC for one in store.readings.layouts(box, start_ms, end_ms) for q in one.quantities
    ):
        raise VocsenseError(f"{box} has no {VOC} {text}.")
    routines = [stored for stored in store.records.find(Routine, box) if stored.record.quantity == VOC]
    spec = spec_of(model) if model else _spanned_model(box, [stored.record for stored in routines])
    # As on the box, learning starts at each zero routine and each new part, even before the period.
    restarts = [stored.time_ms for stored in routines if _restarts(stored.record)]
    first_ms = max((ms for ms in restarts if ms <= start_ms), default=(store.readings.span(box) or (0, 0))[0])
    marks, count = store.overlays.marks([box], first_ms, end_ms), 0
    store.audit.add(who, "recalibrate", box, f"{VOC} {text}, less its learnt zero")
    for since_ms, until_ms in pairwise(
        [first_ms, *(ms for ms in restarts if start_ms < ms < end_ms), end_ms]
    ):
        tracker = ZeroTracker(spec.detection_ppb)
        for block in as_received(store, box, since_ms, until_ms):
            if (column := block.column(VOC)) is None:
                continue
            value, uncertainty = _corrected(tracker, block, column, marks)
            rows = block.time_ms >= start_ms
            calibration = calibration_id(block.layout.quantities[column], LABEL)
            flags = block.flags[rows, column]
            store.overlays.recalibrate(
                box, rows_of(block, rows), VOC, calibration, value[rows], uncertainty[rows], flags
            )
            count += int(rows.sum())
            progress((int(block.time_ms[-1]) - first_ms) / (end_ms - first_ms))
    store.rollups.catch_up()
    return f"Subtracted the learnt zero from {count:,} {VOC} readings of {box}.", note


def _restarts(routine: Routine) -> bool:
    return routine.kind == "replace" or (
        routine.kind in ("zero", "multipoint") and routine.outcome == "passed"
    )


def _spanned_model(box: str, routines: list[Routine]) -> PidSpec:
    """Readings do not name the PID's model, but the ranges' sensitivities are 15 times apart or more."""
    for routine in reversed(routines):
        if routine.outcome == "passed" and (found := routine.sensitivity_mv_per_ppb or 0) > 0:
            return min(MODELS.values(), key=lambda spec: abs(math.log(1000 * found / spec.mv_per_ppm)))
    raise VocsenseError(f"No span of {box} shows which PID it has: give --pid, one of {', '.join(MODELS)}.")


def _corrected(tracker: ZeroTracker, block: Block, column: int, marks: Overlay) -> tuple[Floats, Floats]:
    evidence, layout = block.evidence(), block.layout

    def flags(name: str) -> NDArray[np.uint32]:
        marked = marks.flags(layout.box, name, block.time_ms, layout.period_ms)
        return block.flags[:, block.column(name)] | marked

    def weather(name: str) -> Floats:
        if block.column(name) is None:
            return np.array(np.nan)
        scale, offset = conversion(name, evidence[name][1], WEATHER_UNITS[name])
        return np.where(flags(name) & NOT_AIR, np.nan, evidence[name][0] * scale + offset)

    physical, unit = evidence[VOC]
    scale = conversion(VOC, unit, EQUIVALENTS)[0]
    temperature, humidity = map(weather, WEATHER)
    value, uncertainty, _ = corrected_rows(
        tracker, block.time_ms / 1000, scale * physical, flags(VOC), (temperature, humidity)
    )
    # The box's own is the wider before a zero or a span.
    return value / scale, np.fmax(uncertainty / scale, block.uncertainties[:, column])
