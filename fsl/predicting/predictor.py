"""A model together with the examples that define its classes."""

import copy
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fsl.data.augment import to_images
from fsl.data.depth import Ranges
from fsl.data.images import Preprocessing, refuse_unreadable
from fsl.data.pool import batch_size
from fsl.data.sources.folders import read_folders
from fsl.errors import UsageError, some
from fsl.hardware import Hardware, Precision, gpu_problem
from fsl.home import home
from fsl.listener import LOG, Listener
from fsl.models.backbones.pretrained import is_timm
from fsl.models.precision import widen
from fsl.models.pretrained import pretrained_model
from fsl.models.saving import load_model, read_card
from fsl.predicting.head import Head, adapt_head
from fsl.predicting.reading import AnyImage, Decoded, Named, decode_all, find_images, ranges_in
from fsl.predicting.support import Example, Support
from fsl.records import digest
from fsl.reports import Prediction
from fsl.storage import DiskLocation, Location, locate, locate_new, locate_output


class Predictor:
    """Each example is embedded once. A call that fails leaves it as it was."""

    def __init__(
        self,
        folder: Location,
        precision: Precision = "float32",
        skip_bad: bool = False,
        listener: Listener = LOG,
    ) -> None:
        self._hardware, self._skip_bad = Hardware.detect(precision), skip_bad
        self._listener = listener
        if problem := gpu_problem():
            listener.note(f"Predicting on the CPU. {problem}")
        self._use(folder)

    def _use(self, folder: Location) -> None:
        self.model = load_model(folder).requires_grad_(False).to(self._hardware.device)
        self._support = Support(_embedder(folder))
        self._head: Head | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        return self._preprocessing(self._support.ranges)

    def _preprocessing(self, ranges: Ranges) -> Preprocessing:
        own = self.model.dimensions.preprocessing
        return own.model_copy(update={"ranges": ranges | own.ranges})

    @property
    def classes(self) -> list[str]:
        return self._support.classes

    def add(self, label: str, images: AnyImage | Iterable[AnyImage]) -> Self:
        """Examples of one class, which may be new."""
        found = self._find(images)
        return self.add_named([str(label)] * len(found), found)

    def add_support(self, source: str | os.PathLike[str]) -> Self:
        """A folder of class folders, or a file from `save_support`."""
        place = locate(source)
        if not (isinstance(place, DiskLocation) and place.path.is_dir()):
            return self._add_saved(Support.load(place), place)
        notes: list[str] = []
        pictures = list(read_folders(place.path, notes))
        self._listener.note_all(notes)
        named = [Named(str(Path(source, p.file)), place.path / p.file) for p in pictures]
        return self.add_named([picture.label for picture in pictures], named)

    def _add_saved(self, saved: Support, file: Location) -> Self:
        if saved.model != self._support.model:
            backbone = self.model.settings.backbone
            if is_timm(backbone) and not self.model.dimensions.base_classes and not self.classes:
                earlier = pretrained_model(backbone, locate(home()), format1=True)
                if saved.model == _embedder(earlier):
                    self._listener.note(f"{file} was made from centre squares, so those are seen.")
                    self._use(earlier)
        ranges = saved.ranges | self._support.ranges
        if saved.model != self._support.model or not saved.ranges.items() <= ranges.items():
            raise UsageError(
                f"{file} was saved with another model, or with its images read in another way than "
                "the examples before it. Give it first, or give its images again."
            )
        self._support.features |= saved.features
        self._support.ranges, self._head = ranges, None
        return self

    def add_named(self, labels: Sequence[str], images: Sequence[Named]) -> Self:
        known, added = self._support.features, dict[Example, Tensor]()
        unreadable: dict[str, str] = {}
        ranges = ranges_in(images) | self._support.ranges
        size = self.model.dimensions.image_size
        decoded = decode_all(images, size, self._preprocessing(ranges), unreadable)
        new = (each for each in decoded if (labels[each.position], each.sha256) not in known)
        for batch, features in self._embed(new, len(images), "embedding the support"):
            examples = ((labels[each.position], each.sha256) for each in batch)
            added.update(zip(examples, widen(features).cpu(), strict=True))
        self._account_for(unreadable)
        known |= added
        self._support.ranges, self._head = ranges, None
        return self

    def without_support(self) -> Self:
        """Another predictor, which shares this one's model."""
        other = copy.copy(self)
        other._support, other._head = Support(self._support.model), None
        return other

    def save_support(self, file: str | os.PathLike[str]) -> None:
        if not self.classes:
            raise UsageError("There is no support to save.")
        self._support.save(locate_output(file))

    def export(self, file: str | os.PathLike[str]) -> None:
        """One ONNX file, with the support, the class names and the normalisation inside."""
        from fsl.predicting.export import export_onnx

        self._check_classes()
        export_onnx(self.model, self._support, locate_new(file))

    def predict(
        self, images: AnyImage | Iterable[AnyImage], min_probability: float = 0.0
    ) -> list[Prediction]:
        return self.predict_named(self._find(images), min_probability)

    def predict_named(self, images: Sequence[Named], min_probability: float) -> list[Prediction]:
        if not 0 <= min_probability <= 1:
            raise UsageError(f"A probability is from 0 to 1, and not {min_probability}.")
        classes, predictions = self.classes, []
        for batch, logits in self._score(images):
            assert self._head
            best = logits.softmax(-1).max(-1)
            for each, chance, label in zip(batch, *(b.tolist() for b in best), strict=True):
                predictions.append(
                    Prediction(
                        image=images[each.position].name,
                        label=classes[label] if chance >= min_probability else None,
                        probability=chance,
                        shortlist=self._head.shortlist,
                    )
                )
        return predictions

    def probabilities(self, images: AnyImage | Iterable[AnyImage]) -> Tensor:
        """[images, classes], in the order of `classes`."""
        blocks = [logits.softmax(-1).cpu() for _, logits in self._score(self._find(images))]
        return torch.cat(blocks) if blocks else torch.empty(0, len(self.classes))

    def _find(self, images: AnyImage | Iterable[AnyImage]) -> list[Named]:
        notes: list[str] = []
        found = find_images(images, notes)
        self._listener.note_all(notes)
        return found

    def _check_classes(self) -> None:
        if len(classes := self.classes) < 2:
            raise UsageError(
                f"The support needs two classes or more, and has {some(classes) or 'none'}."
            )

    def _score(self, images: Sequence[Named]) -> Iterator[tuple[list[Decoded], Tensor]]:
        hardware, unreadable = self._hardware, dict[str, str]()
        if self._head is None:
            self._check_classes()
            self._listener.activity("adapting to the support")
            support, labels = (tensor.to(hardware.device) for tensor in self._support.tensors())
            with torch.no_grad(), hardware.autocast():
                self._head = adapt_head(self.model, support, labels, len(self.classes))
            if count := self._head.shortlist:
                self._listener.note(
                    f"{self.model.settings.method} rescores the {count} classes that are nearest "
                    f"by cosine, of {len(self.classes)}. Probabilities are among those {count}."
                )
        decoded = decode_all(
            images, self.model.dimensions.image_size, self.preprocessing, unreadable
        )
        for batch, features in self._embed(decoded, len(images), "predicting"):
            with torch.no_grad(), hardware.autocast():
                logits = self._head(features)
            yield batch, logits
        self._account_for(unreadable)

    def _embed(
        self, decoded: Iterator[Decoded], total: int, activity: str
    ) -> Iterator[tuple[list[Decoded], Tensor]]:
        """Unlike a pool's, a short batch is not filled up, so one image is answered quickly."""
        hardware = self._hardware
        size = batch_size(hardware, self.model.dimensions.image_size)
        self._listener.activity(activity, 0, total)
        while batch := list(itertools.islice(decoded, size)):
            pixels = torch.from_numpy(np.stack([each.pixels for each in batch]))
            with torch.no_grad(), hardware.autocast():
                features = self.model.embed(to_images(pixels.to(hardware.device)))
            yield batch, features
            self._listener.activity(activity, batch[-1].position + 1, total)

    def _account_for(self, unreadable: dict[str, str]) -> None:
        if not self._skip_bad:
            refuse_unreadable(unreadable, "fsl predict")
        if unreadable:
            names = some(sorted(unreadable))
            self._listener.note(f"Left out {len(unreadable)} unreadable file(s): {names}.")


def _embedder(folder: Location) -> str:
    """A hash of all that decides a model's features. Format 1 had no choice of framing."""
    card = read_card(folder)
    given = card.model.model_dump(mode="json", exclude_defaults=True)
    framing = {card.dimensions.preprocessing.framing} - {"centre"}
    return digest(card.weights_sha256, card.dimensions.image_size, given, *framing)
