import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adaptive.errors import Refusal
from adaptive.metrics.journal import STEP
from adaptive.rollout import commands
from adaptive.rollout.machine import Observation, assignment, step
from adaptive.rollout.pairing import Pairing
from adaptive.rollout.revision import Revision
from adaptive.rollout.state import Artifact, Author, Phase, State
from adaptive.rollout.trial import Pair, judge
from tests.support.fleet_state import report

BASELINE = Revision()


def pairs(effect, count=40, binding=1.0):
    return tuple(Pair(effect + 0.01 * (-1) ** number, 8, 8, binding) for number in range(count))


class World:
    """Replicas that follow their assignments at once."""

    def __init__(self, **request):
        self.state, self.now, self.names = State(stable=BASELINE), 0.0, ["a", "b"]
        self.state.artifacts.append(Artifact(kind="head", name="h", digest="d1", size=1, fingerprint={}, added=0))
        self.do("start", commands.Start(**request or {"head": "h"}))

    def do(self, verb, *args):
        getattr(commands, verb)(self.state, Author("ann", self.now, "because"), *args)

    def tick(self, seconds=1, lost=(), frozen=False, **fields):
        self.now += seconds
        reports = {}
        for name in set(self.names) - set(lost):
            told = assignment(self.state, name)
            own = {
                "running": told.revision,
                "staged": frozenset(told.stage),
                "trial_run": told.trial_id and told.trial_id + "/x",
            }
            reports[name] = report(name, **own | fields)
        self.state = step(self.state, Observation(self.now, reports, frozenset(lost), frozen))
        return self.state.rollout.phase

    def running(self):
        return [assignment(self.state, name).revision != BASELINE for name in self.names]

    def reach(self, phase):
        while self.state.rollout.phase != phase:
            self.tick(10, pairs=() if phase == Phase.INCONCLUSIVE else pairs(0.1) * bool(self.state.rollout.canary))
        return self


def test_a_better_candidate_is_promoted_one_replica_at_a_time():
    world, seen = World().reach(Phase.PROMOTING), []
    while world.state.active:
        seen.append((world.tick(20), *world.running()))
    assert seen[:3] == [("promoting", True, False), ("promoting", True, True), ("watching", True, True)]
    assert world.state.stable.head == "d1"
    assert [event.what for event in world.state.history][1:] == ["trial", "promoting", "watching", "done"]
    assert "better: speed +10.5% (95% interval" in world.state.history[2].why


@pytest.mark.parametrize("phase", [Phase.TRIAL, Phase.PROMOTING, Phase.WATCHING])
@pytest.mark.parametrize(
    ("harm", "reason"), [({"faults": 1}, "error"), ({"stalled_seconds": 30}, "stalled"), ({"lost": ["a"]}, "was lost")]
)
def test_errors_stalls_and_crashes_undo_it(phase, harm, reason):
    world = World().reach(phase)
    world.tick()
    assert world.tick(**harm) == Phase.UNDONE
    assert reason in world.state.rollout.message
    assert world.running() == [False, False]


def test_a_refusal_fails_it_before_anything_runs():
    world = World()
    assert world.tick(staged=frozenset(), refusals={"d1": "Rank 1: no"}) == Phase.FAILED
    assert "Rank 1: no" in world.state.rollout.message
    assert world.running() == [False, False]


@pytest.mark.parametrize("phase", [phase for phase in Phase if phase not in (Phase.UNDONE, Phase.FAILED)])
def test_undo_works_from_every_phase_and_twice(phase):
    world = World().reach(phase)
    world.do("undo")
    once = world.state.model_copy(deep=True)
    world.do("undo")
    assert world.state == once
    assert world.running() == [False, False]
    assert (once.history[-1].who, once.history[-1].why) == ("ann", "because")


def test_a_second_rollout_is_refused_and_the_same_one_is_not():
    world = World()
    world.do("start", commands.Start(head="h"))
    with pytest.raises(Refusal, match="Rollout 1 is in its validating phase"):
        world.do("start", commands.Start(policy="off"))
    assert len(world.state.history) == 1


def test_a_trial_freezes_while_two_clusters_share_the_store():
    world = World().reach(Phase.TRIAL)
    world.tick()
    assert [world.tick(1000, frozen=True, pairs=pairs(0.1)) for _ in range(2)] == [Phase.TRIAL] * 2
    assert assignment(world.state, "a").candidate is None
    assert [world.tick(), world.tick()] == [Phase.TRIAL] * 2
    assert assignment(world.state, "a").candidate is not None


def test_a_canary_that_is_scaled_down_hands_the_trial_on():
    world = World().reach(Phase.TRIAL)
    world.tick()
    world.names.remove(world.state.rollout.canary)
    assert world.tick() == Phase.TRIAL
    assert world.state.rollout.canary == world.names[0]


def test_what_undo_needs_cannot_be_removed():
    world = World().reach(Phase.DONE)
    world.do("start", commands.Start(head="checkpoint", now=True))
    world.reach(Phase.DONE)
    with pytest.raises(Refusal, match="`undo` would need it"):
        world.do("remove_artifact", "head", "h")


EVENTS = st.one_of(
    st.sampled_from(sorted(commands.VERBS)).map(lambda verb: (verb,)),
    st.builds(
        lambda policy, now: ("start", commands.Start(policy=policy, now=now)),
        st.sampled_from(["off", "stock"]),
        st.booleans(),
    ),
    st.sampled_from(
        [
            {},
            {"seconds": 200},
            {"faults": 1},
            {"lost": ["a"]},
            {"frozen": True},
            {"pairs": pairs(0.1)},
            {"pairs": pairs(-0.1)},
        ]
    ),
)


@settings(max_examples=150)
@given(st.lists(EVENTS, max_size=25))
def test_any_course_of_events_leaves_a_consistent_fleet(events):
    world = World()
    for event in events:
        if isinstance(event, dict):
            world.tick(**event)
            continue
        with contextlib.suppress(Refusal):
            world.do(*event)
        once = world.state.model_copy(deep=True)
        with contextlib.suppress(Refusal):
            world.do(*event)
        assert world.state == once
    rollout = world.state.rollout
    assert State.model_validate_json(world.state.model_dump_json()) == world.state
    assert world.state.stable == (rollout.candidate if rollout.phase == Phase.DONE else rollout.baseline)
    assert sum(assignment(world.state, name).candidate is not None for name in world.names) <= 1
    world.do("undo")
    assert {assignment(world.state, name).revision for name in world.names} == {rollout.baseline}


@pytest.mark.parametrize(
    ("sample", "only_head", "outcome", "reason"),
    [
        (pairs(0.05), False, "better", "above zero"),
        (pairs(-0.01), False, "no worse", "margin of 2%"),
        (pairs(-0.05), False, "worse", "below zero"),
        (pairs(0.05, binding=0.01), True, "inconclusive", "hardly ever binds"),
        ((), False, "inconclusive", "too little traffic"),
    ],
)
def test_verdicts(sample, only_head, outcome, reason):
    verdict = judge(sample, is_last_look=True, only_head_differs=only_head)
    assert (verdict.outcome, verdict.windows) == (outcome, 2 * len(sample))
    assert reason in verdict.reason


def test_a_lighter_load_is_not_taken_for_a_gain():
    loads = np.random.default_rng(0).integers([10, 5], [20, 16], (100, 2)).tolist()
    sample = [
        Pair(np.log(before / after) + 0.01 * (-1) ** i, before, after, 1) for i, (before, after) in enumerate(loads)
    ]
    assert judge(sample, True, False).effect == pytest.approx(0, abs=0.005)


def test_pairs_compare_time_per_token_and_leave_out_what_does_not_count():
    steps = np.zeros(6, STEP)
    steps["window"], steps["arm"], steps["counts"] = [-1, 0, 0, 1, 1, 2], [0, 1, 1, 0, 0, 0], [1, 0, 1, 0, 1, 0]
    steps["requests"] = steps["sampling"] = [9, 5, 4, 3, 4, 9]
    steps["verify_ms"], steps["accepted"] = [99, 99, 30, 99, 20, 99], [0, 0, 8, 0, 0, 0]
    pairing = Pairing()
    for drained in np.split(steps, [2, 5]):
        pairing.add(drained)
    assert pairing.pairs == [Pair(round(np.log(20 / 10), 5), 3, 5, 0)]
