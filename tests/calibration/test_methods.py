import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.svm import SVR

from support import colocation_figures
from support.calibration import TRAINING_HOURS, changed, model, part, rows_of, trained, two_months
from support.simulated.colocation import colocation
from vocsense_analysis.metrics import rmse
from vocsense_core.calibrator import Calibrator
from vocsense_training.calibration.colocation import train_colocation
from vocsense_training.calibration.methods.genetic import genetic_search
from vocsense_training.calibration.methods.stepwise import stepwise
from vocsense_training.calibration.reports import standards


def test_stepwise_drops_an_input_that_later_ones_explain():
    random = np.random.default_rng(0)
    a, b, noise, blur, error = random.normal(size=(5, 300))
    rows = np.column_stack([a + b + 0.7 * blur, a, b, noise, a, np.ones(300)])
    truth = 5 + a + b + 0.1 * error
    found = stepwise(rows, truth)
    assert [(s.column, s.entered) for s in found.steps if s.column == 0] == [(0, True), (0, False)]
    assert found.chosen == [1, 2]
    exact = sm.OLS(truth, sm.add_constant(rows[:, 1:3])).fit()
    assert found.line(rows) == pytest.approx(exact.fittedvalues)
    assert found.r2 == pytest.approx(exact.rsquared)
    before = sm.OLS(truth, sm.add_constant(rows[:, :3])).fit()
    assert (found.steps[-1].f, found.steps[-1].p) == pytest.approx(
        (before.tvalues[1] ** 2, before.pvalues[1])
    )


def test_the_sra_svr_file_agrees_with_scikit_learn_at_the_paper_s_settings():
    samples = trained("sra-svr").samples
    rows, truth = samples.terms, samples.truth
    line = sm.OLS(truth, sm.add_constant(rows[:, stepwise(rows, truth).chosen])).fit()
    iqr = np.subtract(*np.percentile(line.resid, [75, 25]))
    scaled = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    svr = SVR(C=iqr / 1.349, epsilon=iqr / 13.49, gamma=16 / rows.shape[1]).fit(scaled, line.resid)
    value = model("sra-svr").evaluate(rows, np.zeros(len(rows)))[0]
    assert np.abs(value - line.fittedvalues - svr.predict(scaled)).max() < 1e-4 * np.ptp(truth)


def test_the_genetic_search_finds_a_minimum_and_never_loses_its_best():
    low, high = np.array([-3.0, -3.0]), np.array([2.0, 1.0])
    found = genetic_search(lambda genes: 0.01 + float(((genes - [0.9, -2]) ** 2).sum()), low, high)
    assert found.genes == pytest.approx([0.9, -2], abs=0.05)
    assert len(found.best) == 51 and (np.diff(found.best) <= 0).all()


def test_auto_beats_sra_svr_next_month_within_its_uncertainty():
    sensor, reference = two_months()
    truth = reference.frame["no2"].to_numpy()[TRAINING_HOURS:]
    auto, published = (
        np.array(model(m).start().apply(*rows_of(sensor)))[:, TRAINING_HOURS:] for m in ("auto", "sra-svr")
    )
    assert rmse(truth, auto[0]) < 0.88 * rmse(truth, published[0])
    assert np.mean(np.abs(auto[0] - truth) <= auto[1]) > 0.92
    assert auto[1].mean() < 4.5 * rmse(truth, auto[0])
    assert trained().card.passed and not any("step" in f or "clock" in f for f in trained().card.findings)


def test_electrodes_are_taken_as_working_less_auxiliary():
    sensor, reference = colocation(20)
    truth = reference.frame["no2"]
    common = 200 + np.random.default_rng(0).normal(0, 30, len(truth))
    frame = sensor.frame[["time", "temperature"]].assign(no2_we=common + 0.3 * truth, no2_ae=common)
    result = train_colocation(type(sensor)(frame, {}, [], frame[[]]), reference, "no2")
    assert result.card.scores["model"].r2 > 0.999
    leak = {"temperature": 15, "no2_we": 200 + 0.3 * 1000, "no2_ae": 200}
    assert Calibrator(result.data, "m").start().apply(0, leak)[0] == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("method", ["auto", "sra-svr"])
@pytest.mark.parametrize("fault", ["noise", "perfect", "daily cycle only", "another sensor only"])
def test_the_gate_fails_a_model_that_adds_nothing(method, fault):
    sensor, reference = colocation(15, seed=2)
    noise, truth = np.random.default_rng(0).normal(20, 5, 360), reference.frame["no2"]
    if fault == "daily cycle only":
        reference = changed(reference, no2=30 + 10 * np.sin(np.arange(360) * np.pi / 12) + truth / 20)
    sensor = changed(sensor, no2=truth + noise / 5 - 4 if fault == "perfect" else noise)
    if fault == "another sensor only":
        sensor = changed(sensor, co=3 * truth + noise[::-1])
    assert not train_colocation(sensor, reference, "no2", method).card.passed


@pytest.mark.parametrize("method", ["auto", "sra-svr"])
@pytest.mark.parametrize("step_s", [10, 86400])
def test_the_fewest_rows_train_at_any_step(method, step_s):
    sensor, reference = (part(table, slice(24)) for table in colocation(30 * step_s / 86400, step_s))
    result = train_colocation(sensor, reference, "no2", method)
    value = Calibrator(result.data, "m").start().apply(*rows_of(sensor))[0]
    assert rmse(reference.frame["no2"], value) < rmse(reference.frame["no2"], sensor.frame["no2"])


def test_the_expanded_uncertainty_of_the_worked_example():
    line = standards.Expanded(intercept=2, slope=1.1, variance=100, reference_uncertainty=3)
    assert line.percent(200) == pytest.approx(23.98, abs=0.005)
    assert line.best_class(standards.CEN["no2"]) == 1
    assert standards.Expanded(12, 1, 1).best_class(standards.CEN["no2"]) == 2


def test_the_regression_of_the_expanded_uncertainty_is_orthogonal():
    level, x, y = np.random.default_rng(0).normal([[50], [0], [0]], [[10], [5], [5]], (3, 20000))
    assert standards.expanded_uncertainty(level + x, 1.2 * level + y).slope == pytest.approx(1.2, abs=0.02)


def test_epa_targets_are_judged_in_their_own_unit():
    truth = np.linspace(10, 200, 48)
    pairs = standards.Pairs("no2", "µg/m³", 3600, np.arange(48) * 3600.0, truth, 1.4 * truth + 1.9125)
    table = standards.epa_table(pairs).set_index("Metric")
    assert table["Found"][["R²", "Slope", "Intercept, ppb"]].tolist() == pytest.approx([1, 1.4, 1], abs=1e-3)
    assert table["Met"].tolist() == ["yes", "no", "yes", "no", "yes"]


def test_precision_between_boxes():
    assert standards.precision(np.array([[9.0, 11], [19, 21]])) == pytest.approx((1.1547, 7.698), rel=1e-4)


def test_the_sra_svr_paper_is_reproduced(data):
    assert [str(figure) for figure in colocation_figures.nanjing(data, splits=2) if not figure.met] == []


def test_an_hourly_model_gives_the_same_means_on_delhi_s_minutes(data):
    assert [figure.met for figure in colocation_figures.hourly_on_minutes(data, ("october",))] == [True, True]


def test_a_standard_s_daily_mean_needs_18_hours():
    hours = np.flatnonzero(np.arange(7 * 24) % 24 < np.repeat([24, 18, 17, 24, 24, 24, 1], 24))
    pairs = standards.Pairs("pm25", "mg/m³", 3600, hours * 3600.0, hours // 24 / 1000, hours // 24 / 500)
    truth, values = pairs.means(24, "µg/m³")
    assert truth == pytest.approx([0, 1, 3, 4, 5]) and values == pytest.approx(2 * truth)
