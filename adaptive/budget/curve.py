"""A time as a function of one size, plus linear terms, learned by a Kalman filter."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

Points = Sequence[tuple[int, float]]

KNOTS_PER_DOUBLING = 4
# How wrong a start-up curve may be, relative to its values: as a whole, between sizes a few doublings apart, and at
# one size alone.
SCALE_ERROR, SHAPE_ERROR, KNOT_ERROR = 0.5, 0.25, 0.015
SHAPE_DOUBLINGS = 1.5
# Doubt returns with each step learned from, as this share of the above. So no size is ruled out for good.
DRIFT = 2e-6
DRIFT_EVERY = 16
SCALE_DRIFT = 1e-4
SURPRISES_FOR_A_CHANGE = 4
SHORTEST_MS = 1e-3


def knots_for(points: Points, graph_limit: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Captured sizes stay as they are. Above them nothing pads, so knots are added for the curve to bend at."""
    sizes, times = np.array(points, float).T
    padded = sizes <= graph_limit
    first = int(sizes[padded].max(initial=0)) + 1
    if first > largest:
        return sizes, times
    steps = np.arange(math.ceil(KNOTS_PER_DOUBLING * math.log2(largest)) + 1)
    grid = np.round(2 ** (steps / KNOTS_PER_DOUBLING))
    free = np.unique(np.r_[first, grid[(grid > first) & (grid < largest)], sizes[~padded], largest])
    # Leaving the graphs is a jump, so the sizes below it say nothing about those above.
    known = ~padded if (~padded).any() else padded
    slope = max(0.0, (times[-1] - times[-2]) / (sizes[-1] - sizes[-2])) if len(sizes) > 1 else 0.0
    values = np.interp(free, sizes[known], times[known]) + slope * np.maximum(free - sizes[-1], 0)
    return np.r_[sizes[padded], free], np.r_[times[padded], values]


class Curve:
    """time = f(size) + coefficients . terms. Up to `graph_limit`, f is a staircase: sizes pad up to the next knot."""

    def __init__(
        self,
        points: Points,
        graph_limit: int,
        largest: int,
        coefficients: Sequence[float] = (),
        coefficient_errors: Sequence[float] = (),
        least_error_ms: float = 0.0,
    ) -> None:
        sizes, times = knots_for(points, graph_limit, largest)
        self.sizes = sizes.astype(int)
        self._size_list: list[int] = self.sizes.tolist()
        self._graph_limit = graph_limit
        self.weights = np.r_[times, coefficients]
        self.times, self.coefficients = self.weights[: len(sizes)], self.weights[len(sizes) :]
        self.visits = np.zeros(len(sizes))
        self._coefficient_errors, self._least_error_ms = np.array(coefficient_errors), least_error_ms
        doublings = np.subtract.outer(np.log2(sizes), np.log2(sizes)) / SHAPE_DOUBLINGS
        same_side = np.equal.outer(sizes <= graph_limit, sizes <= graph_limit)
        self._relative_doubt = (
            SCALE_ERROR**2
            + SHAPE_ERROR**2 * (1 + np.abs(doublings)) * np.exp(-np.abs(doublings)) * same_side
            + KNOT_ERROR**2 * np.eye(len(sizes))
        )
        self._covariance = self._doubt()
        self._noise = 0.03**2  # Relative variance of one step's time.
        self._lessons = self._surprises = 0

    def _doubt(self) -> np.ndarray:
        scale, knots = np.maximum(self.times, self._least_error_ms), len(self.times)
        doubt = np.diag(np.r_[np.zeros(knots), self._coefficient_errors**2])
        doubt[:knots, :knots] = self._relative_doubt * np.outer(scale, scale)
        return doubt

    def _locate(self, size: float) -> tuple[int, float]:
        """The knot at or above `size`, and the weight of the one below it."""
        above = min(bisect.bisect_left(self._size_list, size), len(self._size_list) - 1)
        high = self._size_list[above]
        if above == 0 or high <= self._graph_limit:
            return above, 0.0
        return above, (high - size) / (high - self._size_list[above - 1])

    def at(self, size: float) -> float:
        above, below_weight = self._locate(size)
        return self.times.item(above) * (1 - below_weight) + self.times.item(above - 1) * below_weight

    def table(self, largest: int) -> np.ndarray:
        """For each size from 0."""
        return np.maximum([self.at(size) for size in range(largest + 1)], SHORTEST_MS)

    def between(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        """`low`, `high` and the knots between them, with their times. The best size is always near one of them."""
        if low == high:
            return np.array([low]), np.array([self.at(low)])
        inner = slice(bisect.bisect_right(self._size_list, low), bisect.bisect_left(self._size_list, high))
        sizes = np.array([low, *self._size_list[inner], high])
        return sizes, np.concatenate(((self.at(low),), self.times[inner], (self.at(high),)))

    def linear(self, terms: Sequence[float]) -> float:
        return sum(map(float.__mul__, self.coefficients.tolist(), map(float, terms)))

    def predict(self, size: float, terms: Sequence[float] = ()) -> float:
        return max(self.at(size) + self.linear(terms), SHORTEST_MS)

    def features(self, sizes: Sequence[float], terms: Sequence[float | np.ndarray]) -> np.ndarray:
        """A row for each size. A term is one value for all, or one for each."""
        rows = np.zeros((len(sizes), len(self.weights)))
        for row, (above, below_weight) in enumerate(map(self._locate, sizes)):
            rows[row, above - 1], rows[row, above] = below_weight, 1 - below_weight
        for column, term in enumerate(terms, len(self.times)):
            rows[:, column] = term
        return rows

    def deviation(self, features: np.ndarray) -> np.ndarray:
        """The standard error of each row of `features` times the weights."""
        return np.sqrt(np.maximum(((features @ self._covariance) * features).sum(axis=-1), 0))

    def learn(self, size: float, terms: Sequence[float], measured_ms: float) -> None:
        features = self.features([size], terms)[0]
        spread = self._covariance @ features
        doubt, predicted = float(features @ spread), float(features @ self.weights)
        error, level = measured_ms - predicted, max(min(predicted, measured_ms), measured_ms / 10, SHORTEST_MS)
        noise = self._noise * level**2
        is_surprise = error**2 > 9 * (doubt + noise)
        # A step can be slow by accident but never fast by accident, so the slower it is, the less it counts.
        gain = spread / (doubt + noise + (max(error, 0) / 2) ** 2)
        self.weights += gain * error
        self._covariance -= gain[:, None] * spread
        self.visits[self._locate(size)[0]] += 1
        if doubt < noise and error < 0:  # From fast steps alone, or frequent stalls would drown out every lesson.
            self._noise = max(self._noise + 0.04 * (min(error**2 / level**2, 9 * self._noise) - self._noise), 0.003**2)

        direction = (1 if error > 0 else -1) if is_surprise else 0
        self._surprises = self._surprises + direction if self._surprises * direction > 0 else direction
        self._lessons += 1
        if abs(self._surprises) >= SURPRISES_FOR_A_CHANGE:
            self._surprises = 0
            self._covariance += self._doubt() * min(1.0, (error / level) ** 2)
        elif self._lessons % DRIFT_EVERY == 0:
            drift = DRIFT * self._doubt() + SCALE_DRIFT * np.outer(self.weights, self.weights)
            self._covariance = (self._covariance + self._covariance.T) / 2 + DRIFT_EVERY * drift
