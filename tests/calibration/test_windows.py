from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR

from support.simulated.pid_windows import SETUP, TOP_PPB, humid_windows, through_onnx, window_at
from vocsense_analysis.metrics import r2
from vocsense_core.capture import Capture
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_training.calibration.windows import train_windows

windows = cache(humid_windows)


@cache
def trained(method, worn=False):
    return train_windows(SETUP, windows(worn=worn)[:67], method)


def truth_of(some):
    return np.array([window.concentration for window in some])


def test_the_file_of_pca_ga_svr_agrees_with_a_scikit_learn_pipeline():
    result = trained("pca-ga-svr")
    features, truth = result.samples.terms[:, :16], result.samples.truth
    penalty, gamma = 10**result.pca.search.genes
    svr = SVR(C=penalty, gamma=gamma, epsilon=1e-3, tol=2e-4)
    pipeline = make_pipeline(StandardScaler(), PCA(0.995), MinMaxScaler(), svr).fit(
        features, truth / np.ptp(truth)
    )
    value = through_onnx(result, windows(worn=False)[:67])[0]
    # The solver stops within its tolerance, by a path that rounding can change.
    assert np.abs(value / np.ptp(truth) - pipeline.predict(features)).max() < 5e-4
    assert np.abs(value - result.estimator(result.samples.terms)[0]).max() < 1e-8 * np.ptp(truth)


@pytest.mark.parametrize("method", ["auto", "pca-ga-svr"])
def test_above_the_training_range_reads_high_and_flagged(method):
    random = np.random.default_rng(0)
    leaks = [window_at(times * TOP_PPB, 99, random, worn=True) for times in (1.3, 2, 4, 10)]
    value, uncertainty, flags = through_onnx(trained(method, worn=True), leaks)
    assert (flags == Flag.OUTSIDE_DOMAIN).all()
    assert (value > 0.7 * truth_of(leaks)).all() and (np.abs(value - truth_of(leaks)) < uncertainty).all()


def test_a_puff_in_clean_air_is_not_read_as_mid_range():
    clean = window_at(1000, 99, np.random.default_rng(0))
    puff = 1e5 * np.exp(-(((np.arange(6000) - 3000) / 100) ** 2))
    puffed = replace(clean, samples=clean.samples + puff, physical=clean.physical + puff.mean())
    value, _, flags = through_onnx(trained("pca-ga-svr"), [puffed])
    assert value[0] == pytest.approx(puffed.physical) and flags[0] == Flag.OUTSIDE_DOMAIN
    assert through_onnx(trained("auto", worn=True), [puffed])[2][0] == 0  # it does not use the features


def test_auto_keeps_the_compensated_voltage_where_nothing_beats_it():
    result, unseen = trained("auto"), windows(worn=False)[67:]
    assert result.card.blend == {"compensated voltage": 1} and result.card.passed
    assert through_onnx(result, unseen)[0] == pytest.approx([window.physical for window in unseen])
    assert not trained("pca-ga-svr").card.passed


def test_auto_learns_a_worn_sensor():
    result, unseen = trained("auto", worn=True), windows(worn=True)[67:]
    assert "compensated voltage" not in result.card.blend and result.card.passed
    assert r2(truth_of(unseen), through_onnx(result, unseen)[0]) > 0.995
    assert r2(truth_of(unseen), [window.physical for window in unseen]) < 0.96


def test_a_ramp_without_humidity_is_named_and_gets_only_a_line():
    ordered = sorted(windows(worn=True)[:30], key=lambda window: window.concentration)
    ramp = [replace(window, time_s=60.0 * i, humidity=np.nan) for i, window in enumerate(ordered)]
    card = train_windows(SETUP, ramp).card
    assert set(card.blend) <= {"zero and span", "compensated voltage"}
    assert "no humidity" in card.findings[0] and "taken in order" in card.findings[1]


def test_too_few_windows_or_levels_are_refused():
    some = windows(worn=False)
    with pytest.raises(VocsenseError, match="has 5 windows"):
        train_windows(SETUP, some[:5])
    with pytest.raises(VocsenseError, match="fewer than 3 concentrations"):
        train_windows(SETUP, some[:2] * 10)


def test_the_command_trains_from_a_capture_and_reports(vocsense, tmp_path):
    capture = Capture(tmp_path / "capture", SETUP)
    for window in windows(worn=True)[:30]:
        capture.add(window)
    said = vocsense(
        "calibrator",
        "train",
        "--windows",
        capture.folder,
        "-o",
        tmp_path / "m.onnx",
        "--report",
        tmp_path / "r.html",
    ).stdout
    assert "30 simulated windows" in said
    page = (tmp_path / "r.html").read_text()
    for text in ("Principal components", "The genetic search", "by decade", "so neither is claimed"):
        assert text in page
