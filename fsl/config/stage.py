"""What a recipe asks of a stage's settings, whatever its kind."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, PrivateAttr, SerializeAsAny

from fsl.errors import suggest
from fsl.records import Settings

if TYPE_CHECKING:
    from fsl.config.fitting import DataFit
    from fsl.config.recipe import Recipe

PREVIOUS, SCRATCH = "previous", "scratch"

# Found by name, as plugins are, so that a new kind is one new file.
_KINDS = "fsl.stages.kinds"


class StageSettings(Settings):
    makes_model: ClassVar[bool] = False
    """Whether its output is a few-shot classifier."""

    kind: str
    start: str = PREVIOUS
    """`previous`, `scratch`, an earlier stage's name, or a model of the user's."""
    _name: str = PrivateAttr("")

    @property
    def name(self) -> str:
        """Its key in the recipe's `stages`."""
        return self._name

    @property
    def offered_copies(self) -> int:
        """The erased copies of each image that its output holds."""
        return 0

    @property
    def trains_backbone(self) -> bool:
        return False

    def classifies(self, recipe: "Recipe") -> bool:
        """Whether its output has a linear classifier of the base classes."""
        return False

    def needs(self, recipe: "Recipe") -> dict[str, str]:
        """What it reads, by role: the names of earlier stages, or of the user's models or files."""
        start = recipe.resolve_start(self.start, before=self.name)
        return {"start": start} if start else {}

    def check(self, recipe: "Recipe") -> None:
        """Raises ValueError if it cannot run at its place in the recipe."""

    def pruned(self, recipe: "Recipe") -> Self:
        """The same training, without reference to any stage that it does not need."""
        return self

    def fit_to_data(self, recipe: "Recipe", fit: "DataFit") -> Self:
        return self

    def fit_to_budget(self, budget: float) -> Self:
        return self

    def fit_to_world_size(self, world_size: int, notes: list[str], format1: bool) -> Self:
        return self

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def stage_class(kind: object) -> type[StageSettings]:
    """Raises ValueError if there is no such kind."""
    package = importlib.import_module(_KINDS)
    kinds = [module.name for module in pkgutil.iter_modules(package.__path__)]
    if kind not in kinds:
        raise ValueError(f"there is no kind {kind}. {suggest(str(kind), kinds)}")
    found: type[StageSettings] = importlib.import_module(f"{_KINDS}.{kind}").Kind
    return found


def _parse(given: Any) -> Any:
    return (
        stage_class(given.get("kind")).model_validate(given) if isinstance(given, dict) else given
    )


AnyStageSettings = Annotated[SerializeAsAny[StageSettings], BeforeValidator(_parse)]
