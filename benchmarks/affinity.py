"""CPU: the prefix-cache hit rate of conversations on several replicas of a tiny model, with and without affinity."""

import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.servers import SMALL_ENGINE, Server, write_config
from tests.support.tiny_models import save_target

REPLICAS, SESSIONS, TURNS, AT_ONCE = 3, 48, 6, 8


def converse(server, session):
    """Each turn sends all that went before, and 200 new tokens."""
    draw, text, usages = random.Random(session), "", []
    for _ in range(TURNS):
        text += "".join(draw.choices("abcdefgh", k=200))
        request, headers = {"prompt": text, "max_tokens": draw.randint(1, 8)}, {"x-session-id": str(session)}
        reply = server.http.post("/v1/completions", json=request, headers=headers).json()
        text += reply["choices"][0]["text"]
        usages.append((reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["usage"]["prompt_tokens"]))
    return usages


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, engine = Path(name), {**SMALL_ENGINE, "enable_prompt_tokens_details": True}
        config = {
            "model": save_target(folder / "model", False),
            "device": "cpu",
            "replicas": REPLICAS,
            "engine": engine,
        }
        for is_on in (False, True):
            path = write_config(folder, {**config, "ingress": {"session_affinity": is_on}})
            with Server(folder, path) as server, ThreadPoolExecutor(AT_ONCE) as pool:
                usages = [usage for own in pool.map(converse, [server] * SESSIONS, range(SESSIONS)) for usage in own]
            cached, total = map(sum, zip(*usages, strict=True))
            print(f"session_affinity {is_on}: {cached / total:.1%} of prompt tokens were cached", flush=True)


if __name__ == "__main__":
    main()
