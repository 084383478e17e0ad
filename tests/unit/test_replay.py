import json

import numpy as np
import pytest
import yaml

from adaptive.artifacts.trace import read_trace
from adaptive.bench.blocks import load_blocks
from adaptive.bench.prompts import load_prompts
from adaptive.bench.report import ratio
from adaptive.bench.scenario import BUILT_IN, Acceptance, load_scenario
from adaptive.errors import Refusal
from tests.support.servers import adaptive

SCENARIO = """costs:
  verify_curve: [[1, 10], [64, 73]]
  draft_curve: [[1, 2]]
acceptance:
  trace: trace.jsonl
noise: 0
steps: 100
warm_up_steps: 0
concurrency: [1, 4]
"""
TRACE = '{"confidences": [0.9, 0.8, 0.1], "accepted": 2}\n' * 3


def test_the_command_gives_what_can_be_worked_out_by_hand(tmp_path):
    (tmp_path / "s.yaml").write_text(SCENARIO)
    (tmp_path / "trace.jsonl").write_text(TRACE)
    report = json.loads(adaptive("replay", tmp_path / "s.yaml", "--json", "--plot", tmp_path / "p.png").stdout)
    results = {(result["arm"], result["load"]): result for result in report["results"]}
    assert report["label"] == "simulated"
    assert report["best_fixed"] == [{"load": 1, "arm": "fixed:2"}, {"load": 4, "arm": "fixed:2"}]
    assert results["off", 4]["tokens_per_second"]["mean"] == pytest.approx(4 / 0.013)
    # The first step has no drafts yet.
    assert results["fixed:2", 1]["tokens_per_second"]["mean"] == pytest.approx((1 + 99 * 3) / (0.012 + 99 * 0.014))
    assert [rate["mean"] for rate in results["fixed:3", 1]["acceptance_by_position"]] == [1, 1, 0]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_generated_blocks_have_the_stated_rates(tmp_path):
    rates = [0.9, 0.5, 0.7]
    blocks = load_blocks(Acceptance(rates=rates, head_rates=[0.95] * 3), tmp_path, seed=0)
    assert [(blocks.accepted > k).mean() for k in range(3)] == pytest.approx(np.cumprod(rates), abs=0.01)
    assert blocks.confidences[:, 0].mean() == pytest.approx(0.95, abs=0.01)


def test_intervals_are_students():
    estimate = ratio([9, 10, 11], [1, 1, 1])
    assert (estimate.mean, estimate.margin) == pytest.approx((10, 4.303 / 3**0.5), abs=1e-3)


@pytest.mark.parametrize("path", sorted(BUILT_IN.glob("*.yaml")), ids=lambda path: path.stem)
def test_built_in_scenarios_load(path):
    assert load_scenario(path).description


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[64, 73]", "[1, 73]", "s.yaml:2: costs.verify_curve: sizes must increase, but 1 follows 1"),
        ("[[1, 2]]", "[[1, -2]]", "s.yaml:3: costs.draft_curve.0.1: Input should be greater than or equal to 0"),
        ("[[1, 2]]", "[[1, .nan]]", "s.yaml:3: costs.draft_curve.0.1: Input should be"),
        (
            "trace: trace.jsonl",
            "rates: [75, 60]",
            "s.yaml:5: acceptance.rates.0: Input should be less than or equal to 1",
        ),
        ("trace: trace.jsonl", "spread: 1", "s.yaml:4: acceptance: give either trace or rates"),
        ("noise", "nose", "s.yaml:6: nose: unknown key; did you mean noise?"),
        ("[1, 4]", "[1, 99999]", "s.yaml:9: concurrency.1: Input should be less than or equal to 1024"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(SCENARIO.replace(old, new))
    with pytest.raises(Refusal) as refusal:
        load_scenario(tmp_path / "s.yaml")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"confidences": [0.5], "accepted": 1}', ":4: 1 confidences, but the first block has 3"),
        ('{"confidences": [0.5, 0.5, NaN], "accepted": 1}', ":4: confidences.2"),
        ('{"confidences": [0.5, 0.5, 0.5], "accepted": 4}', ":4: accepted is 4"),
        ('{"confidences": [0.5, 0.', ":4: not one JSON object"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, line, message):
    (tmp_path / "t").write_text(TRACE + line)
    with pytest.raises(Refusal, match=message):
        read_trace(tmp_path / "t")


def test_prompts_as_people_save_them(tmp_path):
    lines = ['{"prompt": "a\u2028é", "id": 1}', "", json.dumps({"messages": [{"role": "user", "content": "b"}]}), " "]
    (tmp_path / "p").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert [messages[0]["content"] for messages in load_prompts([tmp_path / "p"])] == ["a\u2028é", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"prompt": "a"}\n{"text": "b"}', 'p:2: give either "prompt" or "messages"'),
        (b'{"prompt": "a"}\n{"prompt": "caf\xe9"}', "p:2: not UTF-8"),
        (yaml.safe_dump(["a"]).encode(), "p:1: not one JSON object"),
        (b"\n", "the file is empty"),
    ],
)
def test_a_bad_prompt_file_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "p").write_bytes(content)
    with pytest.raises(Refusal, match=message):
        load_prompts([tmp_path / "p"])
