"""Textbook control charts, and river's and PyOD's detectors, as ordinary two-method monitors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gridsentry import Monitor
from gridsentry.base.arrays import Floats

# The weight of the newest step in an exponentially weighted mean, and in the slow one that it is set against.
FAST_WEIGHT, SLOW_WEIGHT = 0.1, 0.01
# A covariance is shrunk this far towards its diagonal before it is inverted.
SHRINKAGE = 0.02


class ZScore:
    """The largest standardised reading: a Shewhart chart."""

    name = "z-score"

    def fit(self, baseline: pd.DataFrame) -> None:
        rows = baseline.to_numpy()
        self._mean, self._deviation = rows.mean(axis=0), np.maximum(rows.std(axis=0), 1e-12)

    def score(self, values: Floats) -> float:
        return float(np.abs((values - self._mean) / self._deviation).max())


class PcaSpe:
    """The squared prediction error of the components above the Marchenko–Pastur edge, with channels in noise units."""

    name = "PCA-SPE"

    def fit(self, baseline: pd.DataFrame) -> None:
        rows = baseline.to_numpy()
        self._mean, self._noise = rows.mean(axis=0), np.maximum(np.diff(rows, axis=0).std(axis=0) / 2**0.5, 1e-12)
        _, sizes, directions = np.linalg.svd((rows - self._mean) / self._noise, full_matrices=False)
        self._components = directions[sizes > np.sqrt(rows.shape).sum()][: rows.shape[1] // 2]
        self._deviation = np.maximum(self._residual(rows).std(axis=0), 1e-12)
        self._fast, self._slow = np.zeros((2, rows.shape[1]))

    def score(self, values: Floats) -> float:
        return float(np.square(self._residual(values)).sum())

    def _residual(self, values: Floats) -> Floats:
        scaled = (values - self._mean) / self._noise
        return scaled - scaled @ self._components.T @ self._components


class PcaEwma(PcaSpe):
    """The largest exponentially weighted mean of a channel's PCA residual."""

    name = "PCA residuals with EWMA"

    def score(self, values: Floats) -> float:
        self._fast += FAST_WEIGHT * (self._residual(values) / self._deviation - self._fast)
        return float(np.abs(self._fast).max())


class PcaMovingMean(PcaSpe):
    """The same, measured from a slow mean and not from the baseline's."""

    name = "PCA residuals against a moving mean"

    def score(self, values: Floats) -> float:
        residual = self._residual(values) / self._deviation
        self._fast += FAST_WEIGHT * (residual - self._fast)
        self._slow += SLOW_WEIGHT * (residual - self._slow)
        return float(np.abs(self._fast - self._slow).max())


class Mewma:
    """Hotelling's T² of the exponentially weighted mean of all channels."""

    name = "MEWMA"

    def fit(self, baseline: pd.DataFrame) -> None:
        rows = baseline.to_numpy()
        covariance = np.atleast_2d(np.cov(rows.T))
        self._precision = np.linalg.pinv(covariance + SHRINKAGE * np.diag(np.diff(rows, axis=0).var(axis=0)))
        self._mean, self._smooth = rows.mean(axis=0), np.zeros(rows.shape[1])

    def score(self, values: Floats) -> float:
        self._smooth += FAST_WEIGHT * (values - self._mean - self._smooth)
        return float(self._smooth @ self._precision @ self._smooth)


class HalfSpaceTrees:
    """river's streaming forest, behind the scaler that its manual puts first. It scores a step, then learns it."""

    name = "river HalfSpaceTrees"

    def __init__(self, scaled: bool = True) -> None:
        self.scaled = scaled

    def fit(self, baseline: pd.DataFrame) -> None:
        from river import anomaly, preprocessing

        trees = anomaly.HalfSpaceTrees(seed=0)
        self._model = preprocessing.MinMaxScaler() | trees if self.scaled else trees
        for values in baseline.to_numpy():
            self._model.learn_one(dict(enumerate(values.tolist())))

    def score(self, values: Floats) -> float:
        features = dict(enumerate(values.tolist()))
        score = self._model.score_one(features)
        self._model.learn_one(features)
        return float(score)


class IsolationForest:
    """PyOD's forest, fitted once. `score_all` gives the same scores much faster, where a whole run is at hand."""

    name = "PyOD IForest"

    def fit(self, baseline: pd.DataFrame) -> None:
        self._detector = self._new_detector().fit(baseline.to_numpy())

    def score(self, values: Floats) -> float:
        return float(self.score_all(values[None])[0])

    def score_all(self, rows: Floats) -> Floats:
        return self._detector.decision_function(rows)

    def _new_detector(self):
        from pyod.models.iforest import IForest

        return IForest(random_state=0)


class NearestNeighbours(IsolationForest):
    """PyOD's distance to the fifth nearest step of the baseline."""

    name = "PyOD KNN"

    def _new_detector(self):
        from pyod.models.knn import KNN

        return KNN()


CHARTS: tuple[Callable[[], Monitor], ...] = (ZScore, PcaSpe, Mewma, PcaEwma, PcaMovingMean)
LIBRARIES: tuple[Callable[[], Monitor], ...] = (HalfSpaceTrees, IsolationForest, NearestNeighbours)
