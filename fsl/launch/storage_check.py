"""Whether a node sees the storage and data that the driver sees. Light, as every node runs it."""

import hashlib
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fsl.errors import FslError, UsageError
from fsl.storage import DiskLocation, Location

# Not the credentials, which Ray's dashboard would show. Nodes have roles for those.
_PASSED_ON = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_CA_BUNDLE",
    "AWS_REQUEST_CHECKSUM_CALCULATION",
    "AWS_RESPONSE_CHECKSUM_VALIDATION",
)


@dataclass(frozen=True)
class StorageCheck:
    checksums: dict[Location, str]
    environment: dict[str, str]

    @classmethod
    def of(cls, probe_files: Iterable[Location], environment: dict[str, str]) -> StorageCheck:
        where = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        return cls({file: _checksum(file) for file in probe_files}, where | environment)

    def enter(self) -> None:
        """On a worker, before it reads anything. This covers the nodes that join later."""
        settings = dict(self.environment)
        # A node that lacks the driver's certificates may have its own.
        if not os.path.exists(settings.get("AWS_CA_BUNDLE", "")):
            settings.pop("AWS_CA_BUNDLE", None)
        os.environ.update(settings)
        for file, checksum in self.checksums.items():
            try:
                problem = "" if _checksum(file) == checksum else "It has another file there."
            except FileNotFoundError:
                problem = "It has no such file."
            except (OSError, FslError) as error:
                problem = f"{error}".rstrip(".") + "."
            if problem:
                remedy = (
                    "Put --data and --storage on s3://, or on a file system that all nodes mount."
                    if isinstance(file, DiskLocation)
                    else "Give every node a role or credentials for the bucket."
                )
                raise UsageError(
                    f"The node {socket.gethostname()} cannot read {file}. {problem}\n{remedy}"
                )

    def check_nodes(self) -> None:
        """Those that can take workers. One that dies meanwhile is no concern."""
        own, check = ray.get_runtime_context().get_node_id(), ray.remote(_refusal)
        asked = [
            check.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], True)
            ).remote(self)
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != own
        ]
        while asked:
            (answer,), asked = ray.wait(asked)
            if refusal := ray.get(answer):
                raise refusal


def _refusal(check: StorageCheck) -> UsageError | None:
    try:
        check.enter()
    except UsageError as error:
        return error
    return None


def _checksum(file: Location) -> str:
    return hashlib.sha256(file.read()).hexdigest()
