"""The private names of Ray 2.61 that we use."""

import functools
import logging
import logging.handlers

import ray
from ray._private.worker import global_worker
from ray.serve._private import haproxy, replica
from ray.serve.context import _get_global_client

from adaptive.loopback import is_loopback
from deployments.orphans import end_descendants_with_this_process


def ingress_host() -> str:
    return str(_get_global_client().http_config.host)


def ingress_port() -> int:
    return int(_get_global_client().http_config.port)


def keep_grpc_on_loopback() -> None:
    """Each replica opens a gRPC port on all interfaces, even on a node that is on loopback. No setting closes it."""
    if is_loopback(address := ray.util.get_node_ip_address()):
        bind = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: bind(server, f"{address}:0")


def keep_log_open() -> None:
    """vLLM's logging set-up closes every handler. The replica's log would stay empty, and a restarted Serve
    controller, which asks each replica for its log's path, would replace them all."""
    for handler in logging.getLogger("ray.serve").handlers:
        if isinstance(handler, logging.handlers.MemoryHandler):
            handler.close = handler.flush  # type: ignore[method-assign]


def confine_haproxy() -> None:
    """For every worker of a local Ray, since any may become HAProxy's manager."""
    _keep_haproxy_on_loopback()
    _end_haproxy_with_its_manager()


def _end_haproxy_with_its_manager() -> None:
    find_binary = haproxy.get_haproxy_binary

    def before_each_start() -> str:
        end_descendants_with_this_process()
        return find_binary()

    haproxy.get_haproxy_binary = before_each_start


def _keep_haproxy_on_loopback() -> None:
    """The manager would open its metrics port on all interfaces, and HAProxy a socket to the name server unless it
    is given an empty list of them."""
    haproxy.HAPROXY_CONFIG_TEMPLATE += "\nresolvers default\n"
    haproxy.start_metrics_wsgi_server = functools.partial(haproxy.start_metrics_wsgi_server, addr="127.0.0.1")


def dead_ray_processes() -> list[str]:
    """Of those that a local Ray can't restart, such as its raylet."""
    return [kind for kind, _ in global_worker.node.dead_processes()]


def stop_monitors() -> None:
    """Of a local Ray, which prints no worker's log, shows no dashboard and never grows."""
    node = global_worker.node
    for stop in (node.kill_log_monitor, node.kill_dashboard, node.kill_monitor):
        stop(check_alive=False)
