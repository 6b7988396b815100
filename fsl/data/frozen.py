"""What a frozen backbone makes of a split that is streamed: each shard's is computed only once."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch

from fsl.data.manifest import Split
from fsl.data.pool import Pool, Transform, join, load_pool
from fsl.hardware import Hardware


class FeatureCache:
    """On the worker's own disk, until it is dropped."""

    def __init__(self, image_size: int, transform: Transform, hardware: Hardware) -> None:
        self._size, self._transform, self._hardware = image_size, transform, hardware
        self._folder = TemporaryDirectory(prefix="fsl-features-")

    def load(self, split: Split) -> Pool:
        labels = []

        def blocks() -> Iterator[list[torch.Tensor]]:
            for shard in filter(lambda shard: shard.images, split.shards):
                file = Path(self._folder.name, shard.checksum)
                if not file.exists():
                    pool = load_pool(
                        split.only([shard]), self._size, self._hardware, self._transform
                    )
                    tensors = {"items": pool.items.cpu(), "labels": torch.from_numpy(pool.labels)}
                    safetensors.torch.save_file(tensors, file)
                tensors = safetensors.torch.load_file(file)
                labels.append(tensors["labels"])
                yield [tensors["items"]]

        (items,) = join(blocks(), split.images, self._hardware)
        return Pool(items, torch.cat(labels).numpy())
