"""A box's calibrators: installing one, rolling back, and loading them at start.

A model's file is written first and the state names it afterwards, so the change is one atomic write.
"""

import numpy as np

from vocsense_core.calibrating import layout_misfit
from vocsense_core.calibrator import Calibrator
from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.models import model_id
from vocsense_core.records import Layout
from vocsense_edge.folder import BoxFolder
from vocsense_edge.journal import Journal
from vocsense_edge.measuring.meter import Meter
from vocsense_edge.state import StateFile

_KEPT = 5  # earlier models of each quantity


class ModelStore:
    def __init__(self, folder: BoxFolder, meter: Meter, state: StateFile, journal: Journal) -> None:
        self._folder, self._meter, self._state, self._journal = folder, meter, state, journal

    def load(self, memories: dict[str, bytes]) -> None:
        """A model that no longer loads or fits leaves the physical value, and is reported."""
        for quantity, sensor in self._state.current.sensors.items():
            if sensor.model and quantity in self._meter.units:
                try:
                    self._meter.use_model(
                        stored_model(self._folder, sensor.model, self._meter.layout), memories.get(quantity)
                    )
                except VocsenseError as error:
                    self._meter.broken_models[quantity] = str(error)
                    self._journal.event("model set aside", f"{quantity} is without its model. {error}")
        self._meter.configure(self._state.current.sensors)

    def install(self, data: bytes, name: str, *, force: bool, quantity: str = "") -> str:
        calibrator = _checked(data, name, self._meter.layout)
        card = calibrator.card
        if quantity not in ("", card.target):
            raise VocsenseError(f"The model gives {card.target}, not {quantity}.")
        if not card.passed and not force:
            raise VocsenseError(f"The model failed its quality gate, and takes --force. {card.verdict}")
        if card.simulated and not self._meter.layout.simulated and not force:
            raise VocsenseError("The model was trained on simulated data, and takes --force on a real box.")
        try:
            self._folder.models.mkdir(exist_ok=True)
            write_whole(self._folder.model(calibrator.id), data)
        except OSError as error:
            raise VocsenseError(f"The model cannot be saved: {error.strerror}.") from error
        sensor = self._state.sensor(card.target)
        earlier = sensor.earlier_models + ((sensor.model,) if sensor.model != calibrator.id else ())
        return self._switch(card.target, calibrator, earlier[-_KEPT:], "model installed")

    def rollback(self, quantity: str) -> str:
        changed = [name for name, sensor in self._state.current.sensors.items() if sensor.earlier_models]
        if not quantity and len(changed) > 1:
            raise VocsenseError(f"Say which to roll back: {' or '.join(changed)}.")
        quantity = quantity or "".join(changed)
        if quantity not in changed:
            raise VocsenseError(f"{quantity or 'The box'} has no earlier model to go back to.")
        *earlier, last = self._state.sensor(quantity).earlier_models
        calibrator = stored_model(self._folder, last, self._meter.layout) if last else None
        return self._switch(quantity, calibrator, tuple(earlier), "model rolled back")

    def _switch(
        self, quantity: str, calibrator: Calibrator | None, earlier: tuple[str, ...], kind: str
    ) -> str:
        state, meter = self._state, self._meter
        state.save(
            sensors=state.with_sensor(
                quantity, model=calibrator.id if calibrator else "", earlier_models=earlier
            )
        )
        meter.drop_model(quantity)
        if calibrator:
            meter.use_model(calibrator)
        meter.configure(state.current.sensors)
        wanted = {
            model
            for sensor in state.current.sensors.values()
            for model in (sensor.model, *sensor.earlier_models)
        }
        for path in self._folder.models.glob("*.onnx"):
            if path.stem not in wanted:
                path.unlink()
        text = (
            f"{quantity} now comes from {f'model {calibrator.id}' if calibrator else 'its physical value'}."
        )
        self._journal.event(kind, text)
        return text


def stored_model(folder: BoxFolder, wanted: str, layout: Layout) -> Calibrator:
    path = folder.model(wanted)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise VocsenseError(f"{path} cannot be read: {error.strerror}.") from error
    if model_id(data) != wanted:
        raise VocsenseError(f"{path} is damaged: install the model again.")
    return _checked(data, str(path), layout)


def _checked(data: bytes, name: str, layout: Layout) -> Calibrator:
    calibrator = Calibrator(data, name)
    card = calibrator.card
    if reason := layout_misfit(card, layout):
        raise VocsenseError(reason)
    try:
        value = calibrator.start().apply([card.period[1]], {i.name: [i.centre] for i in card.inputs})[0]
    except Exception as error:  # onnxruntime's errors have no narrower common base
        raise VocsenseError(f"{name} loads, but fails to run.") from error
    if not np.isfinite(value).all():
        raise VocsenseError(f"{name} gives no value for the middle of its own training data.")
    return calibrator
