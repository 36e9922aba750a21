import pandas as pd
import pytest

from vocsense.demo.replay import replay_scene
from vocsense_analysis.tables import TableOptions
from vocsense_core.pid import Pid


@pytest.mark.parametrize(
    ("header", "gas", "ppb"),
    [
        ("voc (ppb)", "isobutylene", 100),
        ("voc (ppb as benzene)", "benzene", 100),
        ("voc (ug/m3 as benzene)", "benzene", 100 * 24.055 / 78.11),
        ("toluene (ug/m3)", "toluene", 100 * 24.055 / 92.14),
    ],
)
def test_a_recording_is_played_as_its_own_gas(tmp_path, header, gas, ppb):
    times = pd.date_range("2025-01-01", periods=3, freq="h", tz="UTC")
    pd.DataFrame({"time": times, header: 100.0}).to_csv(tmp_path / "air.csv", index=False)
    scene = replay_scene(tmp_path / "air.csv", 3, TableOptions())
    pid = Pid(**scene.boxes[0].config["pid"])
    assert pid.reported_gas.name == gas
    assert pid.factor * scene.boxes[0].air(scene.start_s)["voc"] == pytest.approx(ppb, rel=1e-4)
