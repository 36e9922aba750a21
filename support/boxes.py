"""Small simulated boxes and models for tests."""

import os

import msgspec
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.receiver import Receiver
from vocsense_core.calibrator import CalibratorCard, Input
from vocsense_core.electrochemical import TYPICAL
from vocsense_core.models import CARD_KEY, sealed
from vocsense_core.pid import Pid
from vocsense_edge.clock import VirtualClock
from vocsense_edge.config import BoxConfig
from vocsense_edge.control import Gas, Request
from vocsense_edge.delivery.dispatch import Dispatch
from vocsense_edge.simulation import SimulatedBox
from vocsense_hardware.registry import STANDARD

START = 1_800_000_000
PID_ADC, CELL_ADC, SHT, PMS = STANDARD
SHEET = Pid(serial="P1", zero_mv=65, mv_per_ppm=30)


def config(*, cells=False, pid=SHEET, device_period_s=1, rate_hz=None, **settings):
    devices = (msgspec.structs.replace(PID_ADC, rate_hz=rate_hz), SHT, *([CELL_ADC] if cells else []))
    devices = tuple(msgspec.structs.replace(device, period_s=device_period_s) for device in devices)
    defaults = {"box": "b1", "simulated": True, "device": devices, "cells": TYPICAL if cells else {}}
    return BoxConfig(pid=pid, **defaults | settings)


def still(voc=40.0, **others):
    return lambda _: {"voc": voc, "no2": 20.0, "o3": 30.0, **others}


def box(folder, air=None, *, start_s=START, warm=True, clock=None, step_s=1.0, **settings):
    return SimulatedBox(
        folder, config(**settings), start_s, air or still(), step_s=step_s, warm=warm, clock=clock
    )


def run(box, seconds):
    box.advance(box.clock.now + seconds)
    return box


def power_cut(box, air=None, **clock):
    """The same card in a new boot, with no chance to tidy up."""
    box.outbox._file.close()
    box.uplink.link.close()
    os.close(box._folder_lock)
    again = VirtualClock(box.clock.now + 60, **clock)
    return SimulatedBox(box.folder.path, box.config, 0, air or box._air, step_s=1.0, clock=again)


def delivered(box):
    """All that the box holds, whatever was delivered before."""
    box.outbox.commit()
    box.outbox._acknowledged.edges.clear()
    return Receiver().drain(Dispatch(box.outbox))


def request(kind, *levels, quantity="voc", **labels):
    labels = {"technician": "T", "cylinder": "C1", "expiry": "2099-01-01"} | labels
    return Request(kind=kind, quantity=quantity, gases=tuple(map(Gas, levels or [0])), **labels)


def line_model(gain=2.0, offset=0.0, source="voc", source_unit="ppb", **card):
    """A calibrator whose value is `gain * source + offset`."""
    inputs = (Input(name=source, unit=source_unit, low=0, high=1e4, centre=50, spread=20, essential=True),)
    facts = {"method": "line", "target": "voc", "unit": "ppb", "inputs": inputs, "period": (0, START)}
    facts |= {"rows": 9, "reference": inputs[0], "passed": True, "verdict": "It is a line."}
    constants = {"gain": np.array([float(gain)]), "offset": np.array(float(offset)), "zero": np.array(0.0)}
    nodes = [
        helper.make_node("MatMul", ["terms", "gain"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offset"], ["value"]),
        helper.make_node("Mul", ["age_days", "zero"], ["outside"]),
        helper.make_node("Exp", ["outside"], ["uncertainty"]),
    ]

    def tensor(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, *shape])

    graph = helper.make_graph(
        nodes,
        "line",
        [tensor("terms", 1), tensor("age_days")],
        [tensor("value"), tensor("uncertainty"), tensor("outside")],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {CARD_KEY: msgspec.json.encode(CalibratorCard(**facts | card)).decode()})
    return sealed(model.SerializeToString())
