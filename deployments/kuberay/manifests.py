"""Every object of a deployment on KubeRay. The namespace and the Secret are the operator's, and outlive it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from adaptive.config import Config
from adaptive.yamlfile import Mistake
from deployments.alerts import rule_groups
from deployments.credentials import METRICS_TOKEN
from deployments.kuberay.pods import DASHBOARD_PORT, SECRET_KEYS, SERVE_PORT, pod_labels, ray_service

DASHBOARDS = Path(__file__).parent / "dashboards"
RBAC, MONITORING = "rbac.authorization.k8s.io", "monitoring.coreos.com/v1"
Manifest = dict[str, Any]


def _object(
    config: Config, api: str, kind: str, suffix: str = "", labels: dict[str, str] | None = None, **body: Any
) -> Manifest:
    name = "-".join(filter(None, (config.kubernetes.name, suffix)))
    metadata = {
        "name": name,
        "namespace": config.kubernetes.namespace,
        "labels": {**pod_labels(config), **(labels or {})},
    }
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def _pods(config: Config, node_type: str) -> dict[str, Any]:
    return {"matchLabels": {**pod_labels(config), "ray.io/node-type": node_type}}


def _access(config: Config) -> Iterator[Manifest]:
    name, namespace = config.kubernetes.name, config.kubernetes.namespace
    maps, leases = (
        {"apiGroups": [""], "resources": ["configmaps"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]},
    )
    rules = [
        {**maps, "verbs": ["create", "get", "delete"]},  # Blobs are named by digest, which no rule can foresee.
        {**maps, "verbs": ["update"], "resourceNames": [f"{name}-state"]},
        {**leases, "verbs": ["create"]},
        {**leases, "verbs": ["get", "update"], "resourceNames": [f"{name}-leader", f"{name}-standby"]},
    ]
    yield _object(config, "v1", "ServiceAccount")
    yield _object(config, f"{RBAC}/v1", "Role", "store", rules=rules)
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": f"{name}-store"}
    yield _object(config, f"{RBAC}/v1", "RoleBinding", "store", subjects=subjects, roleRef=role)

    own = {"matchLabels": pod_labels(config)}
    operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": config.kubernetes.operator_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/component": "kuberay-operator"}},
    }
    ingress = [
        {"from": [{"podSelector": own}]},
        {"ports": [{"port": SERVE_PORT}]},  # Its routes have tokens of their own.
        {"from": [operator], "ports": [{"port": DASHBOARD_PORT}]},
    ]
    policy = {"podSelector": own, "policyTypes": ["Ingress"], "ingress": ingress}
    yield _object(config, "networking.k8s.io/v1", "NetworkPolicy", spec=policy)


def _serving(config: Config) -> Iterator[Manifest]:
    settings = config.kubernetes
    # With this file in its home, Ray's head doesn't probe cloud metadata addresses.
    yield _object(config, "v1", "ConfigMap", "ray", data={"ray_bootstrap_config.yaml": "{}"})
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": f"{settings.cache_gib}Gi"}}}
    storage_class = {"storageClassName": settings.cache_storage_class} if settings.cache_storage_class else {}
    yield _object(config, "v1", "PersistentVolumeClaim", "cache", spec=claim | storage_class)
    yield _object(config, "ray.io/v1", "RayService", spec=ray_service(config))
    # Whole numbers: Kubernetes takes nothing else for pods whose owner it can't scale.
    least = {"worker": max(1, config.replicas.min - 1), **({} if settings.redis_address else {"head": 1})}
    for node_type, count in least.items():
        budget = {"minAvailable": count, "selector": _pods(config, node_type)}
        yield _object(config, "policy/v1", "PodDisruptionBudget", node_type, spec=budget)


def _monitoring(config: Config) -> Iterator[Manifest]:
    settings = config.kubernetes
    if settings.prometheus_operator:
        endpoint = {
            "port": "serve",
            "path": "/metrics",
            "interval": "15s",
            "authorization": {"credentials": {"name": settings.name, "key": SECRET_KEYS[METRICS_TOKEN]}},
            # During an upgrade there are two heads, and the Service reaches only one cluster.
            "relabelings": [
                {"sourceLabels": ["__meta_kubernetes_pod_label_ray_io_cluster"], "targetLabel": "ray_cluster"}
            ],
        }
        monitor = {"selector": _pods(config, "head"), "podMetricsEndpoints": [endpoint]}
        yield _object(config, MONITORING, "PodMonitor", labels=settings.monitoring_labels, spec=monitor)
        rules = rule_groups(job=f"{settings.namespace}/{settings.name}")  # As the operator names a PodMonitor's job.
        yield _object(config, MONITORING, "PrometheusRule", labels=settings.monitoring_labels, spec=rules)
    for path in sorted(DASHBOARDS.glob("*.json")):
        data = {f"adaptive-{path.name}": path.read_text()}
        yield _object(config, "v1", "ConfigMap", f"dashboard-{path.stem}", {"grafana_dashboard": "1"}, data=data)


def manifests(config: Config) -> list[Manifest]:
    if "hf_token" in config.engine:
        raise Mistake(("engine", "hf_token"), "it would be printed; remove it, and put it in the Secret as hf-token")
    return [*_access(config), *_serving(config), *_monitoring(config)]
