"""Stating, after training, the units that the tables did not."""

from collections.abc import Mapping

import msgspec
import onnx
from msgspec.structs import replace

from vocsense_analysis.tables import column_name
from vocsense_core.calibrator import Calibrator, CalibratorCard
from vocsense_core.errors import VocsenseError
from vocsense_core.models import CARD_KEY, sealed
from vocsense_core.readings import quantity_of
from vocsense_core.units import UG_M3, VOC, default_unit, like


def with_stated_units(
    data: bytes, name: str, units: Mapping[str, str], defaults: bool = False
) -> tuple[bytes, CalibratorCard]:
    """The model with more of its units stated. A stated unit can gain a gas, but cannot change."""
    card = Calibrator(data, name).card
    given = {column_name(column): unit for column, unit in units.items()}
    known = [card.target, *(i.name for i in card.inputs), "reference"]
    if unknown := [column for column in given if column not in known]:
        raise VocsenseError(f"{name} has no input {unknown[0]}, only {', '.join(dict.fromkeys(known))}.")

    def stated(column: str, unit: str | None, new: str | None) -> str | None:
        if unit and new:  # either may name the gas
            unit, new = like(unit, new), like(new, unit)
        if unit is not None and new not in (None, unit):
            raise VocsenseError(f"{name} was trained with {column} in {unit}: train it again to use {new}.")
        # A concentration has no safe default, since ppb and µg/m³ are both usual.
        usual = default_unit(column) if defaults and default_unit(column) != UG_M3 else None
        return unit if unit is not None else new or usual

    # Where the target's name is also an input's and only one of them lacks a unit, that one is meant.
    twin = next((i for i in card.inputs if i.name == card.target), None)
    for_target = given.get("reference")
    if for_target is None and (card.unit is None or twin is None):
        for_target = given.get(card.target)
    if twin and twin.unit is not None and card.unit is None:
        given.pop(card.target, None)
    unit = stated(card.target, card.unit, for_target)
    inputs = tuple(replace(i, unit=stated(i.name, i.unit, given.get(i.name))) for i in card.inputs)
    # As in training, the gas of the sensor's voc holds for its other columns, and for a target without one.
    own = next((i.unit for i in inputs if i.name == VOC and i.unit), "")
    inputs = tuple(
        replace(i, unit=like(i.unit, own)) if i.unit and quantity_of(i.name) == VOC else i for i in inputs
    )
    unit = like(unit, own) if unit and card.target == VOC else unit
    card = replace(card, unit=unit, inputs=inputs, reference=replace(card.reference, unit=unit))
    model = onnx.load_from_string(data)
    onnx.helper.set_model_props(model, {CARD_KEY: msgspec.json.encode(card).decode()})
    return sealed(model.SerializeToString()), card
