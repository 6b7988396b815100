"""Two workers in one gloo group, without Ray. They start once, and run every case."""

import os
import pickle
import subprocess
import sys
import time

import pytest
import torch
from torch import distributed

from fsl.data.pool import load_pool
from fsl.distributed import ProcessGroup
from fsl.erasing.copies import Eraser
from fsl.evaluation.scoring import Protocol, evaluate
from fsl.hardware import Hardware
from fsl.models.saving import load_model
from fsl.stages.runner import run_stages
from fsl.stages.training import TrainingStage
from fsl.training.stepping import Stepper
from tests.helpers import (
    EDGE_CONNECT,
    ERASING,
    SMALL_MODELS,
    erased_split,
    make_spec,
    pack_folder,
    run_until,
    worker_of,
)

LAG = 3
NAMES = list(SMALL_MODELS)
CPU = Hardware(torch.device("cpu"), torch.float32)
PROTOCOL = Protocol(way=3, shot=1, queries=5, episodes=31)


def first_step(spec, group, batch_of):
    """The gradients of the last stage's first step, on the batch of the worker `batch_of`."""
    stage, worker = spec.stages[-1], worker_of(spec, hardware=CPU, group=batch_of)
    objective, loader = stage.prepare(worker, {})
    Stepper(objective, stage, CPU, group, spec.recipe.gpu)(loader(0), 0.0)
    return {name: parameter.grad for name, parameter in objective.named_parameters()}


def worker(folder, rank):
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    torch.set_num_threads(1)
    group = ProcessGroup.current()
    with open(f"{folder}/specs", "rb") as file:
        specs = pickle.load(file)
    seen = {name: first_step(specs[name], group, group) for name in NAMES}

    original, states = TrainingStage.fit, []

    def fit(self, worker, objective, *rest):
        fields = original(self, worker, objective, *rest)
        states.append(objective.model.state_dict())
        return fields

    TrainingStage.fit = fit
    # One worker erases for longer than a collective may wait.
    erase, gather, waits = Eraser.shard, ProcessGroup.all_gather, []

    def timed_gather(self, value):
        started = time.monotonic()
        values = gather(self, value)
        if isinstance(value, list):
            waits.append(time.monotonic() - started)
        return values

    Eraser.shard = lambda *arguments: time.sleep(LAG * rank) or erase(*arguments)
    ProcessGroup.all_gather = timed_gather
    run_stages(specs["erasing"])
    seen["waits"] = torch.tensor(waits)
    seen["inpainter"], seen["erasing"] = states[-2:]
    run_stages(specs["alone"])
    seen["alone"] = states[-1]
    run_until(specs["stopped"], 23)
    run_stages(specs["stopped"])
    seen["stopped"] = states[-1]
    one_shard = specs["alone"].splits["test"].sample(1, 3, 1)
    for key, split in {"all": specs["alone"].splits["test"], "one": one_shard}.items():
        model = load_model(specs["alone"].run.model)
        seen[key] = evaluate(model, split, PROTOCOL, CPU, group).slots
    torch.save(seen, f"{folder}/rank{rank}")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def group(patterns_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    data = pack_folder(patterns_folder, folder / "packed", shard_images=72)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSL_HOME", str(folder / "home"))
        classify = {"stages": {"only": {"kind": "classify", "steps": 1, "batch": 8, "lr": 1}}}
        specs = {
            name: make_spec(
                data,
                {"image_size": 32, "model": model} | (classify if name == "classifier" else {}),
            )
            for name, model in SMALL_MODELS.items()
        }
        specs["erasing"] = make_spec(data, ERASING | EDGE_CONNECT | {"episodic.optimizer": "muon"})
        windows = {"pool_gb": 230 * 768e-9, "way": 3}
        specs |= {n: make_spec(data, windows, name=n, fresh=True) for n in ("alone", "stopped")}
    (folder / "specs").write_bytes(pickle.dumps(specs))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    workers = [
        subprocess.Popen([sys.executable, __file__, folder, str(rank)], env=environment)
        for rank in range(2)
    ]
    try:
        assert [process.wait(240) for process in workers] == [0, 0]
    finally:
        for process in workers:
            process.kill()
    return specs, [torch.load(folder / f"rank{rank}") for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_is_the_mean_of_each_workers_batch_in_one_process(group, name):
    specs, ranks = group
    first, second = (
        first_step(specs[name], ProcessGroup(), ProcessGroup(rank, 2)) for rank in range(2)
    )
    assert not any(torch.equal(first[key], second[key]) for key in first if "backbone" in key)
    mean = {key: (first[key] + second[key]) / 2 for key in first}
    for seen in ranks:
        torch.testing.assert_close(seen[name], mean, rtol=1e-3, atol=1e-4)


def test_workers_hold_identical_weights_and_statistics(group):
    _, (first, second) = group
    for case in ("alone", "inpainter", "erasing"):
        torch.testing.assert_close(first[case], second[case], rtol=0, atol=0)


def test_two_workers_erase_every_shard_between_them(group):
    spec = group[0]["erasing"]
    erased = erased_split(spec, 3)
    assert len(erased.shards) == len(spec.splits["train"].shards) > 2
    pool, originals = (load_pool(split, 32, CPU) for split in (erased, spec.splits["train"]))
    assert torch.equal(pool.items, originals.items) and (pool.labels == originals.labels).all()


def test_a_worker_that_has_erased_its_share_waits_outside_any_collective(group):
    (wait,) = group[1][0]["waits"]
    assert wait < LAG


def test_two_workers_resume_to_the_same_weights(group):
    _, (first, _) = group
    torch.testing.assert_close(first["stopped"], first["alone"], rtol=0, atol=0)


def test_two_workers_score_the_episodes_of_one_process_even_from_one_shard(group):
    specs, ranks = group
    model, split = load_model(specs["alone"].run.model), specs["alone"].splits["test"]
    assert len(split.sample(1, 3, 1).shards) == 1
    for key, part in {"all": split, "one": split.sample(1, 3, 1)}.items():
        expected = evaluate(model, part, PROTOCOL, CPU, ProcessGroup()).slots.tolist()
        assert ranks[0][key].tolist() == ranks[1][key].tolist() == expected


if __name__ == "__main__":
    worker(sys.argv[1], int(sys.argv[2]))
