"""A model together with the examples that define its classes."""

import copy
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fsl.data.depth import Ranges
from fsl.data.images import Preprocessing
from fsl.data.sources.memory import Labelled, labelled_files
from fsl.errors import UsageError, some
from fsl.hardware import Hardware, Precision, gpu_problem
from fsl.home import home
from fsl.listener import LOG, Listener
from fsl.models.embedder import Embedder
from fsl.models.fitted import head_named
from fsl.models.pretrained import pretrained_model
from fsl.models.rules import is_transductive
from fsl.models.saving import load_model, read_card
from fsl.predicting.cache import FILE
from fsl.predicting.classifier import Classifier
from fsl.predicting.embedding import Embedded, Embedding
from fsl.predicting.reading import (
    AnyImage,
    Named,
    copies_among,
    find_images,
    ranges_in,
    read_class_folders,
)
from fsl.predicting.scoring import Scoring
from fsl.predicting.support import Example, Support
from fsl.records import digest
from fsl.reports import Candidate, Prediction
from fsl.storage import Location, locate, locate_new, locate_output


class Predictor:
    """A call that fails leaves it as it was."""

    def __init__(
        self,
        folder: Location,
        head: str | None = None,
        precision: Precision = "float32",
        skip_bad: bool = False,
        cache: bool = False,
        listener: Listener = LOG,
    ) -> None:
        """With `auto`, only the images to name are embedded in bfloat16, and only where it pays."""
        self._quick, self._skip_bad = Hardware.detect(precision), skip_bad
        self.hardware = Hardware.detect("float32") if precision == "auto" else self._quick
        self._head, self._listener = head_named(head), listener
        self._cache_file = home() / FILE if cache else None
        if problem := gpu_problem():
            listener.note(f"Predicting on the CPU. {problem}")
        self._use(folder)

    def _use(self, folder: Location) -> None:
        self.folder = folder
        self.model = load_model(folder).requires_grad_(False).to(self.hardware.device)
        self.embedder = Embedder(self.model)
        self._start(Support(_model_hash(folder)))

    def _start(self, support: Support) -> None:
        self.support, self.sources = support, dict[Example, Named]()
        self._repeats: list[str] = []
        self._classifier: Classifier | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        return self._preprocessing(self.support.ranges)

    def _preprocessing(self, ranges: Ranges) -> Preprocessing:
        own = self.model.dimensions.preprocessing
        return own.model_copy(update={"ranges": ranges | own.ranges})

    @property
    def classes(self) -> list[str]:
        return self.support.classes

    @property
    def head(self) -> str:
        return self.classifier().name

    def add(self, label: str, images: AnyImage | Iterable[AnyImage]) -> Self:
        """Examples of one class, which may be new."""
        found = self._find(images)
        return self.add_named([str(label)] * len(found), found)

    def add_labelled(self, examples: Labelled) -> Self:
        """A Dataset of (image, label), or the tuple (images, labels)."""
        pairs = list(labelled_files(examples))
        images = [Named(f"example {row}", content) for row, (_, content) in enumerate(pairs)]
        return self.add_named([str(label) for label, _ in pairs], images)

    def add_support(self, *sources: str | os.PathLike[str]) -> Self:
        """Folders of class folders, or files from `save_support`."""
        folders = [each for each in sources if os.path.isdir(os.path.expanduser(each))]
        # On a copy, which a failure leaves behind.
        other, notes = copy.copy(self), list[str]()
        other.support, other.sources = self.support.copy(), dict(self.sources)
        # Saved ones first, as they say how the others are to be read.
        for file in (locate(each) for each in sources if each not in folders):
            other._add_saved(Support.load(file), file)
        if folders:
            labels, images = read_class_folders(folders, other.classes, notes)
            self._listener.note_all(notes)
            other.add_named(labels, images)
        vars(self).update(vars(other))
        return self

    def _add_saved(self, saved: Support, file: Location) -> None:
        is_other, is_first = saved.model != self.support.model, not self.support.rows
        if is_other and is_first and self.model.dimensions.is_untrained:
            earlier = pretrained_model(self.model.settings.backbone, locate(home()), format1=True)
            if saved.model == _model_hash(earlier):
                self._listener.note(f"{file} was made from centre squares, so those are seen.")
                self._use(earlier)
        ranges = saved.ranges | self.support.ranges
        if saved.model != self.support.model or not saved.ranges.items() <= ranges.items():
            raise UsageError(
                f"{file} was saved with another model. Give that, or the images again."
                if is_first
                else f"{file} was saved with another model, or with its images read in another way "
                "than the examples before it. Give it first, or give its images again."
            )
        if saved.format_version == 1 and not self._head:
            self._listener.note(f"{file} is of format 1, so it keeps the model's own head.")
            self._head = "own"
        self._extend(saved.rows, saved.copies, ranges)

    def add_named(self, labels: Sequence[str], images: Sequence[Named]) -> Self:
        ranges = ranges_in(images) | self.support.ranges
        preprocessing, added = self._preprocessing(ranges), dict[Example, Tensor]()
        sources, signatures, repeats = dict[Example, Named](), list[np.ndarray](), list[str]()
        for block, rows in self._embedding(preprocessing).blocks(images, "embedding the support"):
            for each, row in zip(block, rows, strict=True):
                if (example := (labels[each.position], each.sha256)) not in added:
                    added[example], sources[example] = row, images[each.position]
                    signatures.append(each.signature.copy())
                elif sources[example].source != images[each.position].source:
                    repeats.append(images[each.position].name)
        examples, copies = list(added), set[Example]()
        if examples:
            self._listener.activity("looking for copies")
            own_labels, table = [label for label, _ in examples], np.stack(signatures)
            for group in copies_among([*sources.values()], own_labels, table, preprocessing.ranges):
                copies.update(examples[place] for place in group[1:])
        if lost := sorted(set(labels) - {label for label, _ in examples}):
            self._listener.note(f"No image of {some(lost)} could be read.")
        self.sources |= sources
        self._repeats = [*self._repeats, *repeats]
        self._extend(added, copies, ranges)
        return self

    def name_of(self, example: Example) -> str:
        """A saved support has no names."""
        return self.sources[example].name if example in self.sources else f"sha256:{example[1]}"

    @property
    def copies(self) -> list[str]:
        """The images that repeat another of their class."""
        return sorted([*self._repeats, *map(self.name_of, self.support.copies)])

    def _extend(self, rows: dict[Example, Tensor], copies: set[Example], ranges: Ranges) -> None:
        self.support.rows |= rows
        self.support.copies |= copies
        self.support.ranges, self._classifier = ranges, None

    def without_support(self) -> Self:
        """Another predictor, which shares this one's model."""
        (other := copy.copy(self))._start(Support(self.support.model))
        return other

    def save_support(self, file: str | os.PathLike[str]) -> None:
        if not self.support.rows:
            raise UsageError("There is no support to save.")
        self.support.save(locate_output(file))

    def export(self, file: str | os.PathLike[str]) -> None:
        """One ONNX file, with the head, the class names and the normalisation inside."""
        from fsl.predicting.export import export_onnx

        self.check_inductive("exported")
        export_onnx(self.embedder, self.support, self.head, locate_new(file))

    def check_inductive(self, use: str) -> None:
        if is_transductive(self._head):
            raise UsageError(
                f"{self._head} is transductive: it answers all queries together, so it cannot be "
                f"{use}. Give another --head."
            )

    def classifier(self) -> Classifier:
        """It is fitted when it is first needed."""
        if self._classifier is None:
            if len(classes := self.classes) < 2:
                raise UsageError(
                    f"The support needs two classes or more, and has {some(classes) or 'none'}."
                )
            if disputed := self.support.in_several_classes():
                listed = [f"{self.name_of(first)} is also {other}" for first, other in disputed]
                self._listener.note(f"{len(listed)} image(s) are in two classes: {some(listed)}.")
            self._listener.activity("fitting the head")
            with torch.no_grad(), self.hardware.autocast():
                self._classifier = Classifier(self.embedder, self.support, self._head)
            if self._classifier.name == "whitened" and not self.model.dimensions.is_untrained:
                self._listener.note("The head is `whitened`, and not the model's own.")
            if count := self._classifier.shortlist:
                self._listener.note(
                    f"{self.model.settings.method} rescores the {count} classes that are nearest "
                    f"by cosine, of {len(classes)}. Probabilities are among those {count}."
                )
        return self._classifier

    def predict(
        self,
        images: AnyImage | Iterable[AnyImage],
        min_probability: float = 0.0,
        min_familiarity: float = 0.0,
        top: int = 1,
    ) -> list[Prediction]:
        return self.predict_named(self._find(images), min_probability, min_familiarity, top)

    def predict_named(
        self,
        images: Sequence[Named],
        min_probability: float = 0.0,
        min_familiarity: float = 0.0,
        top: int = 1,
    ) -> list[Prediction]:
        for name, share in {"probability": min_probability, "familiarity": min_familiarity}.items():
            if not 0 <= share <= 1:
                raise UsageError(f"A {name} is from 0 to 1, and not {share}.")
        if top < 1:
            raise UsageError(f"`top` is a number of classes, and cannot be {top}.")
        classifier, predictions = self.classifier(), []
        if min_familiarity and not classifier.can_hold_out:
            raise UsageError(
                "With one photograph a class, nothing shows how familiar a member looks. Add more."
            )
        if min_familiarity and (lone := classifier.lone_classes()):
            self._listener.note(f"With one example, more members are turned away: {some(lone)}.")
        for block, logits, familiarities in self._scored(images):
            best = logits.softmax(-1).topk(min(top, classifier.shortlist or logits.shape[1]))
            columns = (column.tolist() for column in (*best, familiarities))
            for each, chances, labels, familiarity in zip(block, *columns, strict=True):
                names = [classifier.classes[label] for label in labels]
                is_refused = chances[0] < min_probability or familiarity < min_familiarity
                ranked = zip(names, chances, strict=True)
                predictions.append(
                    Prediction(
                        image=images[each.position].name,
                        label=None if is_refused else names[0],
                        probability=chances[0],
                        shortlist=classifier.shortlist,
                        familiarity=None if math.isnan(familiarity) else familiarity,
                        head=classifier.name,
                        top=[Candidate(label=name, probability=p) for name, p in ranked],
                    )
                )
        return predictions

    def probabilities(self, images: AnyImage | Iterable[AnyImage]) -> Tensor:
        """[images, classes], in the order of `classes`."""
        blocks = [logits.softmax(-1).cpu() for _, logits, _ in self._scored(self._find(images))]
        return torch.cat(blocks) if blocks else torch.empty(0, len(self.classes))

    def embed(self, images: AnyImage | Iterable[AnyImage]) -> tuple[list[str], Tensor]:
        """The images' names, and their [images, D] embeddings."""
        found, names, blocks = self._find(images), list[str](), []
        preprocessing = self._preprocessing(ranges_in(found) | self.support.ranges)
        for block, rows in self._embedding(preprocessing).blocks(found, "embedding"):
            names += [found[each.position].name for each in block]
            with torch.no_grad():
                blocks.append(self.embedder.vectors(rows.to(self.hardware.device)).cpu())
        if not names:
            raise UsageError("There is no image to embed.")
        return names, torch.cat(blocks)

    def _find(self, images: AnyImage | Iterable[AnyImage]) -> list[Named]:
        notes: list[str] = []
        found = find_images(images, notes)
        self._listener.note_all(notes)
        return found

    def _scored(self, images: Sequence[Named]) -> Iterator[tuple[list[Embedded], Tensor, Tensor]]:
        embedding = self._embedding(self.preprocessing)
        return Scoring(self.classifier(), embedding, self._quick).blocks(images)

    def _embedding(self, preprocessing: Preprocessing) -> Embedding:
        model = self.embedder, self.support.model, self.hardware
        return Embedding(*model, preprocessing, self._cache_file, self._skip_bad, self._listener)


def _model_hash(folder: Location) -> str:
    """Of all that decides a model's features. Format 1 had no choice of framing."""
    card = read_card(folder)
    later = set(card.model.implied_by_format1)
    given = card.model.model_dump(mode="json", exclude_defaults=True, exclude=later)
    framing = {card.dimensions.preprocessing.framing} - {"centre"}
    return digest(card.weights_sha256, card.dimensions.image_size, given, *framing)
