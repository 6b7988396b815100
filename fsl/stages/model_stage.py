"""What the kinds whose output is a few-shot classifier share."""

import math
import time
from abc import abstractmethod
from typing import Self

import torch
from torch import nn

from fsl.config.fitting import DataFit
from fsl.config.recipe import Recipe
from fsl.data.loader import BatchLoader
from fsl.data.manifest import Split
from fsl.errors import UsageError
from fsl.evaluation.scoring import Protocol, answer
from fsl.limits import Count
from fsl.models.backbones import BACKBONES
from fsl.models.backbones.pretrained import configuration, is_timm
from fsl.models.checks import check_model
from fsl.models.cost import training_cost
from fsl.models.methods import build, modules_of, parse_settings
from fsl.models.methods.base import BackboneSettings, Method, MethodSettings
from fsl.models.saving import FILES, is_intact, load_model, read_card, save_model
from fsl.reports import Score
from fsl.stages.base import Inputs, Outcome, Workload
from fsl.stages.training import TrainingStage, pool_capacity
from fsl.stages.worker import Worker
from fsl.storage import Location
from fsl.training.objective import MethodObjective

# Over the training images. More would only learn them by heart.
_MOST_PASSES = 300
# Of the recipe's side. A backbone that trains on smaller images meets objects at another scale.
_SMALLEST_SIDE_SHARE = 0.75
# A part that one stage fits and the next takes over must be of the same shape in both.
_AS_MODEL = "as-model"


class ModelStage(TrainingStage):
    makes_model, artifacts = True, FILES

    freeze_backbone: bool = False
    """Each image then passes the backbone once, without augmentation."""
    validation_shot: Count | None = None
    """Before the last stage: at most this many, so that runs at any shot share the stage."""

    @abstractmethod
    def own_head(self) -> dict[str, object] | None:
        """The method under which it trains the recipe's backbone, if not the recipe's."""

    def training_split(self, worker: Worker, inputs: Inputs) -> Split:
        return worker.train

    def method(self, recipe: Recipe) -> MethodSettings:
        if (head := self.own_head()) is None:
            return recipe.model
        shared = {key for key, value in head.items() if value == _AS_MODEL}
        of_model = recipe.model.model_dump(include={*BackboneSettings.model_fields, *shared})
        settings: MethodSettings = parse_settings(head | of_model)
        return settings

    def validation(self, recipe: Recipe) -> Protocol:
        # The last stage's validation is the run's.
        most = recipe.after(self.name) and self.validation_shot
        shot = min(most or recipe.shot, recipe.shot)
        return recipe.protocol(recipe.validation.episodes).model_copy(update={"shot": shot})

    @property
    def trains_backbone(self) -> bool:
        return not self.freeze_backbone

    def classifies(self, recipe: Recipe) -> bool:
        return self.method(recipe).classifies

    def check(self, recipe: Recipe) -> None:
        super().check(recipe)
        method, plan = self.method(recipe), self.batch_plan(recipe)
        way = (plan.sub_episodes or plan).shape.way
        if method.tied_to_way and way != recipe.way:
            raise ValueError(
                f"{method.method} is tied to its number of classes, so it cannot train "
                f"{way}-way and be scored {recipe.way}-way. Leave {self.name}.way unset, "
                f"or set {self.name}.sub_episodes"
            )
        if not recipe.after(self.name) and method != recipe.model:
            raise ValueError(
                f"the last stage, {self.name}, does not train {recipe.model.method}, whose "
                "head would stay untrained. End with an episodic stage that has no `head`"
            )

    def fit_to_data(self, recipe: Recipe, fit: DataFit) -> Self:
        side, steps, plan = self.image_size, self.steps, self.batch_plan(recipe)
        if side and f"stages.{self.name}.image_size" not in fit.asked:
            least = math.ceil(_SMALLEST_SIDE_SHARE * recipe.image_size)
            side = min(max(side, least), recipe.image_size)
        if self.trains_backbone:
            most = _MOST_PASSES * fit.train.images // plan.originals_per_step
            steps = fit.lowered(f"stages.{self.name}.steps", steps, most)
        fit.notes.extend(fit.train.check_episodes(plan.shape.way, plan.shape.shot))
        check_model(
            self.method(recipe),
            recipe.dimensions(fit.train),
            stage=self.name,
            side=side or recipe.image_size,
            is_frozen=self.freeze_backbone,
            is_from_scratch="start" not in self.needs(recipe),
        )
        return self.replace(image_size=side, steps=steps)

    def key_settings(self, recipe: Recipe, train: Split, val: Split) -> dict[str, object]:
        return super().key_settings(recipe, train, val) | {
            "model": self.method(recipe).model_dump(mode="json"),
            "validation": self.validation(recipe).model_dump(),
        }

    def may_stream(self, recipe: Recipe, train: Split) -> bool:
        # The sizes of features and of holes are not known before the work starts.
        holds_more = self.freeze_backbone or self.batch_plan(recipe).copies is not None
        return holds_more or train.images > pool_capacity(recipe, train)

    def modules(self, recipe: Recipe) -> list[str]:
        return [*super().modules(recipe), *modules_of(self.method(recipe))]

    def check_inputs(self, recipe: Recipe, train: Split, inputs: Inputs) -> None:
        folder = inputs["start"]
        start, ours = load_model(folder), recipe.model
        theirs, size = start.settings, start.dimensions.image_size
        is_published = is_timm(ours.backbone)
        if theirs.backbone != ours.backbone or (
            theirs.width != ours.width and ours.backbone in BACKBONES
        ):
            raise UsageError(
                f"{folder} has another backbone than the recipe. To start from it, set "
                f"model.backbone={theirs.backbone} model.width={theirs.width}."
            )
        is_of_one_size = is_published and configuration(ours.backbone).fixed_input_size
        if is_of_one_size and size != recipe.image_size:
            raise UsageError(f"{folder} reads only images of {size} px. Set image_size={size}.")

    def starting_model(self, worker: Worker, start: Location | None) -> Method:
        """From `start` come the backbone, and any other part of the same name and shape."""
        size = worker.recipe.dimensions(worker.train)
        if start:
            as_published = read_card(start).dimensions.as_published
            size = size.model_copy(update={"as_published": as_published})
        with self.seeded(worker.recipe):
            model = build(self.method(worker.recipe), size)
        if start:
            _take_over(model, load_model(start))
        return model.to(worker.hardware.device)

    def prepare(self, worker: Worker, inputs: Inputs) -> tuple[MethodObjective, BatchLoader]:
        model = self.starting_model(worker, inputs.get("start"))
        objective = MethodObjective(model, self.batch_plan(worker.recipe), self.freeze_backbone)
        return objective, self.loader(worker, objective, self.training_split(worker, inputs))

    def run(
        self, worker: Worker, inputs: Inputs, output: Location, checkpoint: Location
    ) -> Outcome:
        recipe, hardware, started = worker.recipe, worker.hardware, time.process_time()
        objective, loader = self.prepare(worker, inputs)
        pool = worker.pools.validation.get(worker.val, recipe.image_size, objective, hardware)

        def validate() -> Score:
            features, protocol = (
                pool.transformed(objective.embed, hardware),
                self.validation(recipe),
            )
            return answer(objective.model, features, protocol, hardware, worker.group).score()

        if any(parameter.requires_grad for parameter in objective.parameters()):
            outcome = self.fit(worker, objective, loader, validate, checkpoint, recipe.gpu)
        else:
            # Prototypes on a frozen backbone have nothing to learn.
            objective.eval()
            score = validate()
            outcome = Outcome(0.0, worker.group.world_size * (time.process_time() - started), score)
        if worker.group.is_rank_zero:
            save_trained(objective.model, output, worker)
        return outcome

    def is_intact(self, output: Location) -> bool:
        return is_intact(output)

    def describe(self, outcome: Outcome) -> str:
        return f"{outcome.validation} on validation"

    def workload(self, recipe: Recipe, train: Split, val: Split) -> Workload:
        load, rounds = super().workload(recipe, train, val), min(self.validations, self.steps)
        size, side = recipe.dimensions(train), self.image_size or recipe.image_size
        flops, weights = training_cost(self.method(recipe), size, side, self.freeze_backbone)
        return load._replace(
            flops=flops * load.images,
            weights=weights,
            embedded=rounds * val.images if self.trains_backbone else train.images + val.images,
            episodes=rounds * recipe.validation.episodes,
        )


def save_trained(model: Method, folder: Location, worker: Worker) -> None:
    recipe = worker.recipe
    save_model(model, folder, recipe.shot, recipe.model_dump(mode="json"), worker.trained_on)


def _take_over(model: Method, earlier: Method) -> None:
    parts, weights = dict(earlier.named_children()), dict(earlier.named_parameters(recurse=False))
    for name, part in model.named_children():
        if name in parts and _shapes(parts[name]) == _shapes(part):
            part.load_state_dict(parts[name].state_dict())
    for name, weight in model.named_parameters(recurse=False):
        if name in weights and weights[name].shape == weight.shape:
            weight.data.copy_(weights[name].data)


def _shapes(part: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in part.state_dict().items()}
