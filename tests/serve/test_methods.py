"""Each drafting method through the whole stack, on tiny checkpoints."""

import json

import numpy as np
import pytest

from adaptive.artifacts.head import Head
from tests.support import engines
from tests.support.servers import ONE_THREAD, SMALL_ENGINE, Server, wait_for, write_config
from tests.support.tiny_methods import METHODS

PROMPTS = [[1, 2, 3], [4, 4, 0, 7, 2] * 9, [5], [6, 1] * 4]
PROFILES = {"flat": [[1, 10], [128, 10.1]], "steep": [[1, 2], [128, 2560]]}


def generate(server, reference):
    """Returns the drafts verified and accepted meanwhile."""

    def counts():
        (own,) = server.admin.request("GET", "/benchmark/counts").json().values()
        return np.array([own["verified_tokens"][0], own["accepted_tokens"][0]])

    before = counts()
    reply = server.complete(PROMPTS, max_tokens=60, temperature=0, ignore_eos=True, return_token_ids=True)
    engines.assert_greedy(reference, PROMPTS, [choice["token_ids"] for choice in reply.json()["choices"]])
    return counts() - before


@pytest.mark.parametrize("method", METHODS)
def test_a_method_is_lossless_reports_and_follows_a_profile(tmp_path, method):
    model, speculation, reference = METHODS[method](tmp_path)
    config = {"model": model, **ONE_THREAD, "speculation": speculation, "engine": SMALL_ENGINE}
    with Server(tmp_path, write_config(tmp_path, config)) as server:
        generate(server, reference)
        for name, curve in PROFILES.items():
            content = json.dumps({"verify_curve": curve, "draft_curve": [[1, 0.01]]}).encode()
            server.admin.artifact("PUT", "profile", name, content)
        for policy in ("learned", "stock"):
            server.run("rollout", "start", "--policy", policy, "--profile", "flat", "--now")
            verified, accepted = generate(server, reference)
            server.run("rollout", "start", "--profile", "steep", "--now")
            assert accepted > 0
            assert generate(server, reference)[0] < verified / 2
        wait_for(lambda: server.metric("adaptive_judged_accepted_tokens_total") > 0, 10, "the metrics")
        assert server.metric("adaptive_fallbacks_total") == 0

        (tmp_path / "head").write_bytes(Head({"weight": np.ones((1, 4))}).to_bytes())
        error = server.run("head", "add", tmp_path / "head", "--name", "other", expect=1)["error"]
        assert ("has no confidence head: it uses vLLM's online estimator" in error) == (method != "dspark")
