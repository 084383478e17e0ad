"""How well confidences foretell verdicts."""

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from adaptive.artifacts.head import Head
from adaptive.artifacts.samples import Samples

BINS = 10
Scores = dict[str, float | int | None]


def logits_of(head: Head, samples: Samples) -> np.ndarray:
    """Before any temperature."""
    return samples.values() @ head.tensors["weight"][0] + head.tensors.get("bias", np.zeros(1))[0]


def confidences_of(head: Head, samples: Samples) -> np.ndarray:
    temperatures = head.tensors["temperatures"][samples.position] if "temperatures" in head.tensors else 1
    return expit(logits_of(head, samples) / temperatures)


def reliability(confidences: np.ndarray, passed: np.ndarray, bins: int = BINS) -> np.ndarray:
    """For each of equal bins of confidence: the count, the sum of confidences, and the count accepted."""
    index = np.minimum(confidences * bins, bins - 1).astype(int)
    return np.array([np.bincount(index, weights, bins) for weights in (None, confidences, passed)])


def calibration_error(confidences: np.ndarray, passed: np.ndarray, bins: int = BINS) -> float:
    _, expected, accepted = reliability(confidences, passed, bins)
    return float(np.abs(accepted - expected).sum() / len(passed))


def score(confidences: np.ndarray, passed: np.ndarray) -> Scores:
    accepted, rejected = int(passed.sum()), int((~passed).sum())
    ranks = rankdata(confidences)[passed].sum() - accepted * (accepted + 1) / 2
    return {
        "samples": len(passed),
        "auc": float(ranks / accepted / rejected) if accepted and rejected else None,
        "calibration_error": calibration_error(confidences, passed) if len(passed) else None,
        "brier": float(((confidences - passed) ** 2).mean()) if len(passed) else None,
    }
