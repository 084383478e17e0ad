"""Both stores, under the same tests."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from adaptive.artifacts.names import MAX_BLOB_BYTES
from adaptive.rollout import commands, control
from adaptive.rollout.kube_store import KubernetesStore
from adaptive.rollout.ledger import Ledger, digest_of
from adaptive.rollout.revision import Revision
from adaptive.rollout.state import Author, Phase
from adaptive.rollout.store import Conflict, StoreError
from tests.support.fleet_state import report
from tests.support.kubernetes import write_kubeconfig
from tests.support.servers import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Unverified HTTPS")
ANN = Author("ann", 0)


def test_compare_and_swap(open_store):
    first, second = open_store(), open_store()
    assert first.read() is None
    version = first.write("é".encode(), None)
    assert second.read() == (version, "é".encode())
    later = second.write(b"2", version)
    for stale in (None, version):
        with pytest.raises(Conflict):
            first.write(b"lost", stale)
    assert first.read() == (later, b"2")


def test_blobs_up_to_the_limit(open_store):
    store, content = open_store(), bytes(range(256)) * (MAX_BLOB_BYTES // 256)
    for _ in range(2):
        store.put_blob(digest_of(content), content)
    assert open_store().get_blob(digest_of(content)) == content
    for _ in range(2):
        store.delete_blob(digest_of(content))
    with pytest.raises(StoreError, match="no blob"):
        store.get_blob(digest_of(content))


def test_a_lease_has_one_holder_until_it_runs_out(open_store):
    store = open_store()
    assert [store.acquire("leader", holder, 2) for holder in "aba"] == [True, False, True]
    assert (store.holder("leader"), store.holder("standby")) == ("a", None)
    time.sleep(2.1)
    assert store.holder("leader") is None
    assert [store.acquire("leader", holder, 9) for holder in "ba"] == [True, False]


def test_racing_writers_lose_no_event_and_a_long_history_stays_whole(open_store):
    def write(who):
        ledger = Ledger(open_store(), Revision())
        for number in range(110):
            ledger.edit(lambda state, what=f"{who}{number}": state.record(ANN, what))
            time.sleep(0.005)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    ledger = Ledger(open_store(), Revision())
    events = [event.what for event in ledger.history(1000)]
    assert len(ledger.state.history) < len(events) == 221
    assert [what for what in events if what.startswith("a")] == [f"a{number}" for number in range(110)]


def test_the_config_only_seeds_an_empty_store(open_store):
    Ledger(open_store(), Revision(policy="stock")).refresh()
    assert Ledger(open_store(), Revision(policy="off")).refresh().stable.policy == "stock"


def test_state_from_a_later_release_is_left_alone(open_store):
    store, later = open_store(), b'{"format_version": 2, "stable": {}}'
    store.write(later, None)
    with pytest.raises(StoreError, match="from a later release"):
        Ledger(store, Revision()).refresh()
    assert store.read()[1] == later


def test_of_two_controllers_only_one_advances_and_trials_freeze(open_store, monkeypatch):
    monkeypatch.setattr(control, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(control, "RENEW_SECONDS", 0)

    async def scenario():
        old, new = (control.Control(Ledger(open_store(), Revision()), name) for name in ("old", "new"))
        for each in (old, new):
            each.roster.hear(report())
            await each.tick()
        await new.start(ANN, commands.Start(policy="off"))
        await new.tick()
        assert (old.is_leader, new.is_leader, new.state.rollout.phase) == (True, False, Phase.VALIDATING)
        for _ in range(4):
            await asyncio.gather(old.tick(), new.tick())
        assert [event.what for event in new.state.history][2:] == ["trial", "frozen"]
        assert old.assignment("a").candidate is None

    asyncio.run(scenario())


def test_an_unreachable_store_fails_quickly(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "kubeconfig", free_port()))
    with pytest.raises(StoreError, match="out of reach"):
        Ledger(KubernetesStore("default", "x"), Revision()).edit(lambda state: state.record(ANN, "lost"))
