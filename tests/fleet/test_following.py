"""A box that reads true must stay true, whatever happens to it or to its reference."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from support.boxes import line_model
from support.fake_box import DAY, HOUR, T0, Clock, FakeBox, deliver
from vocsense_core.calibrator import Score
from vocsense_core.errors import VocsenseError
from vocsense_core.units import molar_volume
from vocsense_gateway.fleet.drift_correction import correct_followers, follow
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.site import Site

HOURS = 6 * 24
TRUTH = 30 + 10 * np.sin(np.arange(HOURS) / 3.82)
LATER = np.arange(HOURS) >= 48


@pytest.fixture
def store(tmp_path):
    with Site.create(tmp_path / "site").open_store(Clock(T0 + 7 * DAY)) as store:
        for name in ("a", "ref"):
            store.places.add(name, 50, 4)
        yield store


def errors(store, read=TRUTH, reference=TRUTH, unit="ppb", molar_mass=None):
    """What following does to each hour of the box, in ppb."""
    times = pd.date_range("2026-01-01", periods=HOURS, freq="h", tz="UTC")
    import_series(store, pd.DataFrame({"time": times, "station": "ref", "voc": reference}), {"voc": unit})
    box = FakeBox("a", period_s=900)
    quantity = msgspec.structs.replace(box.layout.quantities[0], molar_mass=molar_mass)
    box.layout = msgspec.structs.replace(box.layout, quantities=(quantity,))
    deliver(store, box, box.readings(T0, read.repeat(4)))
    follow(store, "a", "ref", line_model(gain=1, scores={"model": Score(rmse=2, mae=1, r2=1)}), T0, "t")
    correct_followers(store)
    blocks = store.readings.blocks("a", T0, T0 + (HOURS - 1) * HOUR)
    return np.concatenate([block.values[::4, 0] for block in blocks]) - read[:-1]


def test_an_offset_is_taken_out(store):
    assert errors(store, TRUTH + 8)[-24:] == pytest.approx(-8, abs=1)


@pytest.mark.parametrize("mover", ["a", "ref"])
def test_a_reference_in_other_air_teaches_nothing(store, mover):
    store.places.add(mover, 50.1, 4, since_ms=T0 + 2 * DAY)
    assert np.abs(errors(store, TRUTH + 20 * LATER)).max() < 0.5
    assert "no longer beside ref" in correct_followers(store)["a", "voc"]


def test_a_box_away_for_co_location_is_beside_its_reference(store):
    store.places.add("a", 50.1, 4)
    store.places.add("a", None, None, since_ms=1, away=True)
    assert errors(store, TRUTH + 8)[-24:] == pytest.approx(-8, abs=1)


def test_an_invalidated_period_teaches_nothing(store):
    blocked = LATER & (np.arange(HOURS) < 96)
    store.overlays.flag("a", T0 + 2 * DAY, T0 + 4 * DAY, reason="Inlet blocked", who="t")
    assert np.abs(errors(store, np.where(blocked, 5, TRUTH))).max() < 0.5


def test_the_reference_is_converted_with_the_mass_of_the_boxs_gas(store):
    toluene = TRUTH * 92.14 / molar_volume()
    assert np.abs(errors(store, reference=toluene, unit="µg/m³", molar_mass=92.14)).max() < 0.5


def test_a_model_or_reference_that_cannot_serve_is_refused_at_once(store):
    box = FakeBox("a", sensor="P1")
    deliver(store, box, box.readings(T0, [10]))
    with pytest.raises(VocsenseError, match="sensor P2"):
        follow(store, "a", "ref", line_model(serials={"voc": "P2"}), T0, "t")
    with pytest.raises(VocsenseError, match="ref has no voc"):
        follow(store, "a", "ref", line_model(), T0, "t")
