"""One more node of the rehearsal's cluster, started as `ray.cluster_utils.Cluster` starts them.

`ray start` adds no node to a cluster that is kept on loopback.
"""

import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    address, cpus, object_store_bytes, *ports = sys.argv[1:]
    # Any of them serves for any agent.
    listen, grpc, export, runtime_env = map(int, ports)
    settings = RayParams(
        gcs_address=address,
        num_cpus=int(cpus),
        num_gpus=0,
        # In a shared one, each node would unpack a job's files anew under the others' feet.
        temp_dir=os.environ["HOME"],
        object_store_memory=int(object_store_bytes),
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=listen,
        metrics_agent_port=grpc,
        metrics_export_port=export,
        runtime_env_agent_port=runtime_env,
        include_log_monitor=False,  # type: ignore[arg-type]
    )
    node = Node(settings, head=False)
    print("Ray runtime started.", flush=True)
    signal.pause()
