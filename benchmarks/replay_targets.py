"""Simulated: `learned` beside `stock` and `oracle` on every built-in scenario, and the time of a full sweep."""

import json
import time

import torch

from adaptive.bench.replay import Replay
from adaptive.bench.scenario import BUILT_IN, load_scenario
from benchmarks.common import target
from tests.support.servers import adaptive

WRONG_TABLE = {1: 1.0, 64: 1.1, 128: 1.25, 256: 1.25}
OVER_STOCK = {
    "accurate-table": dict.fromkeys([1, 2, 4, 8, 16, 32, 64, 128, 256], 0.99),
    "wrong-table": WRONG_TABLE,
    "wrong-table-strong-draft": WRONG_TABLE,
    "collapse": {128: 2, 256: 2},
    "long-context": {8: 2},
}


def main():
    torch.set_num_threads(1)
    for path in sorted(BUILT_IN.glob("*.yaml")):
        report = Replay(load_scenario(path), path).run(["learned", "stock", "oracle"])
        over = {
            arm: {c: report.speeds(c)["learned"] / report.speeds(c)[arm] for c in report.loads}
            for arm in ("stock", "oracle")
        }
        print(path.stem, "over stock:", ", ".join(f"{ratio:.3f} at {load}" for load, ratio in over["stock"].items()))
        for load, least in OVER_STOCK.get(path.stem, {}).items():
            if over["stock"][load] < least or len(OVER_STOCK[path.stem]) < 5:
                target(f"  over stock at {load}", over["stock"][load], at_least=least)
        target("  least over oracle", min(over["oracle"].values()), at_least=0.97)
    began = time.perf_counter()
    results = json.loads(adaptive("replay", "accurate-table", "--json").stdout)["results"]
    target(f"seconds for a sweep of {len(results)} points", time.perf_counter() - began, at_most=60)


if __name__ == "__main__":
    main()
