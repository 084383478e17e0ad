"""`ray start --address ADDRESS --block`, which Ray offers only to nodes that are not held to loopback."""

import sys
import time

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    address, cpus, agent_port = sys.argv[1:]
    settings = {
        "node_ip_address": "127.0.0.1",
        "object_store_memory": 10**8,
        "min_worker_port": 0,
        "max_worker_port": 0,
    }
    node = Node(
        RayParams(gcs_address=address, num_cpus=int(cpus), dashboard_agent_listen_port=int(agent_port), **settings)
    )
    while not node.dead_processes():
        time.sleep(0.5)
