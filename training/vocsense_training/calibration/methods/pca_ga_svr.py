"""PCA-GA-SVR as published: principal components of window features, and an SVR tuned by a genetic search."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import sklearn
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.genetic import Search, genetic_search
from vocsense_training.calibration.methods.stages import Affine, Chain, normaliser, standardiser
from vocsense_training.calibration.methods.svr import fit_svr, solver

VARIANCE_KEPT = 0.995
# The genes are log10 of C and of gamma.
LOW, HIGH = np.array([-3.0, -3.0]), np.array([2.0, 1.0])
UNTUNED = np.log10([4.0, 0.8])  # the paper's settings before its search
EPSILON = 1e-3  # of the range of concentrations; the paper gives none
FOLDS = 5
SEARCHED = 120  # windows at most, as the search fits a thousand SVRs; the model itself learns from all
_STEP = 0.1  # in decades: settings closer than this give the same model, to well within its error


@dataclass(frozen=True)
class PcaSvr:
    model: Chain
    shares: Floats  # of the variance, for every component
    kept: int
    search: Search | None


def fit_pca_svr(features: Floats, truth: Floats, genes: Floats | None = None) -> PcaSvr:
    """With `genes` None, the genetic search finds them."""
    projection, shares = principal_components(features)
    components = projection(features)
    search = None
    if genes is None:
        search = search_settings(components, truth / (np.ptp(truth) or 1.0))
        genes = search.genes
    model = Chain(projection, fit_normalised_svr(components, truth, genes))
    return PcaSvr(model, shares, components.shape[1], search)


def fit_normalised_svr(rows: Floats, truth: Floats, genes: Floats) -> Chain:
    penalty, gamma = 10**genes
    scale = float(np.ptp(truth)) or 1.0
    return fit_svr(rows, truth, scale=scale, penalty=penalty, gamma=gamma, epsilon=EPSILON)


def principal_components(features: Floats) -> tuple[Affine, Floats]:
    """The map from features to the leading components, each scaled onto 0 to 1, and all the shares."""
    scaler = standardiser(features)
    pca = PCA(svd_solver="full").fit(scaler(features))
    shares = pca.explained_variance_ratio_
    axes = pca.components_[: np.searchsorted(np.cumsum(shares), VARIANCE_KEPT) + 1].T
    projection = scaler.then(Affine(axes, 0.0))
    return projection.then(normaliser(projection(features))), shares


def folds_by_level(truth: Floats) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and held-out rows, dealt out in order of concentration so that each fold spans the range."""
    fold = np.argsort(np.argsort(truth, kind="stable")) % FOLDS
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(FOLDS)]


def search_settings(rows: Floats, truth: Floats, seed: int = 0) -> Search:
    """Fitness is the cross-validated mean squared error, worked out once for each rounded pair of genes."""
    if len(truth) > SEARCHED:
        spread = np.argsort(truth, kind="stable")[np.linspace(0, len(truth) - 1, SEARCHED).astype(int)]
        rows, truth = rows[spread], truth[spread]
    distances = cdist(rows, rows, "sqeuclidean")
    folds = [
        (distances[np.ix_(seen, seen)], truth[seen], distances[np.ix_(held, seen)], truth[held])
        for seen, held in folds_by_level(truth)
    ]

    @cache
    def error_at(log_penalty: float, log_gamma: float) -> float:
        svr, gamma, errors = solver(10**log_penalty, EPSILON, kernel="precomputed"), 10**log_gamma, []
        for among, seen, towards, held in folds:
            svr.fit(np.exp(-gamma * among), seen)
            guess = np.exp(-gamma * towards[:, svr.support_]) @ svr.dual_coef_.ravel() + svr.intercept_[0]
            errors.append(np.mean((guess - held) ** 2))
        return float(np.mean(errors))

    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        found = genetic_search(lambda genes: error_at(*_rounded(genes).tolist()), LOW, HIGH, seed)
    return Search(_rounded(found.genes), found.best, found.mean)


def _rounded(genes: Floats) -> Floats:
    return np.round(genes / _STEP) * _STEP
