"""The store on Kubernetes: ConfigMaps and Leases. None has an owner, so they outlive the RayCluster."""

import base64
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

import urllib3
from kubernetes import client, config

from adaptive.rollout.store import Conflict, StoreError

TIMEOUT_SECONDS = 1.5
STATE_KEY, BLOB_KEY = "state.json", "content"


class KubernetesStore:
    def __init__(self, namespace: str, name: str) -> None:
        self._namespace, self._name = namespace, name
        settings = client.Configuration()
        try:
            if kubeconfig := os.environ.get("KUBECONFIG"):
                config.load_kube_config(kubeconfig, client_configuration=settings)
            else:
                config.load_incluster_config(settings)
        except config.ConfigException as error:
            raise StoreError(f"The Kubernetes store needs a pod's service account, or KUBECONFIG: {error}") from None
        settings.retries = 0
        api = client.ApiClient(settings)
        self._core, self._leases = client.CoreV1Api(api), client.CoordinationV1Api(api)

    def _call(self, method: Callable[..., Any], **arguments: Any) -> Any:
        """None where a named object does not exist."""
        try:
            return method(namespace=self._namespace, _request_timeout=TIMEOUT_SECONDS, **arguments)
        except client.ApiException as error:
            if error.status == HTTPStatus.CONFLICT:
                raise Conflict from None
            if error.status == HTTPStatus.NOT_FOUND and "name" in arguments:
                return None
            raise StoreError(
                f"Kubernetes refused the store in {self._namespace}: {error.status} {error.reason}."
            ) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise StoreError(
                f"The store is out of reach: Kubernetes did not answer ({type(error).__name__})."
            ) from None

    def _metadata(self, suffix: str, version: str | None = None) -> Any:
        labels = {"app.kubernetes.io/managed-by": "adaptive-verify", "app.kubernetes.io/instance": self._name}
        return client.V1ObjectMeta(name=f"{self._name}-{suffix}", labels=labels, resource_version=version)

    def read(self) -> tuple[str, bytes] | None:
        found = self._call(self._core.read_namespaced_config_map, name=f"{self._name}-state")
        return found and (found.metadata.resource_version, found.data[STATE_KEY].encode())

    def write(self, content: bytes, version: str | None) -> str:
        body = client.V1ConfigMap(metadata=self._metadata("state", version), data={STATE_KEY: content.decode()})
        if version is None:
            written = self._call(self._core.create_namespaced_config_map, body=body)
        else:
            written = self._call(self._core.replace_namespaced_config_map, name=body.metadata.name, body=body)
        if written is None:
            raise Conflict
        return str(written.metadata.resource_version)

    def put_blob(self, digest: str, content: bytes) -> None:
        data = {BLOB_KEY: base64.b64encode(content).decode()}
        body = client.V1ConfigMap(metadata=self._metadata(digest), binary_data=data, immutable=True)
        try:
            self._call(self._core.create_namespaced_config_map, body=body)
        except Conflict:
            return  # The same digest, so the same content.

    def get_blob(self, digest: str) -> bytes:
        found = self._call(self._core.read_namespaced_config_map, name=f"{self._name}-{digest}")
        if found is None:
            raise StoreError(f"The store has no blob {digest[:12]}.")
        return base64.b64decode(found.binary_data[BLOB_KEY])

    def delete_blob(self, digest: str) -> None:
        self._call(self._core.delete_namespaced_config_map, name=f"{self._name}-{digest}")

    def _lease(self, lease: str) -> tuple[str | None, str | None]:
        """Its version, and its holder unless it has run out."""
        found = self._call(self._leases.read_namespaced_lease, name=f"{self._name}-{lease}")
        if found is None:
            return None, None
        expires = found.spec.renew_time + timedelta(seconds=found.spec.lease_duration_seconds)
        return found.metadata.resource_version, found.spec.holder_identity if expires >= datetime.now(UTC) else None

    def acquire(self, lease: str, holder: str, seconds: int) -> bool:
        version, current = self._lease(lease)
        if current not in (None, holder):
            return False
        now = datetime.now(UTC)
        now = now.replace(microsecond=now.microsecond or 1)  # Kubernetes insists on the fraction; Python drops a zero.
        spec = client.V1LeaseSpec(holder_identity=holder, lease_duration_seconds=seconds, renew_time=now)
        body = client.V1Lease(metadata=self._metadata(lease, version), spec=spec)
        try:
            if version is None:
                return bool(self._call(self._leases.create_namespaced_lease, body=body))
            return bool(self._call(self._leases.replace_namespaced_lease, name=body.metadata.name, body=body))
        except Conflict:
            return False

    def holder(self, lease: str) -> str | None:
        return self._lease(lease)[1]
