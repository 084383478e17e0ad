"""Builders of the two Serve applications. In a Serve config file, each one's `args` is the YAML config."""

from typing import Any

from ray import serve
from ray.serve.config import BackpressureConfig, RequestRouterConfig
from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter

from adaptive.config import Config
from adaptive.yamlfile import validate
from deployments.controller import Controller
from deployments.credentials import ADMIN_TOKEN, API_KEY, METRICS_TOKEN, check_distinct, digest_from_environment
from deployments.replica import Replica

RETRY_AFTER_SECONDS, LEAST_QUEUE = 1, 128
# A line in a log for every request costs more than it tells.
QUIET = {"enable_access_log": False}


def replica_resources(config: Config) -> dict[str, int]:
    """All in one actor, so that a replica's ranks can't straddle nodes."""
    workers = config.workers_per_replica
    return {"num_cpus": workers} if config.device == "cpu" else {"num_cpus": 1, "num_gpus": workers}


def inference(args: dict[str, Any]) -> serve.Application:
    config = validate(Config, args)
    sequences, replicas = config.engine_options["max_num_seqs"], config.replicas
    scaling: dict[str, Any] = {"num_replicas": replicas.min}
    if replicas.max > replicas.min:
        limits = {"min_replicas": replicas.min, "max_replicas": replicas.max}
        delays = {"upscale_delay_s": replicas.up_after_seconds, "downscale_delay_s": replicas.down_after_seconds}
        delays["look_back_period_s"] = min(30, max(2, replicas.up_after_seconds))
        scaling = {"autoscaling_config": {**limits, **delays, "target_ongoing_requests": 0.75 * sequences}}
    burst = sequences  # Serve counts requests that arrive together as queued, even while slots are free.
    if config.ingress.session_affinity:
        burst *= replicas.max  # The proxy's queue is for all replicas.
        scaling["request_router_config"] = RequestRouterConfig(request_router_class=ConsistentHashRouter)
    return serve.deployment(
        Replica,
        **scaling,
        ray_actor_options=replica_resources(config),
        # What the engine can't run waits in Serve's queue.
        max_ongoing_requests=sequences,
        max_queued_requests=config.ingress.max_queued_requests or max(LEAST_QUEUE, burst),
        backpressure_config=BackpressureConfig(retry_after_s=RETRY_AFTER_SECONDS),
        graceful_shutdown_timeout_s=config.ingress.drain_seconds,
        graceful_shutdown_wait_loop_s=0.5,
        health_check_period_s=2,
        logging_config=QUIET,
    ).bind(config, digest_from_environment(API_KEY))


def control(args: dict[str, Any]) -> serve.Application:
    check_distinct()
    return serve.deployment(
        Controller,
        ray_actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}},
        max_ongoing_requests=1000,
        health_check_period_s=1,
        graceful_shutdown_timeout_s=2,
        graceful_shutdown_wait_loop_s=0.5,
        logging_config=QUIET,
    ).bind(validate(Config, args), digest_from_environment(ADMIN_TOKEN), digest_from_environment(METRICS_TOKEN))
