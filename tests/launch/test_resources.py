import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl.errors import UsageError
from fsl.launch.resources import Capacity, Nodes, WorkerResources, declared_capacity
from tests.helpers import make_spec

pytestmark = pytest.mark.stack

HEAD = Nodes(cpus=0)


def test_workers_are_on_gpus_where_there_are_any():
    cluster = Capacity([HEAD, Nodes(count=3, cpus=8, gpus=2), Nodes(cpus=64)])
    assert cluster.resources(6) == WorkerResources(6, 4, 1)
    assert cluster.resources(1, 3, 0.5) == WorkerResources(1, 2, 0.5)
    assert [cluster.at_once(1, share, 1e9) for share in (1, 0.4, 1 / 3, 0.1)] == [6, 12, 18, 24]
    with pytest.raises(UsageError, match=r"7 workers on 6 GPU.*FSL_NODES"):
        cluster.check_room(7)


@pytest.mark.parametrize(
    ("recipe", "gpus", "workers"),
    [
        ("protonet", 8, 1),
        ("protonet-resnet12", 8, 8),
        ("protonet-resnet12", 64, 8),
        ("protonet", 0, 1),
    ],
)
def test_the_default_shares_only_steps_that_are_worth_it(patterns, recipe, gpus, workers):
    from fsl.launch.world_size import default_world_size

    spec = make_spec(patterns, {"pretrain.steps": 10_000}, recipe)
    cluster = Capacity([Nodes(cpus=128, gpus=gpus)])
    assert default_world_size(cluster, spec.recipe, spec.splits, format1=False) == workers


def test_memory_limits_the_trials_on_a_laptop():
    assert Capacity([Nodes(cpus=16, memory=8_000_000_000)]).at_once(1, 1, 3.5e9) == 2


@given(st.lists(st.integers(1, 16), min_size=1, max_size=4), st.integers(1, 4), st.integers(1, 3))
def test_cpu_workers_get_as_many_cores_as_still_fit(sizes, workers, at_once):
    cluster = Capacity([HEAD, *(Nodes(cpus=size) for size in sizes)])
    cpus, wanted = cluster.resources(workers, at_once).cpus, workers * at_once
    assert sum(size // (cpus + 1) for size in sizes) < wanted
    assert sum(size // cpus for size in sizes) >= min(wanted, sum(sizes))


def test_nodes_that_are_still_to_join_are_declared(monkeypatch):
    assert declared_capacity("127.0.0.1:1") is None
    monkeypatch.setenv("FSL_NODES", "[{count: 4, cpus: 8, gpus: 1}]")
    assert declared_capacity("127.0.0.1:1").room() == 4
    monkeypatch.setenv("FSL_NODES", "4")
    with pytest.raises(UsageError, match="should be like"):
        declared_capacity("127.0.0.1:1")


def test_an_autoscalers_limits_are_found_from_the_command_that_ray_gives_it(monkeypatch, tmp_path):
    from ray._private import services

    (tmp_path / "limits.yaml").write_text(
        """{max_workers: 3, head_node_type: head, available_node_types: {
        head: {max_workers: 0, resources: {CPU: 0}}, gpu: {resources: {CPU: 8, GPU: 2}}}}"""
    )
    monkeypatch.setattr(services, "start_ray_process", lambda command, *_, **__: command)
    command = services.start_monitor(
        "127.0.0.1:1", str(tmp_path), autoscaling_config=str(tmp_path / "limits.yaml")
    )
    idle = [sys.executable, "-c", "input()", *command[1:]]
    with subprocess.Popen(idle, stdin=subprocess.PIPE) as monitor:
        found = declared_capacity("127.0.0.1:1"), declared_capacity("127.0.0.1:2")
        monitor.communicate(b"\n")
    assert (found[0].room(), found[1]) == (6, None)
