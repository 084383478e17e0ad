"""The Serve deployment at `/`. It has request slots of its own, so it never queues behind inference."""

import asyncio

import ray
from fastapi import FastAPI
from ray import serve

from adaptive.config import Config, StoreConfig
from adaptive.loopback import is_loopback
from adaptive.rollout.control import Control
from adaptive.rollout.ledger import Ledger
from adaptive.rollout.messages import Assignment, Report
from adaptive.rollout.revision import Revision
from adaptive.rollout.sqlite_store import SqliteStore
from adaptive.rollout.store import Store
from deployments import credentials
from deployments.control_api import Access, control_api
from deployments.local_ray import default_state_dir
from deployments.serve_internals import ingress_host, ingress_port, keep_grpc_on_loopback


def open_store(config: StoreConfig) -> Store:
    if config.kind == "sqlite":
        return SqliteStore(config.directory or default_state_dir())
    from adaptive.rollout.kube_store import KubernetesStore  # Its client takes a second to import.

    return KubernetesStore(config.namespace, config.name)


@serve.ingress()
class Controller:
    """It has no health check of its own: a store that is away is no reason to restart it."""

    def __init__(self, config: Config, admin_digest: bytes | None, metrics_digest: bytes | None) -> None:
        keep_grpc_on_loopback()
        self._config = config
        admin_digest = admin_digest or credentials.digest(credentials.make_local_token(ingress_port()).encode())
        self._access = Access(admin_digest, metrics_digest, is_loopback(ingress_host()))

    async def __serve_build_asgi_app__(self) -> FastAPI:
        ledger = Ledger(open_store(self._config.store), Revision(policy=self._config.policy))
        self._control = Control(ledger, ray.get_runtime_context().get_session_name())
        self._task = asyncio.create_task(self._control.run())
        return control_api(self._control, self._config, self._access)

    async def sync(self, report: Report, known: Assignment | None, wait_seconds: float) -> Assignment | None:
        return await self._control.sync(report, known, wait_seconds)

    async def artifact(self, digest: str) -> bytes:
        return await asyncio.to_thread(self._control.ledger.store.get_blob, digest)
