import pytest
import torch
from vllm.v1.worker.gpu.spec_decode.acceptance_estimator import OnlineAcceptanceEstimator

from tests.kernels.conftest import DRAFTS, SLOTS

KERNELS = ["_local_max_sumexp_kernel", "_predict_kernel", "_accumulate_kernel", "_refit_kernel"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
@pytest.mark.parametrize("whole_block", [False, True])
def test_the_online_estimator_predicts_and_refits_as_vllms(agree_within, batch, whole_block):
    logits = torch.randn(batch.num_reqs, DRAFTS, 20) * 3
    logits[0, 1] = -torch.inf

    def run():
        estimator, confidences = (
            OnlineAcceptanceEstimator(SLOTS, DRAFTS, torch.device("cpu")),
            torch.zeros(SLOTS, DRAFTS),
        )
        calls = [(logits[:, step], batch.idx_mapping, torch.tensor(step)) for step in range(DRAFTS)]
        if whole_block:
            steps = torch.arange(DRAFTS).repeat(batch.num_reqs)
            calls = [(logits.flatten(0, 1), batch.idx_mapping.repeat_interleave(DRAFTS), steps)]
        for call in calls:
            estimator.predict(*call, confidences, batch.temperature)
        estimator.step(batch.idx_mapping, batch.num_sampled, batch.num_rejected)
        sums = estimator.info.clone(), estimator.grad.clone(), estimator.counts.clone()
        estimator._refit()
        return confidences, estimator.features, estimator.valid, sums, estimator.slope, estimator.intercepts

    agree_within(KERNELS, run)
