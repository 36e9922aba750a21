"""Calibrators of total VOC, trained as one gas and used as another. The air is in ppb of isobutylene."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from support.boxes import SHEET, START, box, line_model, still
from support.boxes import run as running_for
from vocsense_analysis.drift import DriftTracker
from vocsense_analysis.tables import read_series
from vocsense_core.calibrating import evidence_units
from vocsense_core.calibrator import Calibrator
from vocsense_core.capture import read_capture
from vocsense_core.errors import VocsenseError
from vocsense_edge.control import Captured, Request, Status
from vocsense_edge.routines.capturing import keep_window, open_capture, still_wanted
from vocsense_edge.status import describe

FACTOR = {"isobutylene": 1.0, "benzene": 0.53, "toluene": 0.56}
UG_PER_PPB = {"isobutylene": 56.11 / 24.055, "benzene": 78.11 / 24.055, "toluene": 92.14 / 24.055}
TIMES = pd.date_range(end=pd.Timestamp(START, unit="s", tz="UTC"), periods=400, freq="h")
AIR = np.random.default_rng(0).uniform(20, 400, 400)


def expressed(ppb, unit, gas):
    return ppb * FACTOR[gas] * (UG_PER_PPB[gas] if "g/m" in unit else 1)


def truth(air):
    return 1.5 * air + 20


def write(name, **columns):
    pd.DataFrame({"time": TIMES, **columns}).to_csv(name, index=False)


def box_as(folder, gas, **settings):
    return box(folder, still(200), pid=replace(SHEET, gas=gas), **settings)


def voc_of(running):
    return running_for(running, 120).carry_out(Status()).values[0]


@pytest.fixture
def run(vocsense, tmp_path, monkeypatch):
    """Runs a `calibrator` command. S.csv is an export as benzene, and R.csv is in µg/m³ as toluene."""
    monkeypatch.chdir(tmp_path)
    write("S.csv", **{"voc (ppb)": 0.53 * AIR, "voc_recent (ppb)": 0.53 * AIR, "voc_gas": "benzene"})
    write("R.csv", **{"voc (ug/m3 as toluene)": expressed(truth(AIR), "ug/m3", "toluene")})
    return lambda words, *more, status=0: vocsense("calibrator", *words.split(), *more, status=status)


TRAIN = "train --sensor S.csv --reference R.csv --target voc -o M.onnx"


@pytest.mark.parametrize(
    ("header", "gas", "options", "unit"),
    [
        ("voc (ug/m3 as toluene)", "toluene", "", "µg/m³ as toluene"),
        ("voc (ppb as isobutylene)", "isobutylene", "--inputs voc_recent", "ppb as isobutylene"),
        ("voc (ug/m3)", "benzene", "", "µg/m³ as benzene"),
        ("toluene (ug/m3)", "toluene", "--reference-column toluene", "µg/m³ as toluene"),
    ],
)
def test_a_model_gives_the_same_air_on_a_box_set_to_any_gas(run, tmp_path, header, gas, options, unit):
    write("R.csv", **{header: expressed(truth(AIR), header, gas)})
    run(f"{TRAIN} {options}")
    shown = run("show M.onnx").stdout
    assert f"voc in {unit}\n" in shown and " ppb as benzene " in shown
    for box_gas, factor in FACTOR.items():
        running = box_as(tmp_path / box_gas, box_gas)
        running.install((tmp_path / "M.onnx").read_bytes())
        assert voc_of(running).value == pytest.approx(truth(200) * factor, rel=0.02)


def test_apply_converts_its_table_and_names_the_gas_of_its_values(run):
    run(TRAIN)
    write("other.csv", **{"voc (mg/m3 as isobutylene)": expressed(AIR, "ug/m3", "isobutylene") / 1000})
    write("later.csv", **{"voc (ppb as benzene)": 0.53 * truth(AIR)})
    for options in ("", "--reference later.csv"):
        run(f"apply M.onnx other.csv -o O.csv {options}")
        out = pd.read_csv("O.csv")
        assert out["value"].to_numpy() == pytest.approx(expressed(truth(AIR), "ug/m3", "toluene"), rel=0.02)
        assert set(out["voc_gas"]) == {"toluene"}
    run("train --sensor S.csv --reference O.csv --target voc --unit reference=ug/m3 -o N.onnx")
    assert json.loads(run("show N.onnx --json").stdout)["unit"] == "µg/m³ as toluene"


@pytest.mark.parametrize(
    ("columns", "given"),
    [({"voc": 0.53 * AIR, "voc_gas": "benzene"}, "ppb"), ({"voc (ppb)": 0.53 * AIR}, "ppb as benzene")],
)
def test_the_unit_and_the_gas_may_come_from_different_places(run, columns, given):
    write("S.csv", **columns)
    run(TRAIN, "--unit", f"voc={given}")
    assert json.loads(run("show M.onnx --json").stdout)["inputs"][0]["unit"] == "ppb as benzene"


def test_a_gas_can_be_stated_afterwards_and_never_changed(run, tmp_path):
    write("S.csv", **{"voc (ppb)": 0.53 * AIR})
    write("R.csv", **{"voc (ug/m3)": expressed(truth(AIR), "ug/m3", "benzene")})
    run(TRAIN)
    run("units M.onnx", "voc=ppb as benzene")
    run("units M.onnx voc=ppb reference=ug/m3")
    assert "ppb as benzene: train it again" in run("units M.onnx", "voc=ppb as toluene", status=1).stderr
    assert "known gas" in run("units M.onnx", "voc=ppb as benzine", status=2).stderr
    running = box_as(tmp_path / "box", "isobutylene")
    running.install((tmp_path / "M.onnx").read_bytes())
    assert voc_of(running).value == pytest.approx(truth(200), rel=0.02)


def test_a_table_of_two_gases_is_refused_though_it_states_no_unit(run, tmp_path):
    write("S.csv", voc=AIR, voc_gas=["benzene", "toluene"] * 200)
    with pytest.raises(VocsenseError, match="one gas at a time"):
        read_series(tmp_path / "S.csv")


def test_a_model_that_names_no_gas_takes_the_box_s(tmp_path):
    running = box_as(tmp_path, "benzene")
    running.install(line_model(1, 100, source_unit="µg/m³", unit="µg/m³"))
    assert voc_of(running).value == pytest.approx(106 + 100 / UG_PER_PPB["benzene"], rel=0.02)


def test_a_plain_unit_asked_of_a_run_is_as_the_box_s_gas(tmp_path):
    model = Calibrator(line_model(2, source_unit="ppb as benzene", unit="ppb as benzene"), "model")
    units = evidence_units(box_as(tmp_path, "isobutylene").meter.layout)
    assert model.start(units, "ppb").apply([START], {"voc": [100]})[0] == pytest.approx([200])


def test_drift_is_followed_across_a_change_of_gas(run, tmp_path):
    run(TRAIN)
    model, times, found = Calibrator((tmp_path / "M.onnx").read_bytes(), "M"), 3600.0 * np.arange(72), []
    for gases in (["benzene", "benzene"], ["isobutylene", "benzene"]):
        state = None
        for gas, rows in zip(gases, (slice(40), slice(40, 72)), strict=True):
            tracker = DriftTracker(model, {"voc": f"ppb as {gas}"}, "ppb", state)
            tracker.add_reference(times[rows], FACTOR[gas] * (truth(AIR[rows]) + 1), 3600)
            values = tracker.apply(times[rows], {"voc": FACTOR[gas] * AIR[rows]})[:2]
            state = tracker.snapshot()
        found.append(values)
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """Windows from a box that is set to benzene."""
    folder = tmp_path_factory.mktemp("captured")
    running = box_as(folder / "box", "benzene", rate_hz=10, window_s=10)
    report = running.carry_out(Status())
    opened = open_capture(folder / "windows", report)
    gases = still_wanted(opened, [500, 0, 2000, 100, 1000], [20, 60], 2, report.response_factor)
    for update in running.follow(Request(kind="capture", quantity="voc", gases=gases)):
        if isinstance(update, Captured):
            keep_window(opened, update)
    return folder / "windows"


def test_a_window_model_serves_only_the_gas_of_its_capture(run, captured, tmp_path):
    assert read_capture(captured)[0].gas == "benzene"
    assert "voc in ppb as benzene" in run("train -o W.onnx --windows", captured).stdout
    model, sampling = (tmp_path / "W.onnx").read_bytes(), {"rate_hz": 10, "window_s": 10}
    refusal = "trained on windows of voc as benzene, and this box is set to toluene"
    other = box_as(tmp_path / "other", "toluene", **sampling)
    with pytest.raises(VocsenseError, match=refusal):
        other.install(model, force=True)
    with pytest.raises(VocsenseError, match="begun with gas 'benzene', not 'toluene'"):
        open_capture(captured, other.carry_out(Status()))

    for gas in ("benzene", "toluene", "benzene"):
        running = box_as(tmp_path / "box", gas, **sampling)
        if not running.folder.models.exists():
            running.install(model)
        voc = voc_of(running)
        status = describe(running.carry_out(Status()))
        running.close()
        assert voc.value == pytest.approx(200 * FACTOR[gas], rel=0.03) and f" ppb as {gas}" in status
        assert (bool(voc.model), refusal in status) == (gas == "benzene", gas != "benzene")


def test_a_capture_that_names_no_gas_resumes_and_trains_a_model_for_any_box(run, captured, tmp_path):
    folder = shutil.copytree(captured, tmp_path / "old")
    header = json.loads((folder / "capture.json").read_text())
    del header["gas"]
    (folder / "capture.json").write_text(json.dumps(header))
    running = box_as(tmp_path / "box", "toluene", rate_hz=10, window_s=10)
    assert len(open_capture(folder, running.carry_out(Status())).windows()) == 20
    assert "voc in ppb\n" in run("train -o W.onnx --windows old").stdout
    running.install((tmp_path / "W.onnx").read_bytes())
    assert voc_of(running).value == pytest.approx(112, rel=0.03)
