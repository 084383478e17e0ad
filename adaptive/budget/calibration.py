"""Online calibration: acceptance at position k is sigmoid(slope_k * logit(confidence) + intercept_k)."""

import numpy as np

from adaptive.budget.steps import labels

EPSILON = 1e-5
# How wrong a head may be: at all positions together, and at one alone.
SLOPE_ERRORS, INTERCEPT_ERRORS = (0.3, 0.1), (1.0, 0.3)
# The share of that doubt which returns with each label. The shared intercept then remembers about 500 of them.
DRIFT = 2e-5
SURPRISE = 3.5  # Standard errors between predicted and real acceptance, past which the past is distrusted.
LARGEST_MOVE = 1.5
SLOPE_RANGE, INTERCEPT_RANGE = (0.02, 4.0), (-7.0, 7.0)


def logit(confidences: np.ndarray) -> np.ndarray:
    clipped = np.minimum(np.maximum(confidences, EPSILON), 1 - EPSILON)
    return np.log(clipped / (1 - clipped))


def calibrated(logits: np.ndarray, slopes_and_intercepts: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-(logits * slopes_and_intercepts[0] + slopes_and_intercepts[1])))


class Calibration:
    """An extended Kalman filter. Positions share most of their error, so those rarely verified follow the others."""

    def __init__(self, positions: int) -> None:
        self._identity = np.repeat([[1.0], [0.0]], positions, axis=1)
        self.parameters = self._identity.astype(np.float32)  # Slopes, then intercepts. Replaced, never changed.
        slopes, intercepts = (
            shared**2 + own**2 * np.eye(positions) for shared, own in (SLOPE_ERRORS, INTERCEPT_ERRORS)
        )
        self._doubt = np.block([[slopes, 0 * slopes], [0 * slopes, intercepts]])
        self._covariance = self._doubt.copy()
        self._lowest, self._highest = np.array([SLOPE_RANGE, INTERCEPT_RANGE]).T[:, :, None]
        slope, intercept = np.arange(2 * positions).reshape(2, -1)
        self._cells = np.r_[slope, slope, intercept, intercept], np.r_[slope, intercept, slope, intercept]
        self._excess = self._excess_variance = 0.0
        self.surprise = 0.0  # In standard errors; positive when acceptance beats the prediction.

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return calibrated(logits, self.parameters)

    def learn(self, logits: np.ndarray, verified: np.ndarray, accepted: np.ndarray, age: float) -> None:
        """`age` is the time since the last lesson, counted in labels."""
        judged, passed = labels(verified, accepted, logits.shape[1])
        predicted = self.probabilities(logits) * judged
        residual, weight = passed - predicted, predicted * (1 - predicted)
        weighted = weight * logits
        terms = np.array([residual * logits, residual, weighted * logits, weighted, weighted, weight])
        sums = np.ones(len(logits), np.float32) @ terms

        self._excess = 0.7 * self._excess + float(sums[1].sum())
        self._excess_variance = 0.7**2 * self._excess_variance + float(sums[5].sum())
        self.surprise = self._excess / (self._excess_variance + 0.5) ** 0.5
        forgotten = min(DRIFT * age + 0.5 * (abs(self.surprise) > SURPRISE), 1.0)
        if abs(self.surprise) > SURPRISE:
            self._excess = self._excess_variance = 0.0
        covariance = self._covariance + forgotten * (self._doubt - self._covariance)

        information = np.zeros_like(covariance)
        information[self._cells] = sums[2:].ravel()
        self._covariance = np.linalg.solve(np.eye(len(covariance)) + covariance @ information, covariance)
        move = (self._covariance @ sums[:2].ravel()).reshape(2, -1)
        move *= LARGEST_MOVE / max(LARGEST_MOVE, np.abs(move).max())
        moved = self.parameters + move + min(DRIFT * age, 1.0) / 2 * (self._identity - self.parameters)
        self.parameters = np.minimum(np.maximum(moved, self._lowest), self._highest).astype(np.float32)
