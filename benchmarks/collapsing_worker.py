"""A worker whose drafts go wrong while a file exists, as after a silent fault in the drafter. The head can't tell."""

import os
from pathlib import Path

from adaptive.engine.cpu.worker import TorchCpuWorker


class CollapsingWorker(TorchCpuWorker):
    """If the file holds a number, the head then reports that confidence for every draft."""

    def compile_or_warm_up_model(self):
        result = super().compile_or_warm_up_model()
        speculator, switch = self.model_runner.speculator, Path(os.environ["COLLAPSE_SWITCH"])
        propose = speculator.propose

        def spoiled(*args, **kwargs):
            drafts = propose(*args, **kwargs)
            if switch.exists():
                drafts.bitwise_xor_(1)
                if confidence := switch.read_text():
                    speculator.draft_token_confidence_probs.fill_(float(confidence))
            return drafts

        speculator.propose = spoiled
        return result
