import json

import numpy as np
import pytest

from vocsense_core.capture import Capture, Setup, Window, read_capture
from vocsense_core.errors import VocsenseError

SETUP = Setup(rate_hz=10.0, samples=5, sensor="A1")


def window(level):
    return Window(np.full(5, level, np.float32), level, 1.1 * level, 1.7e9 + level, humidity=50.0)


@pytest.fixture
def folder(tmp_path):
    for level in (1.0, 2.0):
        Capture(tmp_path / "capture", SETUP).add(window(level))
    return tmp_path / "capture"


def test_a_capture_resumes_and_overwrites_nothing(folder):
    (folder / "window-00001.npz").unlink()
    Capture(folder, SETUP).add(window(3.0))
    setup, windows = read_capture(folder)
    assert setup == SETUP
    assert [(w.concentration, w.samples[0], w.time_s, w.humidity) for w in windows] == [
        (2, 2, 1.7e9 + 2, 50),
        (3, 3, 1.7e9 + 3, 50),
    ]


def test_another_sensor_cannot_join(folder):
    with pytest.raises(VocsenseError, match="begun with sensor 'A1', not 'B2'"):
        Capture(folder, Setup(rate_hz=10.0, samples=5, sensor="B2"))


@pytest.mark.parametrize("kept", [0, 3, 200])
def test_a_cut_window_is_named(folder, kept):
    path = folder / "window-00002.npz"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(VocsenseError, match=r"window-00002\.npz is damaged"):
        read_capture(folder)


@pytest.mark.parametrize(("header", "message"), [('{"format": 2}', "newer than"), ("{", "is damaged")])
def test_a_bad_header_is_refused(folder, header, message):
    (folder / "capture.json").write_text(header)
    with pytest.raises(VocsenseError, match=message):
        read_capture(folder)


def test_a_window_with_a_gap_is_refused(folder):
    with pytest.raises(VocsenseError, match="missing sample"):
        Capture(folder, SETUP).add(window(np.nan))


def test_the_files_have_the_documented_keys_and_need_no_format_number(folder):
    header = json.loads((folder / "capture.json").read_text())
    assert {"format", "quantity", "rate_hz", "samples", "sensor", "simulated"} <= set(header)
    with np.load(folder / "window-00002.npz") as archive:
        numbers = {key: archive[key].ravel()[0] for key in archive}
    assert np.isnan(numbers.pop("temperature"))
    assert numbers == {"samples": 2, "concentration": 2, "physical": 2.2, "time_s": 1.7e9 + 2, "humidity": 50}
    (folder / "capture.json").write_text('{"rate_hz": 10, "samples": 5, "sensor": "A1"}')
    assert read_capture(folder)[0] == SETUP
