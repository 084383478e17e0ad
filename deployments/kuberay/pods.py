"""The RayService: a head pod with no model on it, and a pod for each replica."""

import math
from importlib.metadata import version
from typing import Any

from adaptive.config import Config, StoreConfig
from deployments.credentials import ADMIN_TOKEN, API_KEY, METRICS_TOKEN
from deployments.kuberay.text import as_yaml
from deployments.names import CONTROL_APP, CONTROL_ROUTE, INFERENCE_APP, INFERENCE_ROUTE
from deployments.ray_settings import NO_REPORTS, ingress_settings

SERVE_PORT, DASHBOARD_PORT, AGENT_PORT = 8000, 8265, 52365
HOME, CACHE, USER = "/home/ray", "/cache", 1000
OBJECT_STORE_BYTES = 1 << 30  # Ray would take 30% of the pod's memory, out of the space that NCCL shares.
GPU_RESOURCES = {"cuda": "nvidia.com/gpu", "rocm": "amd.com/gpu"}
SECRET_KEYS = {ADMIN_TOKEN: "admin-token", METRICS_TOKEN: "metrics-token", API_KEY: "api-key", "HF_TOKEN": "hf-token"}


def pod_labels(config: Config) -> dict[str, str]:
    return {"app.kubernetes.io/instance": config.kubernetes.name, "app.kubernetes.io/part-of": "adaptive-verify"}


def serve_config(config: Config) -> dict[str, Any]:
    store = StoreConfig(kind="kubernetes", namespace=config.kubernetes.namespace, name=config.kubernetes.name)
    args = config.model_dump(mode="json", exclude_defaults=True, exclude={"kubernetes"})
    args["store"] = store.model_dump(exclude={"directory"})
    routes = (INFERENCE_APP, INFERENCE_ROUTE, "inference"), (CONTROL_APP, CONTROL_ROUTE, "control")
    return {
        "proxy_location": "EveryNode",
        "http_options": {"host": "0.0.0.0", "port": SERVE_PORT},
        "logging_config": {"enable_access_log": False},
        "applications": [
            {"name": name, "route_prefix": route, "import_path": f"deployments.app:{builder}", "args": args}
            for name, route, builder in routes
        ],
    }


def _from_secret(config: Config, key: str, optional: bool = False) -> dict[str, Any]:
    return {"valueFrom": {"secretKeyRef": {"name": config.kubernetes.name, "key": key, "optional": optional}}}


def _probe(port: int, path: str, failures: int) -> dict[str, Any]:
    timing = {"periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": failures}
    return {"httpGet": {"port": port, "path": path}, **timing}


def _template(config: Config, container: dict[str, Any], variables: dict[str, str], **spec: Any) -> dict[str, Any]:
    settings = {"HOME": HOME, **NO_REPORTS, **ingress_settings(config.ingress), **variables}
    optional = {"HF_TOKEN": True, API_KEY: config.ingress.allow_unauthenticated}
    # Every pod has the secrets, since Serve builds an application on any node.
    secrets = [
        {"name": name, **_from_secret(config, key, optional.get(name, False))} for name, key in SECRET_KEYS.items()
    ]
    bootstrap = "ray_bootstrap_config.yaml"
    mounts = [{"name": "bootstrap", "mountPath": f"{HOME}/{bootstrap}", "subPath": bootstrap}]
    image = config.kubernetes.image or f"adaptive-verify:{version('adaptive-verify')}-{config.device}"
    container = {
        "name": "ray",
        "image": image,
        "env": [*({"name": name, "value": value} for name, value in settings.items()), *secrets],
        "ports": [{"name": "serve", "containerPort": SERVE_PORT}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        # Serve replaces a stalled engine. This is for Ray itself, and must sit out a machine that is loading weights.
        "livenessProbe": _probe(AGENT_PORT, "/api/healthz", failures=120),
        **container,
        "volumeMounts": [*mounts, *container.get("volumeMounts", ())],
    }
    user = {"runAsNonRoot": True, "runAsUser": USER, "fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}
    volumes = [{"name": "bootstrap", "configMap": {"name": f"{config.kubernetes.name}-ray"}}, *spec.pop("volumes", ())]
    security = {**user, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "metadata": {"labels": pod_labels(config)},
        "spec": {**spec, "securityContext": security, "containers": [container], "volumes": volumes},
    }


def _head(config: Config) -> dict[str, Any]:
    ports = {"serve": SERVE_PORT, "gcs-server": 6379, "dashboard": DASHBOARD_PORT}
    container = {
        "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
        "resources": {"requests": {"cpu": "2", "memory": "8Gi"}, "limits": {"memory": "8Gi"}},
        "readinessProbe": _probe(DASHBOARD_PORT, "/api/gcs_healthz", failures=10),
    }
    return {
        "rayStartParams": {"num-cpus": "0", "num-gpus": "0", "object-store-memory": str(OBJECT_STORE_BYTES)},
        "template": _template(config, container, {}, serviceAccountName=config.kubernetes.name),
    }


def drain_command(seconds: int) -> str:
    """Asks Serve to move the pod's replica, and waits while its streams finish."""
    reason = "--reason DRAIN_NODE_REASON_PREEMPTION --reason-message 'The pod is stopping'"
    wait = f"while pgrep -f '^ray::ServeReplica:{INFERENCE_APP}' >/dev/null; do sleep 1; done"
    return f"ray drain-node {reason} --deadline-remaining-seconds {seconds} && {wait}"


def _workers(config: Config, drain_seconds: int) -> dict[str, Any]:
    settings, ranks, is_cpu = config.kubernetes, config.workers_per_replica, config.device == "cpu"
    cpus = settings.cpus or (4 if is_cpu else 8) * ranks
    limits = {"memory": f"{settings.memory_gib or (12 if is_cpu else 64) * ranks}Gi"}
    variables = {"HF_HOME": f"{CACHE}/huggingface", "VLLM_CACHE_ROOT": f"{CACHE}/vllm"}
    spec: dict[str, Any] = {"nodeSelector": settings.node_selector} if settings.node_selector else {}
    if is_cpu:
        variables["ADAPTIVE_CPU_THREADS"] = str(max(1, cpus // ranks))  # The pod sees all the node's cores.
    else:
        limits[GPU_RESOURCES[config.device]] = str(ranks)
        variables["VLLM_ENGINE_READY_TIMEOUT_S"] = "7200"  # A first start downloads the model.
        spec["tolerations"] = [{"key": GPU_RESOURCES[config.device], "operator": "Exists", "effect": "NoSchedule"}]
    container = {
        "resources": {"requests": {"cpu": str(cpus), **limits}, "limits": limits},
        "readinessProbe": _probe(SERVE_PORT, "/-/healthz", failures=2),
        "lifecycle": {"preStop": {"exec": {"command": ["bash", "-c", drain_command(drain_seconds)]}}},
        "volumeMounts": [{"name": "cache", "mountPath": CACHE}],
    }
    spec |= {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": drain_seconds + 30,
        "volumes": [{"name": "cache", "persistentVolumeClaim": {"claimName": f"{settings.name}-cache"}}],
    }
    return {
        "groupName": "replica",
        "replicas": config.replicas.min,
        "minReplicas": config.replicas.min,
        "maxReplicas": config.replicas.max,
        # Room for exactly one replica.
        "rayStartParams": {
            "num-cpus": str(ranks if is_cpu else 1),
            "num-gpus": str(0 if is_cpu else ranks),
            "object-store-memory": str(OBJECT_STORE_BYTES),
        },
        "template": _template(config, container, variables, **spec),
    }


def ray_service(config: Config) -> dict[str, Any]:
    drain_seconds = math.ceil(config.ingress.drain_seconds)
    cluster = {
        "rayVersion": version("ray"),
        "authOptions": {"mode": "token", "secretName": config.kubernetes.name},
        "enableInTreeAutoscaling": config.replicas.max > config.replicas.min,
        "headGroupSpec": _head(config),
        "workerGroupSpecs": [_workers(config, drain_seconds)],
    }
    if address := config.kubernetes.redis_address:
        password = _from_secret(config, "redis-password")
        cluster["gcsFaultToleranceOptions"] = {"redisAddress": address, "redisPassword": password}
    return {
        "excludeHeadPodFromServeSvc": True,
        "rayClusterDeletionDelaySeconds": drain_seconds + 60,
        "serveConfigV2": as_yaml(serve_config(config)),
        "rayClusterConfig": cluster,
    }
