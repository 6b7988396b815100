"""The `inpainter` and `erase` stages on one worker."""

import hashlib
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsl.data.manifest import MANIFEST, Dataset, Manifest, Split, SplitContents
from fsl.erasing import inpainters
from fsl.erasing.adversarial import RANKS, Contestants, InpaintingObjective
from fsl.erasing.copies import ErasedShard, Eraser
from fsl.erasing.edge_connect import load_inpainter, read_inpainter_card, save_inpainter
from fsl.erasing.masks import THRESHOLD
from fsl.errors import UsageError
from fsl.evaluation.sheets import one_of_each_class
from fsl.models.saving import load_model, read_card
from fsl.pipeline.stage_settings import EraseStage, InpainterStage
from fsl.pipeline.workshop import Workshop
from fsl.records import digest
from fsl.storage import Location
from fsl.training.events import Activity

SHEET = "sheet.json"

_IMAGES_ON_SHEET = 6
_IMAGES_MEASURED = 256
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class ErasedSet:
    folder: Location
    identity: str
    """The same for any K."""

    def split(self, ranks: int) -> Split:
        dataset = Dataset.open(self.folder)
        if dataset is None:
            raise UsageError(f"The erased copies in {self.folder} are gone. Give --fresh.")
        return replace(dataset.split("train"), erased=ranks)


@dataclass(frozen=True)
class InpainterTraining:
    shop: Workshop
    name: str
    stage: InpainterStage
    classifier: Location

    def inputs(self) -> dict[str, Any]:
        start = read_card(self.classifier).weights_sha256
        return self.shop.training_inputs(self.name) | {"start": start}

    def make(self, output: Location, checkpoint: Location) -> dict[str, Any]:
        shop, classifier = self.shop, load_model(self.classifier)
        with shop.seeded(self.name):
            model = Contestants(self.stage.width)
        objective = InpaintingObjective(model, classifier, shop.plan(self.name))
        feed = shop.feed(objective.to(shop.hardware.device), shop.train)
        # No validation chooses its weights: what makes training images may see base classes only.
        fields = shop.fit(self.name, objective, feed, None, checkpoint)
        if shop.team.leads:
            save_inpainter(model.generators, output)
            inpainter, size = model.generators.as_inpainter(shop.hardware), shop.recipe.image_size
            eraser = Eraser(
                classifier, inpainter, RANKS, THRESHOLD, size, shop.hardware, shop.recipe.framing
            )
            rivals = {"val_hole_error": inpainter, "val_mean_colour_error": inpainters.mean_colour}
            holes = eraser.sample_holes(shop.validation_split, _IMAGES_MEASURED)
            fields["measures"] = {n: inpainters.hole_error(r, holes) for n, r in rivals.items()}
        return fields


@dataclass(frozen=True)
class Erasing:
    shop: Workshop
    name: str
    stage: EraseStage
    classifier: Location
    weights: Location | None
    """The user's ONNX file, or the folder of a trained inpainter."""

    def inputs(self) -> dict[str, Any]:
        inpainter = self.stage.inpainter
        if self.weights and self.stage.onnx_file:
            inpainter = f"onnx {hashlib.sha256(self.weights.read()).hexdigest()}"
        elif self.weights:
            inpainter += f" {read_inpainter_card(self.weights).weights_sha256}"
        return {
            "start": read_card(self.classifier).weights_sha256,
            "threshold": self.stage.threshold,
            "inpainter": inpainter,
            **self.shop.recipe.model_dump(include={"image_size", "precision"}),
            **self.shop.recipe.framing_key,
            "shards": self.shop.train.checksums,
        }

    def make(self, output: Location, checkpoint: Location) -> dict[str, Any]:
        """Each shard is committed as it is done, so there is no checkpoint."""
        shop, stage, split, team = self.shop, self.stage, self.shop.train, self.shop.team
        size, classifier = shop.recipe.image_size, load_model(self.classifier)
        classifier.to(shop.hardware.device)
        eraser = Eraser(
            classifier,
            self._inpainter(),
            stage.k,
            stage.threshold,
            size,
            shop.hardware,
            split.framing,
        )
        mine = split.only(split.shards[team.share(len(split.shards))])
        done: list[ErasedShard] = []

        def progress(images: int) -> None:
            if shop.events.due:
                share = (images + sum(part.shard.images for part in done)) / mine.images
                count = round(share * split.images)
                shop.events.send(Activity(text=self.name, done=count, total=split.images))

        for shard in mine.shards:
            done.append(eraser.shard(split, shard, output, progress))
        # Workers may finish hours apart, and a collective gives up after half an hour.
        for shard in split.shards:
            while not ErasedShard.find(output, shard):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        by_worker = team.gather(done)
        shards = [part.shard for parts in by_worker for part in parts]
        if team.leads:
            shown = one_of_each_class(split, _IMAGES_ON_SHEET)
            eraser.sheet(shown, split.classes).store(output / SHEET)
            Manifest(
                fingerprint=digest([shard.sha256 for shard in shards]),
                shorter_side=size,
                splits={"train": SplitContents(classes=split.classes, shards=shards)},
                left_out={},
            ).store(output / MANIFEST)
        seconds = max(sum(part.seconds for part in parts) for parts in by_worker)
        hole_pixels = np.sum([shard.hole_pixels for shard in shards])
        return {
            "validation": None,
            "images_per_second": split.images / seconds,
            "cpu_seconds": sum(part.cpu_seconds for parts in by_worker for part in parts),
            "measures": {
                "k": stage.k,
                "hole_share": hole_pixels / (split.images * stage.k * size**2),
            },
        }

    def _inpainter(self) -> inpainters.Inpainter:
        if self.weights is None:
            return {"zero": inpainters.zero, "telea": inpainters.telea}[self.stage.inpainter]
        if self.stage.onnx_file:
            return inpainters.OnnxInpainter(self.weights.read(), self.stage.onnx_file)
        return load_inpainter(self.weights).as_inpainter(self.shop.hardware)
