"""The private names of Ray 2.61 that we use."""

import functools

import ray
from ray._private.worker import global_worker
from ray.serve._private import haproxy, replica
from ray.serve.context import _get_global_client

from adaptive.loopback import is_loopback


def ingress_host() -> str:
    return str(_get_global_client().http_config.host)


def ingress_port() -> int:
    return int(_get_global_client().http_config.port)


def keep_grpc_on_loopback() -> None:
    """Each replica opens a gRPC port on all interfaces, even on a node that is on loopback. No setting closes it."""
    if is_loopback(address := ray.util.get_node_ip_address()):
        bind = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: bind(server, f"{address}:0")


def keep_haproxy_on_loopback() -> None:
    """For every worker of a local Ray. HAProxy's manager would open its metrics port on all interfaces, and HAProxy
    a socket to the name server unless it is given an empty list of them."""
    haproxy.HAPROXY_CONFIG_TEMPLATE += "\nresolvers default\n"
    haproxy.start_metrics_wsgi_server = functools.partial(haproxy.start_metrics_wsgi_server, addr="127.0.0.1")


def stop_monitors() -> None:
    """Of a local Ray, which prints no worker's log, shows no dashboard and never grows."""
    node = global_worker.node
    for stop in (node.kill_log_monitor, node.kill_dashboard, node.kill_monitor):
        stop(check_alive=False)
