"""A stream of files to a stream of embeddings: decoded on all cores while the model works."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

import fsl
from fsl.data.augment import to_images
from fsl.data.decoding import UnreadableImageError
from fsl.data.images import Preprocessing, refuse_unreadable, to_pixels
from fsl.data.likeness import SIGNATURE_BYTES, signatures, thumbnail
from fsl.data.parallel import in_order
from fsl.data.pool import batch_size
from fsl.errors import some
from fsl.hardware import Hardware
from fsl.listener import Listener
from fsl.models.embedder import Embedder
from fsl.models.methods import modules_of
from fsl.models.users import users_code
from fsl.predicting.cache import Cache
from fsl.predicting.reading import Named
from fsl.records import digest

_AHEAD, _MOST_IN_A_BLOCK = 64, 256


@dataclass
class Embedded:
    position: int
    sha256: str
    entry: bytes
    """The signature and then the row, as the cache has them. Until it is embedded, the first."""
    pixels: NDArray[np.uint8] | None = None
    """While it waits to be embedded."""

    @property
    def signature(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.entry, np.uint8, SIGNATURE_BYTES)


Block = tuple[list[Embedded], Tensor]
"""Images and their rows."""


@dataclass(frozen=True)
class Embedding:
    embedder: Embedder
    model_hash: str
    hardware: Hardware
    preprocessing: Preprocessing
    cache_file: Path | None
    skip_bad: bool
    listener: Listener

    def blocks(self, images: Sequence[Named], activity: str) -> Iterator[Block]:
        """In order. Those that cannot be read are refused, or noted, after the last."""
        listener, unreadable = self.listener, dict[str, str]()
        listener.activity(activity, 0, len(images))
        with closing(Cache(self.cache_file, listener.note)) as cache:
            for block, rows in self._blocks(images, cache, unreadable):
                yield block, rows
                listener.activity(activity, block[-1].position + 1, len(images))
        if not self.skip_bad:
            refuse_unreadable(unreadable, "--skip-bad")
        if unreadable:
            names = some(sorted(unreadable))
            listener.note(f"Left out {len(unreadable)} unreadable file(s): {names}.")

    def _blocks(
        self, images: Sequence[Named], cache: Cache, unreadable: dict[str, str]
    ) -> Iterator[Block]:
        model, scope = self.embedder.model, self._scope()
        block, waiting = list[Embedded](), list[Embedded]()
        full_batch = batch_size(self.hardware, model.dimensions.image_size)
        for each in self._decoded(images, cache, scope, unreadable):
            block.append(each)
            if each.pixels is not None:
                waiting.append(each)
            if len(waiting) == full_batch or len(block) >= max(full_batch, _MOST_IN_A_BLOCK):
                yield block, self._rows(block, waiting, cache, scope)
                block, waiting = [], []
        if block:
            yield block, self._rows(block, waiting, cache, scope)

    def _scope(self) -> bytes:
        """All that decides an entry, besides its image."""
        code = [users_code(module) for module in modules_of(self.embedder.model.settings)]
        precision = str(self.hardware.dtype)
        scope = digest(self.model_hash, self.preprocessing, precision, fsl.__version__, code)
        return bytes.fromhex(scope)[:16]

    def _decoded(
        self, images: Sequence[Named], cache: Cache, scope: bytes, unreadable: dict[str, str]
    ) -> Iterator[Embedded]:
        size = self.embedder.model.dimensions.image_size

        def read(position: int, image: Named) -> list[tuple[int, str, bytes]]:
            try:
                return [(position, hashlib.sha256(content := image.read()).hexdigest(), content)]
            except OSError as error:
                unreadable[image.name] = str(error)
                return []

        def decode(position: int, sha256: str, content: bytes, entry: bytes) -> list[Embedded]:
            if entry:
                return [Embedded(position, sha256, entry)]
            try:
                pixels = to_pixels(content, size, self.preprocessing)
            except (UnreadableImageError, OSError) as error:
                unreadable[images[position].name] = str(error)
                return []
            signature = signatures([thumbnail(Image.fromarray(pixels))]).tobytes()
            return [Embedded(position, sha256, signature, pixels)]

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            files = (f for own in in_order(threads, read, enumerate(images), _AHEAD) for f in own)
            looked_up = ((*file, cache.get(_key(scope, file[1]))) for file in files)
            for decoded in in_order(threads, decode, looked_up, _AHEAD):
                yield from decoded

    def _rows(
        self, block: list[Embedded], waiting: list[Embedded], cache: Cache, scope: bytes
    ) -> Tensor:
        """Unlike a pool's, a short batch is not filled up, so one image is answered quickly."""
        if waiting:
            pixels = torch.stack([torch.tensor(each.pixels) for each in waiting])
            with torch.no_grad(), self.hardware.autocast():
                rows = self.embedder(to_images(pixels.to(self.hardware.device)))
            for each, row in zip(waiting, rows.cpu().numpy(), strict=True):
                each.entry, each.pixels = each.entry + row.tobytes(), None
            cache.put({_key(scope, each.sha256): each.entry for each in waiting})
        table = [np.frombuffer(each.entry, np.float32, offset=SIGNATURE_BYTES) for each in block]
        return torch.from_numpy(np.stack(table))


def _key(scope: bytes, sha256: str) -> bytes:
    return scope + bytes.fromhex(sha256)
