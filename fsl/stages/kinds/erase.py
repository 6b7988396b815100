"""`erase`: K copies of each training image, erased where its start, a classifier, looks."""

import time
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from fsl.config.fitting import DataFit
from fsl.config.recipe import Recipe
from fsl.config.stage import StageSettings
from fsl.data.manifest import MANIFEST, Manifest, Split, SplitContents
from fsl.erasing import inpainters
from fsl.erasing.copies import ErasedShard, Eraser, mend_erased
from fsl.erasing.edge_connect import load_inpainter
from fsl.erasing.masks import THRESHOLD
from fsl.errors import UsageError, suggest
from fsl.evaluation.sheets import SHEET, one_of_each_class
from fsl.limits import Count
from fsl.models.backbones import Backbone
from fsl.models.methods.base import BackboneSettings, Method
from fsl.models.saving import load_model
from fsl.records import digest
from fsl.stages.base import Inputs, Outcome, Stage, Workload
from fsl.stages.worker import Worker
from fsl.storage import Location
from fsl.training.events import Activity

_PLAIN = {"zero": inpainters.zero, "telea": inpainters.telea}
_TRAINED = "edge-connect"
_IMAGES_ON_SHEET = 6
_SECONDS_BETWEEN_LOOKS = 0.5


class EraseStage(Stage):
    artifacts = (MANIFEST,)

    k: Annotated[Count, Field(ge=0)] = 8
    """With 0, the stage is skipped."""
    threshold: float = Field(THRESHOLD, gt=0, lt=1)
    inpainter: str = "telea"

    @field_validator("inpainter")
    @classmethod
    def _exists(cls, name: str) -> str:
        if name not in (*_PLAIN, _TRAINED) and not name.lower().endswith(".onnx"):
            hint = suggest(name, [*_PLAIN, _TRAINED, "FILE.onnx"])
            raise ValueError(f"there is no inpainter {name}. {hint}")
        return name

    @property
    def offered_copies(self) -> int:
        return self.k

    def needs(self, recipe: Recipe) -> dict[str, str]:
        source = None if self.inpainter in _PLAIN else self.inpainter
        if source == _TRAINED:
            source = next((s.name for s in recipe.before(self.name) if s.kind == "inpainter"), None)
        return super().needs(recipe) | ({"inpainter": source} if source else {})

    def check(self, recipe: Recipe) -> None:
        check_start_classifies(self, recipe)
        later = recipe.after(self.name)
        if later and self.k and not any(s.kind == "episodic" and s.trains_backbone for s in later):
            raise ValueError(
                f"erasing teaches the backbone, which no episodic stage after {self.name} "
                "trains. Set episodic.freeze_backbone=false"
            )
        if not (later or self.k):
            raise ValueError(f"{self.name}.k is 0, so there is nothing to do")
        if self.inpainter == _TRAINED and "inpainter" not in self.needs(recipe):
            raise ValueError(f"{self.name} needs a stage of kind inpainter before it")

    def fit_to_data(self, recipe: Recipe, fit: DataFit) -> Self:
        classes = len(fit.train.classes)
        fitted = self.replace(k=fit.lowered(f"stages.{self.name}.k", self.k, classes))
        if self.needs(recipe)["start"] in recipe.stages:
            fitted._check_maps(recipe.model, classes, recipe.image_size)
        return fitted

    def check_inputs(self, recipe: Recipe, train: Split, inputs: Inputs) -> None:
        if start := inputs.get("start"):
            model = check_classifier(start)
            self._check_maps(model.settings, model.dimensions.base_classes, recipe.image_size)
        if file := inputs.get("inpainter"):
            inpainters.OnnxInpainter(file.read(), file).check(recipe.image_size)

    def _check_maps(self, network: BackboneSettings, classes: int, size: int) -> None:
        if self.k > classes:
            raise UsageError(
                f"Each copy hides one of the classifier's classes, and it has {classes}. "
                f"Lower {self.name}.k from {self.k}."
            )
        try:
            has_places = Backbone(network.backbone, network.width, size).map_shape[1] > 1
        except RuntimeError:
            has_places = False
        if not has_places:
            raise UsageError(
                f"At {size} px, {network.backbone} makes no activation map of several positions, "
                "so no hole could be cut. Raise image_size."
            )

    def key_settings(self, recipe: Recipe, train: Split, val: Split) -> dict[str, object]:
        """Without `k`: an output with more copies serves a stage that asks for fewer."""
        return {
            "threshold": self.threshold,
            "inpainter": self.inpainter if self.inpainter in (*_PLAIN, _TRAINED) else "onnx",
            **recipe.model_dump(include={"image_size", "framing", "precision"}),
            "shards": train.checksums,
        }

    def run(
        self, worker: Worker, inputs: Inputs, output: Location, checkpoint: Location
    ) -> Outcome:
        """Each shard is committed as it is done, so there is no checkpoint."""
        split, group, size = worker.train, worker.group, worker.recipe.image_size
        hardware, inpainter = worker.hardware, self._load_inpainter(worker, inputs)
        classifier = load_model(inputs["start"]).to(hardware.device)
        eraser = Eraser(
            classifier, inpainter, self.k, self.threshold, size, hardware, split.framing
        )
        mine = split.only(split.shards[group.share(len(split.shards))])
        done: list[ErasedShard] = []

        def progress(images: int) -> None:
            if worker.events.due:
                share = (images + sum(part.shard.images for part in done)) / mine.images
                count = round(share * split.images)
                worker.events.send(Activity(text=self.name, done=count, total=split.images))

        for shard in mine.shards:
            done.append(eraser.shard(split, shard, output, progress))
        # Ranks may finish hours apart, and a collective gives up after half an hour.
        for shard in split.shards:
            while not ErasedShard.find(output, shard):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        by_rank = group.all_gather(done)
        shards = [part.shard for parts in by_rank for part in parts]
        if group.is_rank_zero:
            shown = one_of_each_class(split, _IMAGES_ON_SHEET)
            eraser.sheet(shown, split.classes).store(output / SHEET)
            Manifest(
                fingerprint=digest([shard.sha256 for shard in shards]),
                shorter_side=size,
                splits={"train": SplitContents(classes=split.classes, shards=shards)},
                left_out={},
            ).store(output / MANIFEST)
        holes = np.sum([shard.hole_pixels for shard in shards]) / (split.images * self.k * size**2)
        return Outcome(
            split.images / max(sum(part.seconds for part in parts) for parts in by_rank),
            sum(part.cpu_seconds for parts in by_rank for part in parts),
            measures={"k": self.k, "hole_share": holes},
        )

    def _load_inpainter(self, worker: Worker, inputs: Inputs) -> inpainters.Inpainter:
        if self.inpainter in _PLAIN:
            return _PLAIN[self.inpainter]
        if self.inpainter == _TRAINED:
            return load_inpainter(inputs["inpainter"]).as_inpainter(worker.hardware)
        return inpainters.OnnxInpainter(inputs["inpainter"].read(), self.inpainter)

    def is_intact(self, output: Location) -> bool:
        return mend_erased(output)

    def describe(self, outcome: Outcome) -> str:
        measures = outcome.measures or {}
        return f"{measures['k']:.0f} copies an image, with holes of {measures['hole_share']:.0%}"

    def workload(self, recipe: Recipe, train: Split, val: Split) -> Workload:
        return Workload(train.images)


def check_start_classifies(stage: StageSettings, recipe: Recipe) -> None:
    """A model of the user's is checked when it has been found."""
    start, earlier = stage.needs(recipe).get("start"), recipe.before(stage.name)
    if not start or (
        start in recipe.stages
        and not any(s.name == start and s.classifies(recipe) for s in earlier)
    ):
        raise ValueError(
            f"{stage.name} needs a classifier of the base classes. Set {stage.name}.start to a "
            "classify stage, or to a stage or model that has the global loss"
        )


def check_classifier(folder: Location) -> Method:
    if not (model := load_model(folder)).settings.classifies:
        raise UsageError(
            f"{folder} has no classifier of base classes to give activation maps. "
            "Use the model of a classify stage, or one that has the global loss."
        )
    return model


Kind = EraseStage
