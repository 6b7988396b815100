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
from fsl.data.images import refuse_unreadable
from fsl.data.pool import batch_size
from fsl.data.sources.folders import read_folders
from fsl.errors import UsageError, some
from fsl.hardware import Hardware, Precision
from fsl.listener import LOG, Listener
from fsl.models.precision import widen
from fsl.models.saving import load_model, read_card
from fsl.predicting.head import Head, adapt_head
from fsl.predicting.reading import AnyImage, Decoded, Named, decode_all, find_images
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
        self._listener, card = listener, read_card(folder)
        self.model = load_model(folder).requires_grad_(False).to(self._hardware.device)
        given = card.model.model_dump(mode="json", exclude_defaults=True)
        self._support = Support(digest(card.weights_sha256, card.dimensions.image_size, given))
        self._head: Head | None = None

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
            self._support.features |= Support.load(place, self._support.model).features
            self._head = None
            return self
        notes: list[str] = []
        pictures = list(read_folders(place.path, notes))
        for note in notes:
            self._listener.note(note)
        named = [Named(str(Path(source, p.file)), place.path / p.file) for p in pictures]
        return self.add_named([picture.label for picture in pictures], named)

    def add_named(self, labels: Sequence[str], images: Sequence[Named]) -> Self:
        known, added = self._support.features, dict[Example, Tensor]()
        unreadable: dict[str, str] = {}
        decoded = decode_all(images, self.model.dimensions.image_size, unreadable)
        new = (each for each in decoded if (labels[each.position], each.sha256) not in known)
        for batch, features in self._embed(new, len(images), "embedding the support"):
            examples = ((labels[each.position], each.sha256) for each in batch)
            added.update(zip(examples, widen(features).cpu(), strict=True))
        self._account_for(unreadable)
        known |= added
        self._head = None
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
        for note in notes:
            self._listener.note(note)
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
        decoded = decode_all(images, self.model.dimensions.image_size, unreadable)
        for batch, features in self._embed(decoded, len(images), "predicting"):
            with torch.no_grad(), hardware.autocast():
                logits = self._head(features)
            yield batch, logits
        self._account_for(unreadable)

    def _embed(
        self, decoded: Iterator[Decoded], total: int, activity: str
    ) -> Iterator[tuple[list[Decoded], Tensor]]:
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
