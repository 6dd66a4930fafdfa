"""Linear regression, many models at a time, with outliers and noise of unknown shape."""

from dataclasses import dataclass, fields

import numpy as np

from keras_nsr.complexity.fit.series import Series

OUTLIER_SHARE = 0.04
MIN_POINTS_FOR_OUTLIERS = 6
PRECISION = 1e-3  # a law leaves out small terms, so fits closer than this are equally good


@dataclass(frozen=True)
class Regression:
    """Fits along the leading axes.

    Attributes:
        coefficients: One for each column.
        errors: Their standard errors.
        deviation: Each point's standard deviation.
        trust: Each point's probability of not being an outlier.
        score: -2 log of the evidence, for a prior that is flat in units of the standard errors.
    """

    coefficients: np.ndarray
    errors: np.ndarray
    deviation: np.ndarray
    trust: np.ndarray
    score: np.ndarray

    def __getitem__(self, index: int | tuple) -> "Regression":
        return Regression(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def scale(self) -> np.ndarray:
        """What to divide the residuals by, to get this fit from plain least squares."""
        return self.deviation / np.sqrt(np.maximum(self.trust, 1e-12))


def noise_shapes(level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How noise may vary with the level, from proportional to constant, and each one's rarity."""
    floors = np.geomspace(level.min(), level.max(), 5)[1:-1]
    shapes = [level, *(np.hypot(level, floor) for floor in floors)]
    shapes += [np.sqrt(level) * np.sqrt(level.max()), np.full_like(level, level.max())]
    return np.array(shapes), np.array([0.0, 4, 4, 4, 4, 3])


def least_squares(
    design: np.ndarray, y: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coefficients, residuals in units of `scale`, and the coefficients' errors in those units."""
    with np.errstate(all="ignore"):
        x, units = _normalised(design, scale)
        inverse, target = np.linalg.pinv(x, rcond=1e-15), y / scale
        solution = _times(inverse, target)
        solution += _times(inverse, target - _times(x, solution))  # regains lost digits
        errors = np.linalg.norm(inverse, axis=-1) / units
        return solution / units, target - _times(x, solution), errors


def regress(design: np.ndarray, series: Series, level: np.ndarray, shape: np.ndarray) -> Regression:
    """Fits `design`, of shape `(..., points, columns)`, with noise proportional to `shape`."""
    with np.errstate(all="ignore"):
        problem = _Problem(design, series, level, shape)
        plain = problem.step(problem.start())
        if len(series.y) < MIN_POINTS_FOR_OUTLIERS:
            return plain
        fit = plain
        for _ in range(5):
            fit = problem.step(fit, cautious=True)
        for _ in range(4):
            fit = problem.step(fit)
    better = fit.score < plain.score
    pairs = ((getattr(fit, f.name), getattr(plain, f.name)) for f in fields(fit))
    return Regression(*(np.where(better.T, a.T, b.T).T for a, b in pairs))


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _normalised(design: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted columns of at most 1, since `2**n` and `1` differ by more than floats can square."""
    x = np.nan_to_num(design / scale[..., None])
    units = np.abs(x).max(axis=-2)
    units = np.where(units > 0, units, 1.0)
    return x / units[..., None, :], units


class _Problem:
    """Expectation-maximisation for normal noise mixed with a few wild, mostly slow, values."""

    def __init__(
        self, design: np.ndarray, series: Series, level: np.ndarray, shape: np.ndarray
    ) -> None:
        self.x, self.units = _normalised(design, shape)
        self.y, self.level, self.shape = series.y / shape, level / shape, shape
        # A count may have been rounded, so a closer fit than that is no better.
        rounding = 12**-0.5 if series.whole else 1e-9 * level
        self.floor = np.maximum(PRECISION * np.minimum(level, np.ptp(level)), rounding) / shape
        self.points, self.columns = self.x.shape[-2:]

    def start(self) -> Regression:
        ones = np.ones(self.x.shape[:-1])
        return self._solve(ones, ones, ones)

    def step(self, fit: Regression, cautious: bool = False) -> Regression:
        residuals = self.y - _times(self.x, fit.coefficients * self.units)
        deviation, trust = fit.deviation / self.shape, fit.trust
        if cautious:  # the median finds the noise while outliers still inflate the mean
            rank = min((self.points + self.columns) // 2, self.points - 1)
            spread = 1.2 * np.sort(np.abs(residuals), axis=-1)[..., rank, None]
            deviation = np.maximum(spread, self.floor)
            trust = 1 / (1 + (residuals / deviation / 2) ** 4)
        elif not (trust == 1).all():
            usual, wild = self._log_densities(residuals, deviation)
            trust = np.exp(usual - np.logaddexp(usual, wild))
        return self._solve(np.nan_to_num(trust), deviation, trust / deviation**2)

    def _solve(self, trust: np.ndarray, deviation: np.ndarray, weights: np.ndarray) -> Regression:
        weighted = self.x.swapaxes(-1, -2) * np.nan_to_num(weights)[..., None, :]
        gram = weighted @ self.x
        norms = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1)) + 1e-150
        outer = norms[..., None] * norms[..., None, :]
        correlation = np.nan_to_num(gram / outer) + 1e-14 * np.eye(self.columns)
        inverse = np.linalg.inv(correlation)
        solution = _times(inverse / outer, _times(weighted, self.y))
        residuals = self.y - _times(self.x, solution)

        freedom = np.maximum(trust.sum(axis=-1) - self.columns, 0.5)
        spread = np.sqrt((trust * residuals**2).sum(axis=-1) / freedom)
        updated = np.maximum(spread[..., None], self.floor)
        inflation = np.diagonal(inverse, axis1=-2, axis2=-1)
        errors = np.sqrt(inflation) / norms * (updated / deviation).max(axis=-1, keepdims=True)

        usual, wild = self._log_densities(residuals, updated)
        mixed = np.logaddexp(usual, wild) if self.points >= MIN_POINTS_FOR_OUTLIERS else usual
        score = -2 * (mixed - np.log(self.shape)).sum(axis=-1) + np.log(freedom)
        score += np.linalg.slogdet(correlation)[1] + np.log(inflation).sum(axis=-1)
        score = np.where(np.isfinite(score), score, np.inf)
        return Regression(
            solution / self.units, errors / self.units, updated * self.shape, trust, score
        )

    def _log_densities(
        self, residuals: np.ndarray, deviation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        usual = -0.5 * (residuals / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))
        width = self.level + 3 * deviation
        share = OUTLIER_SHARE * np.where(residuals > 0, 1.7, 0.3)
        wild = np.log(share / (np.pi * width)) - np.log1p((residuals / width) ** 2)
        return usual + np.log1p(-OUTLIER_SHARE), wild
