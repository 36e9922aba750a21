"""The PID paper's ladder on simulated windows, and the speed of its genetic search."""

import time
from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import cross_val_score

from support.figure import Figure
from support.simulated.pid_windows import PPM_PID, SETUP, TOP_PPB, humid_windows, through_onnx, window_at
from vocsense_analysis.metrics import r2
from vocsense_core.capture import Window
from vocsense_core.flags import Flag
from vocsense_core.pid import Pid
from vocsense_core.terms import Floats
from vocsense_training.calibration.methods import pca_ga_svr as paper
from vocsense_training.calibration.methods.genetic import genetic_search
from vocsense_training.calibration.methods.stages import least_squares
from vocsense_training.calibration.methods.svr import solver
from vocsense_training.calibration.methods.trained import Trained
from vocsense_training.calibration.windows import samples_of, train_windows

TRAINING = 67


def ladder(windows: list[Window]) -> tuple[dict[str, Floats], Trained, Trained]:
    """Each rung's values for the windows after the first 67, and the two trained models."""
    seen, unseen = windows[:TRAINING], windows[TRAINING:]
    samples = samples_of(SETUP, windows, climate=False)[0]
    features, truth = samples.terms[:, :-1], samples.truth[:TRAINING]
    raw = np.array([window.samples for window in windows])
    raw = (raw - raw[:TRAINING].min(axis=0)) / np.ptp(raw[:TRAINING], axis=0)
    published, auto = train_windows(SETUP, seen, "pca-ga-svr"), train_windows(SETUP, seen)
    rungs = {
        "Plain voltage, as spanned": features[TRAINING:, 0],
        "Plain voltage, on a fitted line": least_squares(features[:TRAINING, :1], truth)(
            features[TRAINING:, :1]
        ),
        "Compensated voltage": samples.terms[TRAINING:, -1],
        "SVR on raw samples": paper.fit_normalised_svr(raw[:TRAINING], truth, paper.UNTUNED)(raw[TRAINING:]),
        "PCA-SVR": paper.fit_pca_svr(features[:TRAINING], truth, paper.UNTUNED).model(features[TRAINING:]),
        "PCA-GA-SVR": published.estimator.model(samples.terms[TRAINING:]),
        "PCA-GA-SVR, with hand-over": through_onnx(published, unseen)[0],
        f"auto ({next(iter(auto.card.blend))})": through_onnx(auto, unseen)[0],
    }
    return rungs, published, auto


def figures() -> Iterator[Figure]:
    cases = {
        "a ppm PID that follows its datasheet": humid_windows(),
        "the same PID, worn": humid_windows(worn=True),
        "a ppb PID, which damp air quenches five times more": humid_windows(pid=Pid()),
    }
    for number, (case, windows) in enumerate(cases.items()):
        rungs, published, _ = ladder(windows)
        truth = np.array([window.concentration for window in windows[TRAINING:]])
        decade = np.floor(np.log10(truth)).astype(int)
        print(f"\nSimulated: {case}. R² on 17 unseen windows, and mean relative error by decade of ppb")
        print(f"{'':34}{'R²':>9}", *(f"{f'{10**d:,}+':>10}" for d in np.unique(decade)))
        for name, values in rungs.items():
            errors = (np.abs(values / truth - 1)[decade == d].mean() for d in np.unique(decade))
            print(f"{name:34}{r2(truth, values):9.5f}", *(f"{error:10.1%}" for error in errors))
        print(
            f"PCA-GA-SVR {'passed' if published.card.passed else 'failed'} its gate. {published.card.verdict}"
        )
        if number == 0:
            leak = window_at(10 * TOP_PPB, 99, np.random.default_rng(1), PPM_PID)
            value, _, flags = through_onnx(published, [leak])
            flagged = bool(flags[0] & Flag.OUTSIDE_DOMAIN)
            gap = np.abs(
                through_onnx(published, windows[:TRAINING])[0]
                - published.estimator(published.samples.terms)[0]
            )
            yield Figure("PCA-GA-SVR, R² on unseen windows", r2(truth, rungs["PCA-GA-SVR"]))
            yield Figure("The same from the model file", r2(truth, rungs["PCA-GA-SVR, with hand-over"]))
            yield Figure("Ten times the top, flagged, in tops", flagged * value[0] / TOP_PPB, least=8)
            yield Figure("ONNX against the estimator, of the range", gap.max() / TOP_PPB, most=1e-4)
            yield from _search_speed(published.samples.terms[:, :-1], published.samples.truth)


def _search_speed(features: Floats, truth: Floats) -> Iterator[Figure]:
    rows, truth = paper.principal_components(features)[0](features), truth / np.ptp(truth)
    folds = paper.folds_by_level(truth)

    def cross_validated(genes: Floats) -> float:
        svr = solver(10 ** genes[0], paper.EPSILON, gamma=10 ** genes[1])
        return -cross_val_score(svr, rows, truth, cv=folds, scoring="neg_mean_squared_error").mean()

    start = time.process_time()
    ours = paper.search_settings(rows, truth)
    middle = time.process_time()
    theirs = genetic_search(cross_validated, paper.LOW, paper.HIGH)
    end = time.process_time()
    print(f"Genetic search: {middle - start:.2f} s against {end - middle:.2f} s through cross_val_score")
    yield Figure("Genetic search, times faster", (end - middle) / (middle - start), least=5)
    yield Figure(
        "Its RMSE against that search's", (cross_validated(ours.genes) / theirs.best[-1]) ** 0.5, most=1.02
    )
