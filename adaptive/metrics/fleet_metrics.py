"""The controller's `/metrics`: every replica's, and what only the controller knows."""

from collections.abc import Iterator

from prometheus_client import Metric

from adaptive.artifacts.names import AUTO
from adaptive.metrics.replica_metrics import as_text, gauge
from adaptive.rollout.roster import Roster
from adaptive.rollout.state import Phase
from adaptive.rollout.status import Status


def _control_metrics(status: Status) -> Iterator[Metric]:
    replicas = status.replicas
    rows = [(replica.name, replica.state == "stale") for replica in replicas]
    yield gauge("replica_stale", "1 if the replica has stopped reporting. Its series then go.", ["replica"], rows)
    rows = [(replica.name, replica.state == "stalled") for replica in replicas]
    yield gauge("replica_stalled", "1 if the replica's engine has stopped answering.", ["replica"], rows)
    steered = [replica for replica in replicas if replica.desired and replica.state != "stale"]
    rows = [(replica.name, replica.running == replica.desired) for replica in steered]
    yield gauge("replica_on_desired_revision", "1 if the replica runs what it should.", ["replica"], rows)
    revisions = [
        (replica.name, role, view.revision, view.policy, view.head[:12], view.cost[:12], 1)
        for replica in steered
        for role, view in (("running", replica.running), ("desired", replica.desired))
        if view
    ]
    labels = ["replica", "role", "revision", "policy", "head", "profile"]
    yield gauge("revision_info", "The running and the desired revision.", labels, revisions)

    pinned = [replica for replica in steered if replica.running and replica.running.cost != AUTO]
    drifts = [(replica.name, replica.recent.get("cost_drift")) for replica in pinned]
    text = "Measured step time over a pinned profile's prediction, less one, in the last seconds."
    yield gauge("profile_drift_ratio", text, ["replica"], drifts)

    rollout = status.rollout
    rows = [(phase.value, bool(rollout and rollout.phase == phase)) for phase in Phase]
    yield gauge("rollout_phase", "1 for the phase of the latest rollout.", ["phase"], rows)
    yield gauge("rollout_phase_start_time_seconds", "When that phase began.", [], [[rollout and rollout.since]])
    verdict = rollout.verdict if rollout else None
    effects = (
        zip(("estimate", "low", "high"), (verdict.effect, *verdict.interval), strict=True)
        if verdict and verdict.interval
        else ()
    )
    yield gauge("trial_effect_ratio", "The candidate's speed over the baseline's, less one.", ["bound"], effects)
    yield gauge("controller_leader", "1 if this controller holds the store's lease.", [], [[status.is_leader]])


def scrape(roster: Roster, status: Status | None) -> bytes:
    """`status` is None until the store has been read."""
    families: dict[str, list[bytes]] = {}
    for member in roster.members.values():
        for name, (header, samples) in member.metrics.items():
            families.setdefault(name, [header]).append(samples)
    own = [gauge("store_up", "1 if the store answers.", [], [[bool(status and not status.store_error)]])]
    own += _control_metrics(status) if status else ()
    return b"".join([as_text(own), *(part for parts in families.values() for part in parts)])
