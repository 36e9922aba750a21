import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from support.calibration import changed, model, part, rows_of, save, trained, two_months
from support.simulated.colocation import colocation


@pytest.fixture
def run(vocsense, tmp_path, monkeypatch):
    """Runs a `calibrator` command in a folder with S.csv, R.csv and a trained M.onnx."""
    monkeypatch.chdir(tmp_path)
    for table, name in zip(two_months(), ("S.csv", "R.csv"), strict=True):
        save(part(table, slice(400)), tmp_path / name)
    (tmp_path / "M.onnx").write_bytes(trained().data)
    return lambda words, *more, status=0: vocsense("calibrator", *words.split(), *more, status=status)


def card_of(run, name):
    return json.loads(run(f"show {name} --json").stdout)


def test_apply_gives_a_row_for_each_in_the_file_s_order(run, tmp_path):
    sensor = part(two_months()[0], slice(48))
    sensor = changed(sensor, humidity=sensor.frame["humidity"].mask(lambda h: h.index == 5))
    save(part(sensor, slice(None, None, -1)), tmp_path / "back.csv")
    run("apply M.onnx back.csv -o O.csv")
    out = pd.read_csv("O.csv")[::-1]
    assert list(out) == ["time", "value", "uncertainty", "flags"]
    assert out["time"].iloc[1] == "2025-01-01T01:00:00+00:00" and out["flags"].iloc[5] == "missing_input"
    assert out["value"].tolist() == pytest.approx(model().start().apply(*rows_of(sensor))[0])


def test_apply_follows_a_reference_in_another_unit(run, tmp_path):
    truth = two_months()[1].frame["no2"] + 15
    save(replace(changed(two_months()[1], no2=truth / 1000), units={"no2": "ppm"}), tmp_path / "R.csv")
    run("apply M.onnx S.csv --reference R.csv -o O.csv")
    assert abs((pd.read_csv("O.csv")["value"] - truth)[300:400].mean()) < 1


def test_apply_imports_no_training_library(run):
    script = (
        "import sys; from vocsense.cli import main\n"
        "main('calibrator apply M.onnx S.csv --reference R.csv -o O.csv'.split(), standalone_mode=False)\n"
        "print({'sklearn', 'scipy', 'onnx', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_a_failed_model_is_written_and_says_so_wherever_it_goes(run, tmp_path):
    save(
        changed(part(two_months()[0], slice(400)), no2=np.random.default_rng(0).random(400)),
        tmp_path / "S.csv",
    )
    assert "FAILED" in run("train --sensor S.csv --reference R.csv --target no2 -o F.onnx").stdout
    assert "FAILED" in run("show F.onnx").stdout
    assert "failed its quality gate" in run("apply F.onnx S.csv -o O.csv").stderr
    chained = run(
        "train --sensor S.csv --reference S.csv --reference-model F.onnx --target no2 -o G.onnx", status=1
    )
    assert "cannot stand in for a reference" in chained.stderr


def test_units_are_stated_afterwards_and_never_changed(run, tmp_path):
    for table, name in zip(two_months(), ("S.csv", "R.csv"), strict=True):
        save(table, tmp_path / name, units=False)
    words = "train --sensor S.csv --reference R.csv --target NO2 --inputs no2,temperature,RH -o U.onnx"
    assert "No unit is stated for no2, temperature, humidity" in run(words).stdout
    assert "No unit is stated for no2:" in run("units U.onnx --defaults").stdout
    assert "Every unit" in run("units U.onnx no2=ppb reference=ug/m3").stdout
    card = card_of(run, "U.onnx")
    assert [card["unit"], *(i["unit"] for i in card["inputs"])] == ["µg/m³", "ppb", "°C", "%"]
    assert "train it again" in run("units U.onnx temperature=K", status=1).stderr


def test_shift_and_period_mend_what_the_checks_name(run, tmp_path):
    reference = two_months()[1]
    save(changed(reference, time=reference.frame["time"] + pd.Timedelta(hours=1)), tmp_path / "R.csv")
    words = "train --sensor S.csv --reference R.csv --target no2 -o N.onnx"
    assert "--shift -60 corrects it" in run(words).stdout
    assert "apart" not in run(f"{words} --shift -60 --from 2025-01-02 --until 2025-01-12T01:00+01:00").stdout
    assert card_of(run, "N.onnx")["rows"] == 240


def test_a_period_without_offsets_is_in_the_zone_given(run):
    words = "train --sensor S.csv --reference R.csv --target no2 -o N.onnx --from 2025-01-02"
    run(f"{words} --to 2025-01-12 --zone Asia/Tokyo")
    period = pd.to_datetime(card_of(run, "N.onnx")["period"], unit="s")
    assert list(map(str, period)) == ["2025-01-01 15:00:00", "2025-01-11 15:00:00"]
    assert "must end after" in run(f"{words} --to 2025-01-01", status=1).stderr


def test_a_fleet_trains_every_box_that_it_can(run, tmp_path):
    sensor = part(two_months()[0], slice(400))
    gains = {"north": 1.0, "../=south": 1.5, "dead": 0.0}
    frames = [
        sensor.frame.assign(station=name, no2=gain * sensor.frame["no2"]) for name, gain in gains.items()
    ]
    frame = pd.concat(frames, ignore_index=True)
    save(replace(sensor, frame=frame, text=frame[[]]), tmp_path / "all.csv")
    result = run("train --sensor all.csv --reference R.csv --target no2 -o fleet", status=1)
    assert "dead no2: The sensor's no2 never changes" in result.stderr and "1 of 3 models" in result.stderr
    assert "no2 between the 2 boxes" in result.stdout
    summary = pd.read_csv("fleet/fleet.csv")
    assert summary["file"].tolist() == ["_south-no2.onnx", "north-no2.onnx"]
    assert summary["id"].tolist() == [card_of(run, f"fleet/{file}")["id"] for file in summary["file"]]
    assert "choose one with --station" in run("apply fleet/north-no2.onnx all.csv -o O.csv", status=1).stderr
    run("apply fleet/north-no2.onnx all.csv --station north -o O.csv")
    assert len(pd.read_csv("O.csv")) == 400


def test_a_box_calibrated_against_another_inherits_its_uncertainty(run, tmp_path):
    sensor, reference = (part(table, slice(400)) for table in two_months())
    noise = np.random.default_rng(0).normal(0, 0.5, 400)
    save(changed(sensor, no2=1.6 * sensor.frame["no2"] + 9 + noise), tmp_path / "B.csv")
    run("train --sensor B.csv --reference S.csv --reference-model M.onnx --target no2 -o B.onnx")
    run("apply B.onnx B.csv -o child.csv")
    run("apply M.onnx S.csv -o parent.csv")
    child, parent = pd.read_csv("child.csv"), pd.read_csv("parent.csv")
    assert card_of(run, "B.onnx")["parent"] == model().id
    assert child["uncertainty"].min() > parent["uncertainty"].median()
    assert (child["value"] - reference.frame["no2"]).abs().mean() < 1.5


def test_the_report_has_every_part_and_keeps_text_as_text(run, tmp_path):
    save(colocation(17)[0], tmp_path / "<img src=x>.csv")
    run("train --reference R.csv --target no2 -o N.onnx --report N.html --sensor", "<img src=x>.csv")
    page = (tmp_path / "N.html").read_text()
    parts = ["Series;", "Against the reference", "Model less reference", "Pearson correlations", "Stepwise"]
    parts += [
        "Taylor diagram",
        "decision tree",
        "MLP",
        "Learning curve",
        "US EPA air",
        "Expanded uncertainty at",
    ]
    assert [text for text in parts if text not in page] == []
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page and "<script src" not in page


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("train -o N.onnx", 2, "Give either"),
        ("train --windows . --method sra-svr -o N.onnx", 2, "not a method for windows"),
        ("train --windows . -o N.onnx", 1, "has no capture.json"),
        ("train --sensor S.csv --reference R.csv --target o3 -o N.onnx", 1, "no column o3, only no2"),
        ("train --sensor S.csv --reference R.csv --target no2 --inputs x -o N.onnx", 1, "no column x"),
        ("train --sensor S.csv --reference R.csv --target no2 --from soon -o N.onnx", 1, "is not a time"),
        ("train --sensor S.csv --reference R.csv --target no2,o3 -o N.onnx", 1, "must name a folder"),
        ("train --sensor S.csv --reference R.csv --target no2 -o R.csv", 1, "would be written over"),
        ("train --sensor S.csv --reference R.csv --target no2 -o nowhere/N.onnx", 1, "no folder"),
        ("apply S.csv S.csv -o O.csv", 1, "is not an ONNX model"),
        ("apply M.onnx R.csv -o O.csv", 1, "The model needs o3"),
        ("apply M.onnx S.csv --reference-column no2 -o O.csv", 2, "needs --reference"),
        ("units M.onnx radon=ppb", 1, "no input radon"),
    ],
)
def test_misuse_gets_one_sentence_and_writes_nothing(run, tmp_path, words, status, message):
    assert message in run(words, status=status).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["M.onnx", "R.csv", "S.csv"]


@pytest.mark.parametrize(
    ("name", "sensor", "reference", "words"),
    [
        ("italy", "italy.csv", "italy.csv", "--target co --zone +01:00"),
        (
            "delhi-october",
            "delhi-october.csv.gz",
            "delhi-october.csv.gz",
            "--target o3 --zone +05:30 --interval 15",
        ),
        ("carolina", "carolina-unit-1.csv.gz", "carolina-reference.csv.gz", "--target o3 --zone -05:00"),
        (
            "nanjing",
            "../colocation/nanjing/sensor.csv",
            "nanjing-reference.csv",
            "--target pm25 --zone +08:00",
        ),
    ],
)
def test_files_as_published_give_the_clean_file_s_result(run, data, name, sensor, reference, words):
    published, clean = data / "as-published", data / "colocation" / name
    run(f"train {words} -o A.onnx", "--sensor", published / sensor, "--reference", published / reference)
    run(f"train {words} -o B.onnx", "--sensor", clean / "sensor.csv", "--reference", clean / "reference.csv")
    ours, theirs = card_of(run, "A.onnx"), card_of(run, "B.onnx")
    assert ours["rows"] == pytest.approx(theirs["rows"], rel=0.1)
    assert ours["scores"]["model"]["rmse"] == pytest.approx(theirs["scores"]["model"]["rmse"], rel=0.1)
