"""Applying a calibrator to a block of readings, for both the box and the gateway's recalibration."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from vocsense_core.calibrator import CalibratorCard, Flags, misfit
from vocsense_core.flags import AT_LEAST, Flag
from vocsense_core.readings import PHYSICAL, ZERO, Block, quantity_of
from vocsense_core.records import Layout
from vocsense_core.terms import Floats
from vocsense_core.units import like

# Inputs with these flags are passed to the model as missing, which also keeps them out of its memory.
_UNUSABLE = int(
    Flag.WARM_UP | Flag.FAULT | Flag.CALIBRATING | Flag.MAINTENANCE | Flag.STUCK | Flag.OUT_OF_RANGE
)
_MEASURES = {"pid": "voc", "ox": "o3"}  # the signals that are not named after their quantity
_AT_LEAST, _MISSING_INPUT = int(AT_LEAST), int(Flag.MISSING_INPUT)
_OUTSIDE_DOMAIN, _UNCALIBRATED = int(Flag.OUTSIDE_DOMAIN), int(Flag.UNCALIBRATED)


class Applies(Protocol):
    def apply(self, times_s: ArrayLike, columns: Mapping[str, ArrayLike]) -> tuple[Floats, Floats, Flags]: ...


def evidence_units(layout: Layout) -> dict[str, str]:
    """The unit of everything in `Block.evidence`, for `Calibrator.start`."""
    units = {quantity.name: layout.unit_of(quantity) for quantity in layout.quantities}
    physical = {PHYSICAL.format(name) for name in units}
    signals = (signal for signal in layout.signals if signal.name not in physical)
    return {one.name: like(one.unit, units.get(quantity_of(one.name), "")) for one in signals} | units


def layout_misfit(card: CalibratorCard, layout: Layout) -> str | None:
    """Why the model cannot serve readings of this layout, as a sentence; None if it can."""
    if card.target not in (quantity.name for quantity in layout.quantities):
        return f"The model gives {card.target}, which this box does not measure."
    serials = {quantity.name: quantity.sensor for quantity in layout.quantities}
    return misfit(card, evidence_units(layout), layout.sampling, serials)


def calibrate_block(block: Block, card: CalibratorCard, run: Applies) -> tuple[Floats, Floats, Flags]:
    """The target's values, uncertainties and flags. Where the model gives none, the box's own."""
    evidence = block.evidence()
    columns = {quantity.name: i for i, quantity in enumerate(block.layout.quantities)}
    unusable = block.flags & _UNUSABLE != 0
    inputs = {}
    for name in (i.name for i in card.inputs):
        inputs[name] = evidence[name][0]
        if unusable.any():
            family = name.partition("_")[0]
            source = columns.get(name, columns.get(_MEASURES.get(family, family)))
            if source is not None:
                inputs[name] = np.where(unusable[:, source], np.nan, inputs[name])
    value, uncertainty, added = run.apply(block.time_ms / 1000, inputs)

    target = columns[card.target]
    physical, flags = evidence[card.target][0], block.flags[:, target] & ~np.uint32(_OUTSIDE_DOMAIN)
    modelled = np.isfinite(value) & ~unusable[:, target]
    # A model of windows or of the physical value needs the sensor's zero; one of raw signals does not.
    needs_zero = card.sampling or card.target in inputs
    answered = (flags if needs_zero else flags & ~np.uint32(_UNCALIBRATED)) | added
    unanswered = np.where(unusable[:, target], flags, flags | _MISSING_INPUT)
    zero, _ = evidence.get(ZERO.format(card.target), (np.float32(0), ""))
    if card.sampling:  # its samples went through the zero and span, so it has their errors
        value, uncertainty = value - zero, np.fmax(uncertainty, block.uncertainties[:, target])
    physical = physical - zero
    value = np.where(flags & _AT_LEAST, np.fmax(value, physical), value)
    return (
        np.where(modelled, value, physical),
        np.where(modelled, uncertainty, block.uncertainties[:, target]),
        np.where(modelled, answered, unanswered),
    )
