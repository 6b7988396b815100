"""`inpainter`: EdgeConnect, trained on the holes that its start, a classifier, cuts."""

from typing import Literal

from pydantic import Field, PositiveFloat

from fsl.config.recipe import Recipe
from fsl.config.stage import PREVIOUS
from fsl.data.manifest import Split
from fsl.erasing import edge_connect, inpainters
from fsl.erasing.adversarial import RANKS, Contestants, InpaintingObjective
from fsl.erasing.copies import Eraser
from fsl.erasing.masks import THRESHOLD
from fsl.limits import Count, Steps
from fsl.models.saving import is_intact, load_model
from fsl.stages.base import Inputs, Outcome
from fsl.stages.kinds.erase import check_classifier, check_start_classifies
from fsl.stages.training import TrainingStage
from fsl.stages.worker import Worker
from fsl.storage import Location
from fsl.training.stepping import GpuSettings

_IMAGES_MEASURED = 256


class InpainterStage(TrainingStage):
    artifacts = edge_connect.WEIGHTS, edge_connect.CARD

    width: int = Field(8, ge=1, le=256)
    """The published network's is 64."""
    steps: Steps = 4000
    batch: Count = 16
    optimizer: Literal["sgd", "adam"] = "adam"
    lr: PositiveFloat = 0.002
    momentum: float = Field(0.5, gt=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["cosine", "step"] = "cosine"

    def needs(self, recipe: Recipe) -> dict[str, str]:
        # It practises on the holes that it will have to fill.
        starts = (stage.start for stage in recipe.after(self.name) if stage.kind == "erase")
        start = next(starts, PREVIOUS) if self.start == PREVIOUS else self.start
        found = recipe.resolve_start(start, before=self.name)
        return {"start": found} if found else {}

    def check(self, recipe: Recipe) -> None:
        check_start_classifies(self, recipe)
        super().check(recipe)

    def check_inputs(self, recipe: Recipe, train: Split, inputs: Inputs) -> None:
        check_classifier(inputs["start"])

    def run(
        self, worker: Worker, inputs: Inputs, output: Location, checkpoint: Location
    ) -> Outcome:
        recipe, hardware, classifier = worker.recipe, worker.hardware, load_model(inputs["start"])
        with self.seeded(recipe):
            model = Contestants(self.width)
        objective = InpaintingObjective(model, classifier, self.batch_plan(recipe))
        loader = self.loader(worker, objective.to(hardware.device), worker.train)
        # No validation chooses its weights: what makes training images may see base classes only.
        # Finding edges waits for the CPU, which neither a graph nor the compiler can hold.
        outcome = self.fit(worker, objective, loader, None, checkpoint, GpuSettings(graph=False))

        def save_and_measure() -> dict[str, float]:
            edge_connect.save_inpainter(model.generators, output)
            ours, size = model.generators.as_inpainter(hardware), recipe.image_size
            eraser = Eraser(classifier, ours, RANKS, THRESHOLD, size, hardware, recipe.framing)
            holes = eraser.sample_holes(worker.val, _IMAGES_MEASURED)
            rivals = {"val_hole_error": ours, "val_mean_colour_error": inpainters.mean_colour}
            return {name: inpainters.hole_error(rival, holes) for name, rival in rivals.items()}

        return outcome._replace(measures=worker.group.on_rank_zero(save_and_measure))

    def is_intact(self, output: Location) -> bool:
        return is_intact(output, self.artifacts)

    def describe(self, outcome: Outcome) -> str:
        errors = outcome.measures or {}
        ours, plain = errors["val_hole_error"], errors["val_mean_colour_error"]
        return f"an error of {ours:.3f} in validation holes, where the mean colour has {plain:.3f}"


Kind = InpainterStage
