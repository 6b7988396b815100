"""easyfsl 1.5, used as its own tutorials use it. Run by other benchmarks, and imports no fsl."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from easyfsl.datasets import EasySet, FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate, predict_embeddings
from torch import nn
from torch.utils.data import DataLoader, Sampler

from benchmarks.timing import peak_gigabytes, steps_per_second

# easyfsl passes `data_source`, which torch's Sampler no longer takes.
Sampler.__init__ = lambda self, data_source=None: None


def conv4():
    """easyfsl ships only ResNets, so this is the textbook Conv-4."""
    blocks = (
        (
            nn.Conv2d(inputs, 64, 3, padding=1, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        for inputs in (3, 64, 64, 64)
    )
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten())


def folder_set(folder, training, side=84):
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    specs = {"class_names": [c.name for c in classes], "class_roots": [str(c) for c in classes]}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(specs, file)
        file.flush()
        return EasySet(Path(file.name), image_size=side, training=training)


def episodes(dataset, queries, count, loaders, shot=1):
    sampler = TaskSampler(dataset, n_way=5, n_shot=shot, n_query=queries, n_tasks=count)
    collate = sampler.episodic_collate_fn
    return DataLoader(dataset, batch_sampler=sampler, collate_fn=collate, num_workers=loaders)


def episode_loss(model, episode):
    support, support_labels, queries, labels, _ = episode
    model.process_support_set(support, support_labels)
    return nn.functional.cross_entropy(model(queries), labels)


def train(source, loaders):
    model = PrototypicalNetworks(conv4()).train()
    optimizer = torch.optim.Adam(model.parameters())
    batches = iter(episodes(folder_set(source / "train", True), 16, 100_000, loaders))

    def step(_):
        optimizer.zero_grad()
        episode_loss(model, next(batches)).backward()
        optimizer.step()

    return {"images_per_second": 85 * steps_per_second(step, 15)}


def score(source, loaders, cached):
    started, backbone = time.perf_counter(), conv4().eval()
    dataset = folder_set(source / "test", False)
    if cached:
        images = DataLoader(dataset, batch_size=128, num_workers=loaders)
        dataset = FeaturesDataset.from_dataframe(predict_embeddings(images, backbone))
        backbone, loaders = nn.Identity(), 0
    evaluate(PrototypicalNetworks(backbone), episodes(dataset, 15, 600, loaders), "cpu", False)
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    task, source, loaders = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    scorings = {"loop": partial(score, cached=False), "cached": partial(score, cached=True)}
    result = ({"train": train} | scorings)[task](source, loaders)
    print(json.dumps(result | {"peak_gb": peak_gigabytes()}))
