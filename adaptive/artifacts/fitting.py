"""Refits a confidence head, or its temperatures. Only drafts that got a verdict are used: a trimmed one has none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit

from adaptive.artifacts.head import Head
from adaptive.artifacts.samples import Samples
from adaptive.artifacts.scoring import Scores, calibration_error, confidences_of, logits_of, score
from adaptive.errors import Refusal

MIN_SAMPLES, MIN_REQUESTS, MIN_OF_EACH_CLASS = 500, 5, 25
HELD_OUT_EVERY = 5  # Requests.
ROWS_AT_ONCE = 256  # So that they stay in the processor's cache in float32.
# How firmly each weight is held to the current head's, in units of its feature's spread. Tried in turn.
RIDGES = (1e5, 2e4, 5e3, 1500, 500, 150, 50)
ITERATIONS = 20
# SGLang's choices for the DSpark paper's sequential temperature scaling.
TEMPERATURES, SCALING_BINS = np.geomspace(0.1, 10, 41), 15


@dataclass(frozen=True)
class Fit:
    head: Head
    before: Scores  # Both on requests that were held out.
    after: Scores


def check(samples: Samples) -> None:
    """`samples` need no features."""
    passed, requests = samples.passed[samples.judged], len(np.unique(samples.request))
    if len(passed) < MIN_SAMPLES or requests < MIN_REQUESTS:
        raise Refusal(
            f"Too few samples: {len(passed)} verdicts from {requests} requests, where {MIN_SAMPLES} from "
            f"{MIN_REQUESTS} are needed. "
            "Sample for longer, under more traffic, or under a policy that verifies drafts."
        )
    if min(passed.sum(), (~passed).sum()) < MIN_OF_EACH_CLASS:
        verdict = "accepted" if passed.mean() > 0.5 else "rejected"
        raise Refusal(
            f"Nearly every draft was {verdict}, so there is nothing to tell apart. Sample more varied traffic."
        )


def verdicts_of(chunks: list[Samples]) -> Samples:
    return Samples.join([replace(chunk, features=np.zeros((len(chunk), 0), np.uint16)) for chunk in chunks])


def _held_out(requests: np.ndarray) -> np.ndarray:
    """By request, since one request's drafts resemble each other."""
    return np.unique(requests, return_inverse=True)[1] % HELD_OUT_EVERY == 0


class _Regression:
    """logit = scale * the current logit + offset + a correction that is linear in the standardised features.

    Only the correction is penalised, so a head that ranks well but is miscalibrated is mended by few samples.
    """

    def __init__(self, current: Head, chunks: list[Samples], passed: np.ndarray) -> None:
        self._current, self._passed = current, passed
        self._blocks = [
            block
            for chunk in chunks
            for block in torch.from_numpy(chunk.features).view(torch.bfloat16).split(ROWS_AT_ONCE)
        ]
        self._has_bias = "bias" in current.tensors
        moments = np.zeros((2, self._blocks[0].shape[1]))
        for _, features in self._in_float32():
            moments += features.sum(0).numpy(), features.square_().sum(0).numpy()
        mean, square = moments / len(passed)
        self._centre = mean * self._has_bias
        self._spread = np.sqrt(np.maximum(square - self._centre**2, 0) + 1e-6 * square.mean())
        self._weight, self._bias = (
            current.tensors["weight"][0].astype(float),
            float(current.tensors.get("bias", [0])[0]),
        )
        self._unit = 1.0
        self._unit = max(float(np.abs(self.logits(np.r_[1, 0, 0 * mean])).mean()), 1e-3)

    def _in_float32(self) -> Iterator[tuple[slice, torch.Tensor]]:
        """All through one buffer. A new one for each block would fragment the heap by twice the samples' size."""
        buffer, first = torch.empty(ROWS_AT_ONCE, self._blocks[0].shape[1]), 0
        for block in self._blocks:
            yield slice(first, first + len(block)), buffer[: len(block)].copy_(block)
            first += len(block)

    def _unpack(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        correction, scale = x[2:] / self._spread, x[0] / self._unit
        return scale * self._weight + correction, scale * self._bias + self._has_bias * x[1] - correction @ self._centre

    def head(self, x: np.ndarray) -> Head:
        weight, bias = self._unpack(x)
        tensors = {"weight": weight[None], "bias": np.array([bias])} if self._has_bias else {"weight": weight[None]}
        return replace(self._current, tensors={role: values.astype(np.float32) for role, values in tensors.items()})

    def logits(self, x: np.ndarray) -> np.ndarray:
        weight, bias = self._unpack(x)
        weights = torch.from_numpy(weight).float()
        return torch.cat([features @ weights for _, features in self._in_float32()]).numpy() + bias

    def solve(self, start: np.ndarray, used: np.ndarray, ridge: float) -> np.ndarray:
        passed, counted = torch.from_numpy(self._passed).float(), torch.from_numpy(used).float()
        # Steps in these units suit the penalised and the free parameters alike.
        units = 1 / np.sqrt(0.2 * used.sum() + ridge * (np.arange(len(start)) >= 2))

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            x = scaled * units
            weight, bias = self._unpack(x)
            weights, by_weight, logits = torch.from_numpy(weight).float(), torch.zeros(len(weight)), []
            for rows, features in self._in_float32():
                logits.append(features @ weights + bias)
                by_weight.addmv_(features.T, (logits[-1].sigmoid() - passed[rows]) * counted[rows])
            z, gradient = torch.cat(logits).double().numpy(), by_weight.double().numpy()
            by_bias = float((expit(z) - self._passed) @ used)
            by_scale = (gradient @ self._weight + by_bias * self._bias) / self._unit
            by_correction = (gradient - by_bias * self._centre) / self._spread + ridge * x[2:]
            loss = _log_loss(z, self._passed) @ used + ridge / 2 * x[2:] @ x[2:]
            return loss, np.r_[by_scale, by_bias * self._has_bias, by_correction] * units

        return (
            minimize(
                objective, start / units, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "ftol": 1e-5}
            ).x
            * units
        )


def _log_loss(logits: np.ndarray, passed: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - logits * passed


def _confidences(head: Head, chunks: list[Samples]) -> np.ndarray:
    return np.concatenate([confidences_of(head, chunk) for chunk in chunks])


def fit_head(current: Head, chunks: list[Samples]) -> Fit:
    """The chunks are never joined, which would double the memory. The result has no temperatures."""
    check(verdicts := verdicts_of(chunks))
    held_out, passed = _held_out(verdicts.request) & verdicts.judged, verdicts.passed
    regression, x = _Regression(current, chunks, passed), np.zeros(2 + current.tensors["weight"].shape[1])
    tried: list[tuple[float, float, np.ndarray, np.ndarray]] = []
    for ridge in RIDGES:
        x = regression.solve(x, verdicts.judged & ~held_out, ridge)
        logits = regression.logits(x)[held_out]
        tried.append((_log_loss(logits, passed[held_out]).mean(), ridge, x, logits))
        if len(tried) > 1 and tried[-1][0] > tried[-2][0]:
            break
    _, ridge, x, logits = min(tried, key=lambda attempt: attempt[0])
    before = score(_confidences(current, chunks)[held_out], passed[held_out])
    return Fit(
        regression.head(regression.solve(x, verdicts.judged, ridge)), before, score(expit(logits), passed[held_out])
    )


def _temperatures(logits: np.ndarray, judged: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """Of whole blocks, [blocks, K]. Each in turn minimises the calibration error of the survival up to it."""
    temperatures, survival = np.ones(logits.shape[1], np.float32), np.ones(len(logits))
    for k in range(logits.shape[1]):
        if judged[:, k].sum() >= MIN_OF_EACH_CLASS:
            errors = [
                calibration_error(survival * expit(logits[:, k] / t), passed[:, k], SCALING_BINS) for t in TEMPERATURES
            ]
            temperatures[k] = TEMPERATURES[np.argmin(errors)]
        survival = survival * expit(logits[:, k] / temperatures[k])
    return temperatures


def fit_temperatures(current: Head, chunks: list[Samples], positions: int) -> Fit:
    """`chunks` hold whole blocks."""
    check(verdicts := verdicts_of(chunks))
    logits, held_out = np.concatenate([logits_of(current, chunk) for chunk in chunks]), _held_out(verdicts.request)

    def fitted(rows: np.ndarray) -> Head:
        blocks = (column[rows].reshape(-1, positions) for column in (logits, verdicts.judged, verdicts.passed))
        return replace(current, tensors={**current.tensors, "temperatures": _temperatures(*blocks)})

    scored = held_out & verdicts.judged
    before, after = (
        score(_confidences(head, chunks)[scored], verdicts.passed[scored]) for head in (current, fitted(~held_out))
    )
    return Fit(fitted(np.ones_like(held_out)), before, after)
