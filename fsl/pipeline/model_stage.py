"""A `classify` or `episodic` stage on one worker."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fsl.data.feed import Feed
from fsl.evaluation.scoring import answer
from fsl.models.methods import build, users_code
from fsl.models.methods.base import Method
from fsl.models.saving import load_model, read_card, save_model
from fsl.pipeline.erase_stages import ErasedSet
from fsl.pipeline.fitting import dimensions
from fsl.pipeline.workshop import Workshop
from fsl.reports import Score
from fsl.storage import Location
from fsl.training.objective import MethodObjective


@dataclass(frozen=True)
class ModelTraining:
    shop: Workshop
    name: str
    start: Location | None = None
    erased: ErasedSet | None = None
    """The last erase stage's output, whether or not this stage uses it."""

    def inputs(self) -> dict[str, Any]:
        """Everything that the stage's output depends on, besides the code."""
        recipe, copies = self.shop.recipe, self.shop.recipe.copies_of(self.name)
        return self.shop.training_inputs(self.name) | {
            "model": recipe.model_of(self.name).model_dump(mode="json"),
            "start": read_card(self.start).weights_sha256 if self.start else None,
            "validation": recipe.validation_of(self.name).model_dump(),
            "copies": vars(copies) | {"of": self.erased.identity}
            if copies and self.erased
            else None,
            **users_code(recipe.model_of(self.name)),
        }

    def starting_model(self) -> Method:
        """From `start` come the backbone, and any other part of the same name and shape."""
        shop, size = self.shop, dimensions(self.shop.recipe, self.shop.train)
        if self.start:
            size = size.model_copy(
                update={"as_published": read_card(self.start).dimensions.as_published}
            )
        with shop.seeded(self.name):
            model = build(shop.recipe.model_of(self.name), size)
        if self.start:
            earlier = dict(load_model(self.start).named_children())
            for name, part in model.named_children():
                if name in earlier and _shapes(earlier[name]) == _shapes(part):
                    part.load_state_dict(earlier[name].state_dict())
        return model.to(shop.hardware.device)

    def prepare(self) -> tuple[MethodObjective, Feed]:
        shop, model = self.shop, self.starting_model()
        plan, frozen = shop.plan(self.name), shop.recipe.model_stages[self.name].freeze_backbone
        objective, split = MethodObjective(model, plan, frozen), shop.train
        if plan.copies:
            assert self.erased
            split = self.erased.split(plan.copies.ranks)
        feature_bytes = 0
        if encode := objective.encoder():
            blank = torch.zeros(1, *[shop.recipe.image_size] * 2, 3, dtype=torch.uint8)
            with torch.no_grad(), shop.hardware.autocast():
                feature_bytes = encode(blank.to(shop.hardware.device)).nbytes
        return objective, shop.feed(objective, split, feature_bytes)

    def make(self, output: Location, checkpoint: Location) -> dict[str, Any]:
        shop, hardware = self.shop, self.shop.hardware
        started, (objective, feed) = time.process_time(), self.prepare()
        validation = shop.validation_pool(objective)
        protocol = shop.recipe.validation_of(self.name)

        def validate() -> Score:
            features = validation.transformed(objective.embed, hardware)
            return answer(objective.model, features, protocol, hardware, shop.team).score()

        if any(parameter.requires_grad for parameter in objective.parameters()):
            fields = shop.fit(self.name, objective, feed, validate, checkpoint)
        else:
            # Prototypes on a frozen backbone have nothing to learn.
            objective.eval()
            fields = {"validation": validate(), "images_per_second": 0.0}
            fields["cpu_seconds"] = shop.team.size * (time.process_time() - started)
        if shop.team.leads:
            save_trained(objective.model, output, shop)
        return fields


def save_trained(model: Method, folder: Location, shop: Workshop) -> None:
    recipe = shop.recipe
    save_model(model, folder, recipe.shot, recipe.model_dump(mode="json"), shop.trained_on)


def _shapes(part: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in part.state_dict().items()}
