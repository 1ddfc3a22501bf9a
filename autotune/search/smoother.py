"""A Gaussian process beside the trees, which are flat between trials and never in doubt."""

import numpy as np

from autotune.search.features import Matrix
from autotune.search.model import Vector

LENGTH = 2.5  # in standard deviations, how far one trial's evidence reaches
LEAST_RELEVANCE = 0.02  # of a column that no tree splits on
NOISES = (0.02, 0.1, 0.4)  # as a share of the merits' variance; the likeliest is taken


class Smoother:
    def __init__(self, features: Matrix, merits: Vector, gains: Vector) -> None:
        """Distances count each column by `gains`, what the trees gained by splitting on it."""
        x = features.astype(np.float64)
        self._centre, spread = x.mean(0), x.std(0)
        varies = spread > 1e-6
        relevance = (np.sqrt(gains / (gains.sum() or 1)) + LEAST_RELEVANCE) * varies
        relevance /= relevance.sum() or 1
        self._scale = np.sqrt(3 * relevance) / np.where(varies, spread, 1) / LENGTH
        self._known = (x - self._centre) * self._scale
        self._mean, self._spread = merits.mean(), merits.std() or 1.0
        y = (merits - self._mean) / self._spread
        sizes, axes = np.linalg.eigh(self._kernel(self._known))
        # Twice the negative log likelihood, less a constant.
        noise = min(NOISES, key=lambda n: ((y @ axes) ** 2 / (sizes + n) + np.log(sizes + n)).sum())
        self._whiten = axes / np.sqrt(sizes + noise)
        self._weights = y @ self._whiten

    def __call__(self, features: Matrix) -> tuple[Vector, Vector]:
        """Each row's expected merit, and the standard deviation of that."""
        evidence = self._kernel((features - self._centre) * self._scale) @ self._whiten
        doubt = np.sqrt(np.maximum(1 - (evidence**2).sum(1), 0))
        return self._mean + self._spread * (evidence @ self._weights), self._spread * doubt

    def _kernel(self, rows: Vector) -> Vector:
        """Matérn 3/2, between these rows and the known ones."""
        known = self._known
        squares = (rows**2).sum(1)[:, None] + (known**2).sum(1) - 2 * rows @ known.T
        apart = np.sqrt(np.maximum(squares, 0))
        return np.asarray((1 + apart) * np.exp(-apart))
