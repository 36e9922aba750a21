"""The keys of a box's files are spelt out here, so that a rename in the code cannot change them unnoticed."""

import json
import tarfile
from pathlib import Path

import msgspec
import pytest

from support.boxes import box, line_model, run
from vocsense_core.calibrator import Calibrator
from vocsense_core.models import model_id
from vocsense_edge.memory import read_memory, write_memory
from vocsense_edge.state import StateFile, read_state

DEADLINE = {"boot": 1, "uptime_s": 2.0, "time_ms": 3, "length_s": 4.0}
SENSOR = {"zero_mv": 60.0, "mv_per_ppb": 0.03, "needs": ["span"], "serial": "A", "listed": "B", "basis": "C"}
SENSOR |= {"warming": DEADLINE, "checked": [2, 1, 2, 3], "check_failed": True}
SENSOR |= {"model": "m", "earlier_models": [""]}
STATE = {
    "sensors": {"voc": SENSOR},
    "anchor": [2, 1, 2, 3],
    "holds": {"voc": {"ambient_mv": 61.0, "applied_ppb": 1000.0, "shared": False}},
    "maintenance": DEADLINE,
    "unfiled": [],
    "commands": {"c1": [True, "Done."]},
}
MEMORY = {"liveliness": {"hours": [0.5], "quiet": [0.01], "missed_gas": True}, "models": {"voc": b"run"}}


def released(name):
    with tarfile.open(Path(__file__).parent.parent / "formats/format-1/box.tar.xz") as archive:
        return archive.extractfile(name).read()


def test_a_state_without_a_format_number_is_written_back_with_the_same_keys(tmp_path):
    path = tmp_path / "state.json"
    path.write_text(json.dumps(STATE))
    StateFile(path).save()
    assert json.loads(path.read_text()) == {"format": 1, **STATE}
    assert read_state(path).sensors["voc"].zero_mv == 60


@pytest.mark.parametrize(
    "data", [msgspec.msgpack.encode(MEMORY), released("memory.msgpack")], ids=["", "0.1.0"]
)
def test_a_memory_without_a_format_number_is_written_back_with_the_same_keys(tmp_path, data):
    path = tmp_path / "memory.msgpack"
    path.write_bytes(data)
    write_memory(path, read_memory(path))
    assert msgspec.msgpack.decode(path.read_bytes()) == {
        "format": 1,
        "zeros": {},
        **msgspec.msgpack.decode(data),
    }


def test_a_released_run_carries_on_from_its_snapshot():
    (snapshot,) = msgspec.msgpack.decode(released("memory.msgpack"))["models"].values()
    then = msgspec.msgpack.decode(snapshot)
    model = Calibrator(released(f"models/{then['model']}.onnx"), "model")
    assert then["past"] and then["sums"]
    assert msgspec.msgpack.decode(model.start(state=snapshot).snapshot()) == {"format": 1, **then}
    newer = model.start(state=msgspec.msgpack.encode(then | {"format": 2}))
    assert newer.snapshot() == model.start().snapshot()


def test_a_newer_memory_is_learnt_again_and_the_box_keeps_its_model(tmp_path):
    running = box(tmp_path)
    running.install(line_model())
    running.close()
    running.folder.memory.write_bytes(msgspec.msgpack.encode(MEMORY | {"format": 2}))
    running = run(box(tmp_path), 10)
    assert not running.meter.pid.blindness.blind
    assert running.meter.models["voc"].calibrator.id == model_id(line_model())
