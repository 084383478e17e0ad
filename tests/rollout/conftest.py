import uuid

import pytest

from adaptive.rollout.kube_store import KubernetesStore
from adaptive.rollout.sqlite_store import SqliteStore


@pytest.fixture(params=["sqlite", "kubernetes"])
def open_store(request, tmp_path, monkeypatch):
    """Each call is another client of the same empty store."""
    if request.param == "sqlite":
        return lambda: SqliteStore(tmp_path)
    monkeypatch.setenv("KUBECONFIG", request.getfixturevalue("kubeconfig"))
    name = f"test-{uuid.uuid4().hex[:8]}"
    return lambda: KubernetesStore("default", name)
