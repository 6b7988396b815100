"""`classify`: a linear classifier over all base classes, on single images."""

from fsl.stages.model_stage import ModelStage


class ClassifyStage(ModelStage):
    def own_head(self) -> dict[str, object]:
        return {"method": "classifier"}


Kind = ClassifyStage
