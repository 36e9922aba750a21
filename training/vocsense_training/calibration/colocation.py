"""Training a calibrator from a sensor's table and a reference's.

The tables are paired and checked. The method is fitted to each forward fold and scored on later rows, which
gives the gate, the blend's weights and the uncertainty. It is then fitted to all rows and exported.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vocsense_analysis.tables import Table, header
from vocsense_core.calibrator import CalibratorCard, term_builder
from vocsense_core.errors import VocsenseError
from vocsense_core.terms import Clock
from vocsense_core.times import DAY_S
from vocsense_core.units import conversion
from vocsense_training.calibration.data.columns import Reference, reference_of
from vocsense_training.calibration.data.pairing import Colocation, pair
from vocsense_training.calibration.methods import blending, trained
from vocsense_training.calibration.methods.bayesian_ridge import clock_for
from vocsense_training.calibration.methods.domain import Guarded, effects, guard_colocation
from vocsense_training.calibration.methods.samples import ORIGINS, Samples, forward_folds
from vocsense_training.calibration.methods.stages import Stage, column
from vocsense_training.calibration.methods.trained import Trained, Validation, describe
from vocsense_training.calibration.methods.uncertainty import fit_band
from vocsense_training.calibration.reports import checks

_PID_EVIDENCE = re.compile(r"pid_mv|voc_(recent|peak|f_\w+)")
FITS = len(ORIGINS) + 1  # how often `advance` is called


def train_colocation(
    sensor: Table,
    reference: Table | Reference,
    target: str,
    method: str = "auto",
    *,
    inputs: Sequence[str] = (),
    interval_s: float | None = None,
    simulated: bool = False,
    advance: Callable[[], None] = lambda: None,
) -> Trained:
    """Train by `auto` or `sra-svr`, and judge the method on forward-chained folds of the same data."""
    if isinstance(reference, Table):
        reference = reference_of(reference, target)
    found = _checked(
        pair(sensor, reference, target, inputs, interval_s), keep=method != "auto" or bool(inputs)
    )
    clock = clock_for(found.clock.interval_s, found.clock.phase_s) if method == "auto" else found.clock
    samples, memories = samples_of(found, clock), len(clock.memories_s)
    folds = forward_folds(len(samples))
    fit, models, weights = _fit(method, samples, folds, clock, advance)

    def refit(rows: Samples) -> Guarded:
        return guard_colocation(fit(rows), rows, memories)

    estimator, validation = refit(samples), _validate(models, samples, folds, memories)
    advance()
    scores = validation.scores(samples)
    passed, verdict = trained.gate(scores)

    effect, roles = effects(estimator.model, samples, memories), samples.roles
    strongest = max(roles.own, key=lambda i: effect[i])
    essential = [roles.physical] if roles.physical is not None else roles.own if roles.named else [strongest]
    card = CalibratorCard(
        method=method,
        target=target,
        unit=found.unit,
        inputs=tuple(
            describe(name, unit, samples.inputs[:, i], essential=i in essential, effect=float(effect[i]))
            for i, (name, unit) in enumerate(zip(found.names, found.units, strict=True))
        ),
        clock=clock,
        serials=found.serials,
        period=(float(samples.times_s[0]), float(samples.times_s[-1]) + clock.interval_s),
        rows=len(samples),
        reference=describe(target, found.unit, samples.truth),
        scores=scores,
        blend=weights,
        passed=passed,
        verdict=verdict,
        findings=(*found.findings, *_low_r2(scores[trained.MODEL].r2, passed)),
        simulated=simulated,
        parent=reference.parent,
    )
    # The folds have seen errors for about a third of the period ahead, and drift is a random walk.
    doubling_days = len(samples) * clock.interval_s / DAY_S / 3
    band = fit_band(
        validation.values[trained.MODEL], samples.truth[validation.rows], doubling_days, reference.uncertainty
    )
    data = trained.export(estimator, band, samples.terms.shape[1], card)
    weather = {header(found.names[i], found.units[i]): samples.inputs[:, i] for i in roles.climate[::-1]}
    return Trained(data, card, estimator, band, refit, samples, validation, weather, sensor.utc_offset_s)


def samples_of(found: Colocation, clock: Clock) -> Samples:
    """The paired rows, with terms from the code that a box runs."""
    paired, roles = found.paired, found.roles
    inputs = tuple(describe(name, None, found.inputs[paired, i]) for i, name in enumerate(found.names))
    terms = term_builder(inputs, clock).terms(found.times_s, found.inputs)[paired]
    raw = None
    if roles.physical is not None:
        unit = found.units[roles.physical]
        try:
            scale = conversion(found.target, unit, found.unit) if unit and found.unit else (1.0, 0.0)
            raw = column(roles.physical, terms.shape[1], *scale)
        except VocsenseError:
            pass  # a signal in volts is no reading to compare with
    return Samples(found.times_s[paired], terms, found.truth[paired], roles, raw)


def _checked(found: Colocation, keep: bool) -> Colocation:
    # A new zero and span restore the physical value, but not the millivolts or a model that takes them.
    redundant = [name for name in found.names if name != found.target and _PID_EVIDENCE.fullmatch(name)]
    if redundant and "voc" in found.names and not keep:
        found = found.without(
            redundant, "The PID's millivolts and window statistics are left out: voc stands for them."
        )
    for name in checks.running_totals(found):
        why = "is a running total, which tells the date rather than the air"
        if keep:
            found = replace(found, findings=[*found.findings, f"{name} {why}: leave it out with --inputs."])
        else:
            found = found.without([name], f"{name} {why}, and is left out.")
    return replace(found, findings=[*found.findings, *checks.check(found)])


def _low_r2(r2: float, passed: bool) -> list[str]:
    """A finding for a model that passed only because the raw sensor is poor."""
    if r2 >= 0.5 or not passed:
        return []
    return [f"The model's R² on later data is only {r2:.2f}: its values are rough indications at best."]


def _fit(
    method: str, samples: Samples, folds: list[tuple[slice, slice]], clock: Clock, advance: Callable[[], None]
) -> tuple[Callable[[Samples], Stage], list[Stage], dict[str, float]]:
    """How to fit the method, its model for each fold, and the weights of a blend."""
    if method == "sra-svr":
        from vocsense_training.calibration.methods.sra_svr import (
            fit_sra_svr,  # scikit-learn is slow to import
        )

        models: list[Stage] = []
        for before, _ in folds:
            models.append(fit_sra_svr(samples.terms[before], samples.truth[before]))
            advance()
        return lambda rows: fit_sra_svr(rows.terms, rows.truth), models, {}
    if method != "auto":
        raise VocsenseError(f"Tables are trained by auto or sra-svr, not {method}.")
    tried = []
    for before, after in folds:
        tried.append((blending.fit_all(samples[before], clock), samples[after].thinned(blending.MOST_ROWS)))
        advance()
    weights = blending.weigh(tried)
    models = [candidates.blend(weights) for candidates, _ in tried]
    return lambda rows: blending.fit_all(rows, clock).blend(weights), models, weights


def _validate(
    models: list[Stage], samples: Samples, folds: list[tuple[slice, slice]], memories: int
) -> Validation:
    results = []
    for model, (before, after) in zip(models, folds, strict=True):
        rows = np.arange(len(samples))[after]
        rows = rows[:: -(-len(rows) // blending.MOST_ROWS)]
        seen, later = samples[before], samples[rows]
        without_signal = later.without(samples.roles.family, seen.inputs.mean(axis=0), memories)
        values = {trained.MODEL: guard_colocation(model, seen, memories)(later.terms)[0]}
        if samples.raw:
            values[trained.RAW] = samples.raw(later.terms)
        values[trained.MEAN] = np.full(len(later), seen.truth.mean())
        values[trained.WITHOUT_SIGNAL] = model(without_signal)
        results.append((rows, values))
    return trained.join_folds(results)
