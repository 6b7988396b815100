"""The embedded examples of each class. Saved, they are one safetensors file."""

from dataclasses import dataclass, field

import safetensors.torch
import torch
from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor

from fsl.data.depth import Ranges
from fsl.errors import UsageError
from fsl.records import Record
from fsl.storage import Location

Example = tuple[str, str]
"""A class, and the SHA-256 of an image."""


class _Card(Record):
    model: str
    examples: list[Example]
    ranges: Ranges = Field(default_factory=dict)


@dataclass
class Support:
    model: str
    """A hash of the model that embedded it. Another's features would mean nothing."""
    features: dict[Example, Tensor] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    """By which its images of over 8 bits were scaled, where the model has no range for them."""

    @property
    def classes(self) -> list[str]:
        return sorted({name for name, _ in self.features})

    def tensors(self) -> tuple[Tensor, Tensor]:
        """Features and labels, in an order that does not depend on when each was added."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        examples = sorted(self.features)
        labels = torch.tensor([numbers[name] for name, _ in examples])
        return torch.stack([self.features[example] for example in examples]), labels

    def save(self, file: Location) -> None:
        """It replaces only a support of which it has every example."""
        if file.read_if_present() is not None:
            try:
                there = Support.load(file)
                is_covered = (
                    there.model == self.model and there.features.keys() <= self.features.keys()
                )
            except UsageError:
                is_covered = False
            if not is_covered:
                raise UsageError(
                    f"{file} exists, and holds something that would be lost. To add to a saved "
                    "support, give it as --support too. Otherwise choose another name."
                )
        card = _Card(
            model=self.model, examples=sorted(self.features), ranges=self.ranges
        ).model_dump_json()
        text = torch.frombuffer(bytearray(card.encode()), dtype=torch.uint8)
        file.write(
            safetensors.torch.save({"features": self.tensors()[0].contiguous(), "card": text})
        )

    @classmethod
    def load(cls, file: Location) -> "Support":
        content = file.read_if_present()
        if content is None:
            raise UsageError(f"The support {file} does not exist.")
        try:
            tensors = safetensors.torch.load(content)
            text, features = tensors["card"].numpy().tobytes(), tensors["features"]
        except (SafetensorError, KeyError) as error:
            raise UsageError(
                f"{file} is neither a folder of class folders nor a whole saved support."
            ) from error
        card = _Card.parse(text, file)
        return cls(card.model, dict(zip(card.examples, features, strict=True)), card.ranges)
