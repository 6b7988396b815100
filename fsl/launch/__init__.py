"""The local Ray runtime, a cluster's resources, and the TorchTrainer."""

import os
import sys

# Ray reads these when it is imported. A user's own cluster is left as the user set it up.
if not os.environ.get("RAY_ADDRESS") and "ray" not in sys.modules:
    _LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        # Turned off, Ray still posts one report unless the URL is unusable.
        RAY_USAGE_STATS_REPORT_URL="disabled",
        # Makes the node's address 127.0.0.1, on Linux too.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        GLOO_SOCKET_IFNAME=_LOOPBACK,
        NCCL_SOCKET_IFNAME=_LOOPBACK,
        # Under `uv run`, Ray would copy the working directory and build an environment from it.
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        # One machine is never drained, and the watcher's process takes seconds to start.
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
        # At Ray's 15, one busy program would leave a worker a thirtieth of its core.
        RAY_worker_niceness="0",
        # Ray Train could not use processes that were started without its environment.
        RAY_prestart_worker_first_driver="0",
        RAY_enable_worker_prestart="0",
    )

# A report waits until the one before it was collected, by default every 2 seconds.
os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
# How long the place of a lost node is kept for it.
os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "30")
os.environ.update(
    # Tune would take over Ctrl-C, and return as if the search had finished.
    TUNE_DISABLE_SIGINT_HANDLER="1",
    # The trials' records and MLflow hold what its loggers would write.
    TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    # The newer reporter prints to stdout even when told to be silent.
    RAY_AIR_NEW_OUTPUT="0",
)
