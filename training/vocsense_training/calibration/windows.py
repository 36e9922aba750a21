"""Training a calibrator from PID windows at known concentrations.

Each window gives its features and physical value. `auto` tests each candidate on later windows, unseen
humidity and drift, and keeps the compensated voltage unless one beats it in all three.
"""

from collections.abc import Callable, Sequence

import numpy as np

from vocsense_analysis import metrics
from vocsense_core.calibrator import CalibratorCard
from vocsense_core.capture import Setup, Window
from vocsense_core.errors import VocsenseError
from vocsense_core.features import FEATURE, FEATURE_UNITS, denoise, sampling_of, window_features
from vocsense_core.terms import Floats
from vocsense_core.units import PPB, WEATHER_UNITS, as_gas
from vocsense_training.calibration.data.roles import roles_of
from vocsense_training.calibration.methods import trained
from vocsense_training.calibration.methods.domain import Guarded, effects, guard_windows
from vocsense_training.calibration.methods.pca_ga_svr import PcaSvr, fit_pca_svr
from vocsense_training.calibration.methods.samples import Rows, Samples, forward_folds
from vocsense_training.calibration.methods.stages import Affine, Chain, Stage, column
from vocsense_training.calibration.methods.trained import Trained, describe
from vocsense_training.calibration.methods.uncertainty import fit_band
from vocsense_training.calibration.methods.window_regression import fit_response

FEWEST_WINDOWS = 15
FITS = 3  # how often `advance` is called
COMPENSATED, PUBLISHED = "compensated voltage", "PCA-GA-SVR"
_FEATURES = len(FEATURE_UNITS)  # the first inputs; the physical value follows, then the climate
_WINNING_RATIO = 0.9
_DOUBLING_DAYS = 30.0  # a PID's makers ask for a new zero and span every month or two

Fit = Callable[[Samples], Stage]


def train_windows(
    setup: Setup, windows: Sequence[Window], method: str = "auto", advance: Callable[[], None] = lambda: None
) -> Trained:
    """Train by `auto` or `pca-ga-svr`, and judge the result on the later windows."""
    if method not in ("auto", "pca-ga-svr"):
        raise VocsenseError(f"Windows are trained by auto or pca-ga-svr, not {method}.")
    if len(windows) < FEWEST_WINDOWS:
        raise VocsenseError(f"The capture has {len(windows)} windows, and training needs {FEWEST_WINDOWS}.")
    if len({window.concentration for window in windows}) < 3:
        raise VocsenseError("The capture has fewer than 3 concentrations: for a line, use a zero and span.")
    windows = sorted(windows, key=lambda window: window.time_s)
    samples, units = samples_of(setup, windows, climate=method == "auto")
    if np.ptp(samples.inputs[:, _FEATURES]) == 0:
        raise VocsenseError("The capture's signal is the same at every concentration: is the PID dead?")
    advance()
    pca = fit_pca_svr(samples.terms[:, :_FEATURES], samples.truth)
    advance()
    fits, humidity = _candidates(pca, method), np.array([window.humidity for window in windows])
    candidate_errors = _candidate_errors(fits, samples, humidity) if method == "auto" else {}
    chosen = _best_candidate(candidate_errors) if candidate_errors else PUBLISHED

    def fit(rows: Samples) -> Guarded:
        return guard_windows(fits[chosen](rows), rows)

    estimator = fit(samples)
    validation = _validate(fit, samples)
    scores = validation.scores(samples)
    passed, verdict = trained.gate(scores)
    if chosen == COMPENSATED:
        # It is what the box reports already, so it can do no harm unless the sensor tells nothing at all.
        passed, verdict = trained.gate({name: scores[name] for name in (trained.MODEL, trained.MEAN)})
        verdict += " No learned model beat the compensated voltage on unseen humidity and drift: it is kept."
    effect = effects(estimator.model, samples, 0)
    card = CalibratorCard(
        method=method,
        target=setup.quantity,
        unit=units[setup.quantity],
        inputs=tuple(
            describe(
                name,
                unit,
                samples.inputs[:, i],
                essential=i == _FEATURES or (i < _FEATURES and chosen == PUBLISHED),
                effect=float(effect[i]),
            )
            for i, (name, unit) in enumerate(units.items())
        ),
        sampling=sampling_of(setup.rate_hz, setup.samples),
        serials={setup.quantity: setup.sensor} if setup.sensor else {},
        period=(float(samples.times_s[0]), float(samples.times_s[-1]) + setup.samples / setup.rate_hz),
        rows=len(samples),
        reference=describe(setup.quantity, units[setup.quantity], samples.truth),
        scores=scores,
        blend={chosen: 1.0},
        passed=passed,
        verdict=verdict,
        findings=(*_findings(windows), *_worse_when_low(validation, samples)),
        simulated=setup.simulated,
    )
    band = fit_band(validation.values[trained.MODEL], samples.truth[validation.rows], _DOUBLING_DAYS)
    advance()
    data = trained.export(estimator, band, samples.terms.shape[1], card)
    weather = {"humidity (%)": humidity, "temperature (°C)": np.array([w.temperature for w in windows])}
    return Trained(
        data,
        card,
        estimator,
        band,
        fit,
        samples,
        validation,
        weather,
        pca=pca,
        candidate_errors=candidate_errors,
    )


def samples_of(setup: Setup, windows: Sequence[Window], climate: bool) -> tuple[Samples, dict[str, str]]:
    """The inputs as a box would report them, and their units by name."""
    units = {FEATURE.format(setup.quantity, name): unit for name, unit in FEATURE_UNITS.items()}
    units = {name: as_gas(unit, setup.gas) for name, unit in (units | {setup.quantity: PPB}).items()}
    weather = np.array([(window.temperature, window.humidity) for window in windows])
    if climate and np.isfinite(weather).all():
        units |= {name: WEATHER_UNITS[name] for name in ("temperature", "humidity")}
    features = [window_features(denoise(window.samples), setup.rate_hz) for window in windows]
    terms = np.column_stack([features, [window.physical for window in windows], weather])[:, : len(units)]
    times, truth = np.array([(window.time_s, window.concentration) for window in windows], np.float64).T
    roles = roles_of(list(units), setup.quantity)
    return Samples(times, terms, truth, roles, column(_FEATURES, len(units))), units


def _candidates(pca: PcaSvr, method: str) -> dict[str, Fit]:
    def published(rows: Samples) -> Stage:
        assert pca.search is not None
        features = Affine(np.eye(rows.roles.width)[:, :_FEATURES], 0.0)
        return Chain(features, fit_pca_svr(features(rows.terms), rows.truth, pca.search.genes).model)

    if method != "auto":
        return {PUBLISHED: published}
    return {
        COMPENSATED: lambda rows: column(_FEATURES, rows.roles.width),
        "zero and span": lambda rows: fit_response(rows, climate=False),
        "humidity response": lambda rows: fit_response(rows, climate=True),
        PUBLISHED: published,
    }


def _candidate_errors(
    fits: dict[str, Fit], samples: Samples, humidity: Floats
) -> dict[str, dict[str, float]]:
    """Each model's RMSE on each test, and its RMS relative error, which weighs low concentrations too."""
    index = np.arange(len(samples))
    cut = 2 * len(samples) // 3
    tests: dict[str, list[tuple[Rows, Samples]]] = {"later": [(index[:cut], samples[cut:])]}
    if np.isfinite(humidity).all() and np.ptp(humidity) >= 15:
        bands = np.array_split(np.argsort(humidity, kind="stable"), 3)
        tests["unseen humidity"] = [(np.setdiff1d(index, band), samples[band]) for band in bands]
    tests["drift"] = [(index[:cut], _drifted(samples[cut:], sign)) for sign in (1, -1)]
    floor = max(float(np.quantile(samples.truth, 0.1)), float(samples.truth.max()) / 1000)
    candidate_errors: dict[str, dict[str, float]] = {name: {} for name in fits}
    for name, fit in fits.items():
        relative = []
        for test, splits in tests.items():
            truth = np.concatenate([held.truth for _, held in splits])
            models = [guard_windows(fit(samples[seen]), samples[seen]) for seen, _ in splits]
            values = np.concatenate([m(held.terms)[0] for m, (_, held) in zip(models, splits, strict=True)])
            candidate_errors[name][test] = metrics.rmse(truth, values)
            relative.append((values - truth) / (truth + floor))
        candidate_errors[name]["relative, %"] = 100 * float(np.sqrt(np.mean(np.concatenate(relative) ** 2)))
    return candidate_errors


def _drifted(samples: Samples, sign: int) -> Samples:
    """The windows as they would be if the lamp's output had moved by 3 % since the span."""
    amounts = [unit == PPB for unit in FEATURE_UNITS.values()] + [True]
    gain = np.ones(samples.roles.width)
    gain[np.flatnonzero(amounts)] += sign * 0.03
    return Samples(samples.times_s, samples.terms * gain, samples.truth, samples.roles, samples.raw)


def _best_candidate(candidate_errors: dict[str, dict[str, float]]) -> str:
    """The best of the models that beat the compensated voltage in every test, and clearly on the whole."""
    plain = np.array(list(candidate_errors[COMPENSATED].values())) + 1e-12
    ratios = {
        name: (np.array(list(errors.values())) + 1e-12) / plain for name, errors in candidate_errors.items()
    }
    # Without a range of humidity, nothing shows that a model of the features would hold in other air.
    eligible = candidate_errors if "unseen humidity" in candidate_errors[COMPENSATED] else ["zero and span"]
    overall = {name: np.exp(np.log(ratios[name]).mean()) for name in eligible if (ratios[name] < 1).all()}
    return min(
        (name for name in overall if overall[name] < _WINNING_RATIO),
        key=overall.__getitem__,
        default=COMPENSATED,
    )


def _validate(fit: Callable[[Samples], Guarded], samples: Samples) -> trained.Validation:
    assert samples.raw is not None
    results = []
    # The first fold would have too few windows to stand for the method.
    for before, after in forward_folds(len(samples))[1:]:
        seen, later = samples[before], samples[after]
        values = {
            trained.MODEL: fit(seen)(later.terms)[0],
            trained.RAW: samples.raw(later.terms),
            trained.MEAN: np.full(len(later), seen.truth.mean()),
        }
        results.append((np.arange(len(samples))[after], values))
    return trained.join_folds(results)


def _worse_when_low(validation: trained.Validation, samples: Samples) -> list[str]:
    """A finding if the model is worse at low concentrations, which the overall RMSE hides."""
    truth = samples.truth[validation.rows]
    low = truth <= np.quantile(truth, 1 / 3)
    own, plain = (
        metrics.rmse(truth[low], validation.values[name][low]) for name in (trained.MODEL, trained.RAW)
    )
    if own <= 1.5 * plain:
        return []
    return [
        f"Up to {truth[low].max():,.0f} ppb the model's RMSE is {own:,.1f} ppb, against {plain:,.1f} for the "
        "compensated voltage: it makes clean air less accurate."
    ]


def _findings(windows: Sequence[Window]) -> list[str]:
    truth, humidity = np.array([(window.concentration, window.humidity) for window in windows]).T
    sentences = []
    if not np.isfinite(humidity).all():
        sentences.append("Some windows have no humidity, so the model was not tried on unseen humidity.")
    elif np.ptp(humidity) < 15:
        sentences.append(
            f"The windows' humidity spans only {humidity.min():.0f} to {humidity.max():.0f} %, too little to "
            "show how the model behaves in other air."
        )
    if abs(np.corrcoef(np.arange(len(truth)), np.argsort(np.argsort(truth)))[0, 1]) > 0.9:
        sentences.append(
            "The concentrations were taken in order, so drift looks like response, and the later windows lie "
            "outside the earlier ones' range: mix the order."
        )
    return sentences
