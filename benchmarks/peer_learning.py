"""easyfsl 1.5 learning in the two ways of its tutorials, for time_to_accuracy. Imports no fsl."""

import itertools
import json
import sys
import time
from pathlib import Path

import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.utils import evaluate, predict_embeddings
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.peer import conv4, episode_loss, episodes, folder_set


def episodic(backbone, dataset, side, loaders):
    """The model, its losses with their numbers of images, and where its rate falls tenfold."""
    model, tasks = PrototypicalNetworks(backbone), episodes(dataset, 10, 10**6, loaders, shot=5)
    return model, ((episode_loss(model, task), 75) for task in tasks), (0.6, 0.8)


def classical(backbone, dataset, side, loaders):
    model = nn.Sequential(backbone, nn.Linear(64 * (side // 16) ** 2, dataset.number_of_classes()))
    loader = DataLoader(dataset, batch_size=128, shuffle=True, num_workers=loaders, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return model, ((nn.functional.cross_entropy(model(x), y), 128) for x, y in batches), (0.75, 0.9)


def validate(backbone, dataset, count):
    """5-way 1-shot accuracy under each of easyfsl's treatments of features."""
    table = predict_embeddings(DataLoader(dataset, batch_size=64), backbone.eval())
    flattened, accuracies = torch.stack(list(table.embedding)), {}
    pooled = flattened.unflatten(1, (64, -1)).mean(2)
    for name, rows in {"flattened": flattened, "pooled": pooled}.items():
        features = FeaturesDataset.from_dataframe(table.assign(embedding=list(rows)))
        treatments = {"": (None, None), ", normalised": (None, 2), ", centred": (rows.mean(0), 2)}
        for suffix, (centre, norm) in treatments.items():
            model = PrototypicalNetworks(feature_centering=centre, feature_normalization=norm)
            tasks = episodes(features, 15, count, 0)
            accuracies[name + suffix] = evaluate(model, tasks, "cpu", False)
    return accuracies


def learn(source, way, rate, side, loaders, validation_episodes, images=None, seconds=None):
    """For that many images, or seconds. Neither start-up nor validation counts."""
    torch.manual_seed(0)
    backbone, dataset = conv4(), folder_set(Path(source, "train"), True, side)
    make = {"episodic": episodic, "classical": classical}[way]
    model, losses, milestones = make(backbone, dataset, side, loaders)
    optimizer = torch.optim.SGD(model.train().parameters(), rate, 0.9, weight_decay=5e-4)
    started, seen = time.perf_counter(), 0
    while (share := seen / images if images else (time.perf_counter() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = rate * 0.1 ** sum(share >= m for m in milestones)
        optimizer.zero_grad()
        loss, count = next(losses)
        loss.backward()
        optimizer.step()
        seen += count
    found = validate(backbone, folder_set(Path(source, "val"), False, side), validation_episodes)
    return {"images": seen, "accuracy": max(found.values()), "accuracies": found}


if __name__ == "__main__":
    print(json.dumps(learn(**json.loads(sys.argv[1]))))
