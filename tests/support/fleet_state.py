"""Small pieces of control-plane state, for tests that need no engine."""

from adaptive.artifacts.fingerprint import EngineIdentity, HeadShape
from adaptive.rollout.messages import Report
from adaptive.rollout.revision import Revision

ENGINE = EngineIdentity(
    model="target",
    draft="draft",
    method="dspark",
    positions=3,
    head=HeadShape(digest="ab" * 32, width=4, has_bias=False),
    device="cpu",
    tensor_parallel_size=1,
    expert_parallel=False,
    vllm_version="0.36.0",
    max_requests=8,
    graph_limit=0,
)


def report(name="a", policy="learned", **fields):
    return Report(**{"replica": name, "engine": ENGINE, "running": Revision(policy=policy), **fields})
