"""The rules that need no training beside easyfsl's, on the same features, episodes and settings.

python -m benchmarks.rules MODEL SHARDS RESULT_NAME

Each side is timed in its own process, from features to answers. Run it on a quiet machine.
"""

import json
import sys
import tempfile
import time

import torch

from benchmarks.common import RESULTS, in_own_process, record
from fsl.api.finding import find_model, find_storage
from fsl.data.manifest import Dataset
from fsl.data.pool import Pool
from fsl.distributed import ProcessGroup
from fsl.evaluation import scoring
from fsl.evaluation.rules import RuleHead
from fsl.hardware import Hardware
from fsl.models.rules import RULES
from fsl.models.saving import load_model
from fsl.storage import locate

PROTOCOL = scoring.Protocol(way=5, shot=1, queries=15, episodes=300)
CPU = Hardware(torch.device("cpu"), torch.float32)


def peer_of(name, dimensions):
    from easyfsl import methods

    def descent():
        rate = rule.rate / dimensions**0.5
        return {"fine_tuning_steps": rule.steps, "fine_tuning_lr": rate, "temperature": rule.scale}

    class PtMap(methods.PTMAP):
        def compute_features(self, features):
            """They are transformed already."""
            return features

    rule = RULES[name]
    makers = {
        "simpleshot": methods.SimpleShot,
        "finetune": lambda: methods.Finetune(**descent()),
        "bd-cspn": methods.BDCSPN,
        "laplacianshot": methods.LaplacianShot,
        "tim": lambda: methods.TIM(**descent(), cross_entropy_weight=rule.label_weight),
        "pt-map": PtMap,
        "transductive-finetuning": lambda: methods.TransductiveFinetuning(**descent()),
    }
    return makers[name]() if name in makers else None


def theirs(name, pool, _):
    if peer := peer_of(name, pool.items.shape[1]):

        def score():
            right = []
            for support, labels, queries, truth, _ in zip(*episodes, strict=True):
                peer.process_support_set(pool.items[support], labels)
                right.append(peer(pool.items[queries]).argmax(1) == truth)
            return {"accuracy": torch.cat(right).float().mean().item()}

        episodes = scoring.episodes_of(pool.labels, PROTOCOL)
        return timed(score)
    return None


def ours(name, pool, model):
    head = RuleHead(load_model(locate(model)), RULES[name])

    def score(*draw):
        answers = scoring.answer(head, pool, PROTOCOL, CPU, ProcessGroup(), *draw)
        return {"accuracy": float(answers.right.mean())}

    unbalanced = score(scoring.unbalanced_episodes)["accuracy"]
    return timed(score) | {"unbalanced": unbalanced}


@torch.no_grad()
def timed(score):
    """The best of the repeats that fit a second."""
    times = []
    while sum(times) < 1:
        started = time.perf_counter()
        result = score()
        times.append(time.perf_counter() - started)
    return result | {"seconds": min(times)}


def compare(model, shards, result_name):
    folder, dataset = find_model(model, find_storage(None)), Dataset.open(locate(shards))
    network = load_model(folder)
    base, test = (
        scoring.embed_split(network, split, CPU).transformed(network.vectors, CPU)
        for split in (dataset.split("train").sample(1000, 1, 0), dataset.split("test"))
    )
    features = {
        name: rule.prepared(test.items, rule.transformed(base.items).mean(0))
        for name, rule in RULES.items()
    }
    with tempfile.NamedTemporaryFile() as file:
        torch.save((features, torch.from_numpy(test.labels)), file.name)
        sides = {
            side: in_own_process("benchmarks.rules", "--measure", side, file.name, folder)
            for side in ("fsl", "easyfsl")
        }
    facts = {"fingerprint": dataset.fingerprint, "dimensions": test.items.shape[1]}
    rules = {name: {side: found[name] for side, found in sides.items()} for name in RULES}
    record(RESULTS / f"{result_name}.json", facts | PROTOCOL.model_dump() | {"rules": rules})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", side, file, model]:
            (features, labels), measure = torch.load(file), ours if side == "fsl" else theirs
            pools = {name: Pool(items, labels.numpy()) for name, items in features.items()}
            print(json.dumps({name: measure(name, pool, model) for name, pool in pools.items()}))
        case [model, shards, result_name]:
            compare(model, shards, result_name)
        case _:
            sys.exit(__doc__)
