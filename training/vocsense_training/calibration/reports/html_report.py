"""The HTML report of a training: whether the model can be trusted, and the evidence."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd

from vocsense_analysis import metrics
from vocsense_analysis.report import Report
from vocsense_analysis.tables import header
from vocsense_core.errors import VocsenseError
from vocsense_core.models import model_id
from vocsense_core.terms import Floats
from vocsense_core.units import UG_M3
from vocsense_training.calibration.methods.stepwise import stepwise
from vocsense_training.calibration.methods.trained import MODEL, RAW, Trained, Validation
from vocsense_training.calibration.reports import comparison, plots, standards, summary
from vocsense_training.wording import rounded


def build_report(trained: Trained, box: str) -> Report:
    card, later = trained.card, trained.validation.once()
    report = Report(f"Calibration of {card.target}", f"{box}{', from simulated data' * card.simulated}")
    (report.text if card.passed else report.warning)(summary.gate_text(card))
    report.facts(summary.facts(card, model_id(trained.data)))
    report.heading("Data checks")
    findings = [*card.findings, *filter(None, [summary.unstated_text(card)])]
    for text in findings:
        report.warning(text)
    if not findings:
        report.text("The checks found nothing.")
    _later_data(report, trained, later)
    _standards(report, trained, later)
    _methods(report, trained)
    _inputs(report, trained)
    return report


def _label(trained: Trained) -> str:
    return header(trained.card.target, trained.card.unit)


def _scores(truth: Floats, values: dict[str, Floats]) -> pd.DataFrame:
    measures = {"RMSE": metrics.rmse, "MAE": metrics.mae, "MAPE, %": metrics.mape, "R²": metrics.r2}
    table = {
        title: {name: measure(truth, v) for name, v in values.items()} for title, measure in measures.items()
    }
    table["Bias"] = {name: float(np.mean(v - truth)) for name, v in values.items()}
    return pd.DataFrame(table).rename_axis("Method")


def _later_data(report: Report, trained: Trained, later: Validation) -> None:
    card, samples, label = trained.card, trained.samples, _label(trained)
    truth, values = samples.truth[later.rows], later.values[MODEL]
    report.heading("On later data")
    report.text(
        "The method was fitted several times, each time to the rows up to some point, and scored on the rows "
        "that follow. The table pools those folds. The plots show each row once, from the oldest fit that "
        "reaches it. The model in the file was then fitted to all the rows."
    )
    report.table(_scores(samples.truth[trained.validation.rows], trained.validation.values))
    uncertainty = trained.band(values, 0 * values, 0 * values)
    report.text(
        f"The stated 95 % uncertainty is ±{rounded(uncertainty.mean())} on average. It is set from these "
        f"errors, and covers {np.mean(np.abs(values - truth) <= uncertainty):.0%} of them. It grows with "
        "the model's age, and outside the training domain."
    )
    times = pd.to_datetime(samples.times_s + trained.utc_offset_s, unit="s")
    shown = {name: later.values[name] for name in (RAW, MODEL) if name in later.values}
    if card.clock:
        frame = pd.DataFrame({"reference": samples.truth, MODEL: np.nan, "uncertainty": np.nan})
        frame.loc[later.rows, [MODEL, "uncertainty"]] = np.column_stack([values, uncertainty])
        if samples.raw:
            frame[RAW] = samples.raw(samples.terms)
        zone = str(timezone(timedelta(seconds=trained.utc_offset_s)))
        report.figure(plots.series(frame.set_axis(times), label, zone))
    report.figure(plots.scatter(truth, shown, label, logarithmic=not card.clock))
    groups = {
        name: _bands(weather[later.rows])
        for name, weather in trained.weather.items()
        if np.isfinite(weather[later.rows]).any()
    }
    groups["month"] = pd.Series(times[later.rows].strftime("%Y-%m"))
    report.figure(plots.residuals(values - truth, groups, label))
    if not card.clock:
        report.text("Mean relative error by decade of concentration, in %:").table(
            _by_decade(truth, shown).rename_axis(card.unit)
        )


def _bands(values: Floats) -> pd.Series:
    """About six bands with round edges."""
    wanted = max(np.nanmax(values) - np.nanmin(values), 6) / 6
    width = min((1, 2, 5, 10, 20), key=lambda step: abs(np.log(step / wanted)))
    # The top edge belongs to the band below it, so that 100 % humidity opens no band of its own.
    starts = pd.Series((np.ceil(values / width) - 1) * width + 0.0).astype("category")
    return starts.cat.rename_categories(lambda start: f"{start:g} to {start + width:g}")


def _by_decade(truth: Floats, values: dict[str, Floats]) -> pd.DataFrame:
    gas = truth > 0
    errors = pd.DataFrame({name: 100 * np.abs(v[gas] / truth[gas] - 1) for name, v in values.items()})
    grouped = errors.groupby(10 ** np.floor(np.log10(truth[gas])))
    return (
        grouped.mean().assign(windows=grouped.size()).rename(lambda low: f"{low:,.10g} to {10 * low:,.10g}")
    )


def _standards(report: Report, trained: Trained, later: Validation) -> None:
    card, samples = trained.card, trained.samples
    report.heading("Performance standards")
    if not card.clock or card.target not in standards.EPA | standards.CEN:
        name = "total VOC" if card.target == "voc" else card.target
        report.text(f"Neither the US EPA's targets nor CEN/TS 17660 covers {name}, so neither is claimed.")
        return
    times = samples.times_s[later.rows] + trained.utc_offset_s
    # Very long trials are thinned, and each row then stands for its neighbours.
    step_s = card.clock.interval_s * float(np.median(np.diff(later.rows)))
    pairs = standards.Pairs(
        card.target, card.unit, step_s, times, samples.truth[later.rows], later.values[MODEL]
    )
    for name, covers, section in (
        ("The US EPA's targets", standards.EPA, _epa),
        ("CEN/TS 17660", standards.CEN, _cen),
    ):
        try:
            if card.target not in covers:
                raise VocsenseError(f"{card.target} is not covered")
            section(report, pairs)
        except VocsenseError as error:
            report.text(f"{name} cannot be applied: {str(error).rstrip('.')}.")


def _epa(report: Report, pairs: standards.Pairs) -> None:
    table = standards.epa_table(pairs)
    report.text(
        f"US EPA air sensor targets, on {standards.EPA[pairs.target].hours} h means of the later data, by "
        "least squares with the reference as x. They are recommendations, and meeting them is no "
        "certification. Precision needs several boxes, and a fleet's training prints it."
    ).table(table)


def _cen(report: Report, pairs: standards.Pairs) -> None:
    objective = standards.CEN[pairs.target]
    truth, values = pairs.means(objective.hours, UG_M3)
    line = standards.expanded_uncertainty(truth, values)
    best = line.best_class(objective)
    report.text(
        f"CEN/TS 17660, on {objective.hours} h means of the later data: orthogonal regression, a coverage "
        "factor of 2, and no term for the reference's or between-sensor uncertainty. A class also needs "
        "the prescribed laboratory and field tests."
    ).facts(
        {
            f"Expanded uncertainty at {objective.limit:g} {UG_M3}": f"{line.percent(objective.limit):.1f} %",
            "Slope": line.slope,
            f"Intercept, {UG_M3}": line.intercept,
            "Limits met": f"those of class {best}" if best else "those of no class",
        }
    )
    if truth.max() < objective.limit:
        report.text(
            f"The reference reached only {rounded(truth.max())} {UG_M3}, so the figure is an extrapolation."
        )
    levels = np.linspace(0.02, 1.25, 120) * objective.limit
    report.figure(plots.expanded(levels, line.percent(levels), objective.limit, objective.uncertainty))


def _methods(report: Report, trained: Trained) -> None:
    seen, later = comparison.split(trained.samples)
    named, candidates = comparison.baselines(trained)
    report.heading("Beside other methods")
    report.text(
        f"Each is fitted to the first {len(seen)} rows and scored on the rest. The dotted rings are centred "
        "errors of 0.25, 0.5, 0.75 and 1 times the reference's standard deviation. The diagram cannot show a "
        "bias; the table does."
    )
    report.figure(plots.taylor(later.truth, named, candidates))
    report.table(_scores(later.truth, named | {f"candidate: {name}": v for name, v in candidates.items()}))
    if trained.candidate_errors:
        report.text(
            "A learned model is kept only if it beats the compensated voltage in every column: RMSE on the "
            "later windows, on a band of humidity that the fit had not seen, and with the lamp 3 % off its "
            "span."
        ).table(pd.DataFrame(trained.candidate_errors).T.rename_axis("Candidate"))
    if trained.pca and trained.pca.search:
        penalty, gamma = 10**trained.pca.search.genes
        report.text(
            f"PCA-GA-SVR keeps {trained.pca.kept} components, with C = {rounded(penalty)} and γ = "
            f"{rounded(gamma)}."
        )
        report.figure(plots.shares(trained.pca.shares, trained.pca.kept))
        report.figure(plots.convergence(trained.pca.search))

    curve = comparison.learning_curve(trained)
    change = f"from {rounded(curve.halfway)} to {rounded(curve.later[-1])}"
    report.heading("Are there enough samples?")
    if curve.enough:
        report.text(
            f"Yes, for air like this: doubling the rows took the later RMSE {change}, so more of the same "
            "would gain little. Another season may still differ."
        )
    else:
        report.warning(f"No: doubling the rows still took the later RMSE {change}, so more data should help.")
    report.figure(plots.learning(curve, "rows fitted", _label(trained)))


def _inputs(report: Report, trained: Trained) -> None:
    card, samples = trained.card, trained.samples
    names = [i.name for i in card.inputs]
    report.heading("Inputs")
    report.text("The effect is the RMS change in the value when an input is held at its mean.")
    rows = [(i.name, "unstated" if i.unit is None else i.unit, i.low, i.high, i.effect) for i in card.inputs]
    report.table(pd.DataFrame(rows, columns=["Input", "Unit", "Lowest", "Highest", "Effect"]))
    frame = pd.DataFrame(np.column_stack([samples.truth, samples.inputs]), columns=["(reference)", *names])
    report.figure(plots.correlations(frame))
    found = stepwise(samples.inputs, samples.truth)
    report.text(
        "Stepwise regression on all the rows: an input enters at p < 0.05 and leaves at p > 0.10. The "
        f"final intercept is {found.line.offset:.4g}. Neighbouring rows are not independent, so the "
        "p-values flatter."
    )
    steps = [
        (
            number,
            names[s.column],
            "enters" if s.entered else "leaves",
            s.f,
            s.p,
            s.r2,
            found.line.weights[s.column],
        )
        for number, s in enumerate(found.steps, 1)
    ]
    report.table(
        pd.DataFrame(steps, columns=["Step", "Input", "Action", "F", "p", "R²", "Final coefficient"])
    )
