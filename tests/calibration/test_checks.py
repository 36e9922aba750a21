from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from support.calibration import changed, part, two_months
from support.simulated.colocation import colocation
from vocsense_analysis.tables import read_series
from vocsense_core.errors import VocsenseError
from vocsense_training.calibration.colocation import train_colocation
from vocsense_training.calibration.data.columns import reference_of
from vocsense_training.calibration.data.pairing import pair
from vocsense_training.calibration.reports import checks


def paired(sensor, reference, target="no2"):
    return pair(sensor, reference_of(reference, target), target)


def findings(*tables):
    found = paired(*tables)
    return " ".join([*found.findings, *checks.check(found)])


@pytest.mark.parametrize("seed", range(8))
def test_sound_data_with_a_steady_drift_raise_nothing(seed):
    assert findings(*colocation(20 + 15 * seed, seed=seed, drift=0.05 * seed)) == ""


@pytest.mark.parametrize(("step_s", "minutes"), [(3600, 60), (3600, -480), (900, 330), (60, -7), (60, 120)])
def test_a_clock_offset_is_named_with_its_remedy(step_s, minutes):
    sensor, reference = colocation(step_s / 120 + 3, step_s)
    reference = changed(reference, time=reference.frame["time"] - pd.Timedelta(minutes=minutes))
    assert f"--shift {minutes} corrects it" in findings(sensor, reference)


@pytest.mark.parametrize("which", ["sensor", "reference"])
def test_a_step_is_dated_and_laid_to_its_series(which):
    tables = dict(zip(("sensor", "reference"), two_months(), strict=True))
    tables[which] = changed(
        tables[which], no2=tables[which].frame["no2"] + 25 * (np.arange(1440) >= 35 * 24 + 12)
    )
    said = findings(*tables.values())
    assert said.count("There is a step") == 1 and "step at about 2025-02-05" in said
    assert f"like the {which} that moved" in said or f"the {which}'s baseline alone is higher" in said


def test_a_lost_span_is_a_step():
    sensor, reference = two_months()
    reading = sensor.frame["no2"]
    sensor = changed(sensor, no2=reading.where(reading.index < 700, 0.3 * reading + 0.7 * reading.mean()))
    assert "step at about 2025-01-" in findings(sensor, reference)


@pytest.mark.parametrize(("method", "used"), [("auto", False), ("sra-svr", True)])
def test_a_running_total_is_named(method, used):
    sensor, reference = colocation(15)
    rain = np.cumsum(np.random.default_rng(0).random(360) < 0.2) % 50
    card = train_colocation(changed(sensor, gauge=rain), reference, "no2", method).card
    assert any("gauge is a running total" in text for text in card.findings)
    assert ("gauge" in [i.name for i in card.inputs]) == used


def test_too_little_data_or_range_is_named():
    sensor, reference = colocation(5)
    said = findings(sensor, changed(reference, no2=100 + reference.frame["no2"] / 10))
    assert "only 5.0 days" in said and "too narrow" in said


def test_useless_inputs_are_left_out_aloud():
    sensor, reference = colocation(15)
    sensor = changed(
        sensor, co=1.0, copy=reference.frame["no2"], so2=sensor.frame["so2"][:100], ref_o3=sensor.frame["o3"]
    )
    found = paired(sensor, reference)
    assert {"co", "copy", "so2", "ref_o3"}.isdisjoint(found.names) and found.paired.all()
    assert [text.split(",")[0] for text in found.findings] == [
        "co never changes during the co-location",
        "copy is the reference itself",
        "so2 is missing 72% of the time",
    ]


def test_sensor_rows_are_averaged_over_the_reference_s_own_intervals():
    sensor, reference = colocation(2, step_s=600)
    half_past = part(reference, slice(3, None, 6))
    found = paired(sensor, half_past)
    assert (found.clock.interval_s, found.clock.phase_s) == (3600, 1800)
    assert found.inputs[found.paired][0, 0] == pytest.approx(sensor.frame["no2"][3:9].mean())
    assert found.paired.sum() == 47 and "2 intervals have under 75 %" in found.findings[0]


@pytest.mark.parametrize("same_rows", [False, True])
def test_a_chosen_wind_direction_is_averaged_as_a_vector_weighted_by_speed(same_rows):
    sensor, reference = colocation(2, step_s=600)
    turn = np.arange(288) // 6
    direction = (np.tile([350.0, 350, 350, 80, 80, np.nan], 48) + turn) % 360
    sensor = changed(sensor, wind_direction=direction, wind_speed=np.tile([2.0, 2, 2, 3, 3, 9], 48))
    reference = reference_of(reference if same_rows else part(reference, slice(None, None, 6)), "no2")
    found = pair(part(sensor, slice(None, None, -1)), reference, "no2", ["no2", "wind_direction"], 3600)
    assert found.inputs[:, 1] == pytest.approx(35 + np.arange(48))


def test_a_daily_column_in_a_table_of_hours_is_paired_with_whole_days():
    sensor, reference = colocation(30)
    found = paired(sensor, changed(reference, no2=reference.frame["no2"][::24]))
    assert found.inputs[1, 0] == pytest.approx(sensor.frame["no2"][24:48].mean())


def test_a_faster_reference_is_averaged_instead():
    sensor, reference = colocation(2, step_s=600)
    found = paired(part(sensor, slice(None, None, 6)), reference)
    assert found.truth[1] == pytest.approx(reference.frame["no2"][6:12].mean())


def test_an_export_s_flags_and_serials_are_heeded():
    sensor, reference = colocation(3)
    flags = ["warm_up uncalibrated"] * 5 + ["uncalibrated"] * 60 + [None] * 7
    export = replace(sensor, text=pd.DataFrame({"flags": flags, "no2_serial": "007"}))
    found = paired(export, reference)
    assert found.paired.sum() == 67 and found.serials == {"no2": "007"}
    export.text.loc[70, "no2_serial"] = "008"
    with pytest.raises(VocsenseError, match=r"replaced during the co-location \(007, 008\)"):
        paired(export, reference)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s, r: (part(s, slice(100)), part(r, slice(200, None))), "share no time"),
        (lambda s, r: (replace(s, frame=s.frame[["time", "humidity"]]), r), "only the weather"),
        (lambda s, r: (part(s, slice(10)), r), "Only 10 intervals"),
        (lambda s, r: (changed(s, no2=4.0), r), "is the sensor dead"),
        (lambda s, r: (s, changed(r, no2=4.0)), "never changes"),
        (lambda s, r: (s, changed(r, no2=np.nan)), "no usable value"),
    ],
)
def test_hopeless_data_are_refused(spoil, message):
    with pytest.raises(VocsenseError, match=message):
        paired(*spoil(*two_months()))


def test_nanjing_s_known_faults_are_found(data):
    tables = [read_series(data / f"colocation/nanjing/{name}.csv") for name in ("sensor", "reference")]
    for gas in ("co", "no2", "o3"):
        said = findings(*tables, gas)
        assert "1 h apart" in said and "step at about 2019-01-2" in said
    assert findings(*tables, "pm25") == ""
    assert checks.running_totals(paired(*tables)) == ["rain_total"]
