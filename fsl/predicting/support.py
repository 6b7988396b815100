"""The embedded examples of each class. Saved, they are one safetensors file."""

from dataclasses import dataclass, field, replace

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
    copies: list[Example] = Field(default_factory=list)


@dataclass
class Support:
    model: str
    """A hash of the model that embedded it. Another's features would mean nothing."""
    rows: dict[Example, Tensor] = field(default_factory=dict)
    """As an `Embedder` makes them."""
    ranges: Ranges = field(default_factory=dict)
    """By which its images of over 8 bits were scaled, where the model has no range for them."""
    copies: set[Example] = field(default_factory=set)
    """Those that hold the same photograph as another of their class."""
    format_version: int = 2

    @property
    def classes(self) -> list[str]:
        return sorted({name for name, _ in self.rows})

    def copy(self) -> "Support":
        return replace(self, rows=dict(self.rows), copies=set(self.copies))

    def in_several_classes(self) -> list[tuple[Example, str]]:
        """Each example whose image an earlier class has too, with that class."""
        firsts: dict[str, str] = {}
        return [
            ((name, sha256), firsts[sha256])
            for name, sha256 in sorted(self.rows)
            if firsts.setdefault(sha256, name) != name
        ]

    def tensors(self, examples: list[Example]) -> tuple[Tensor, Tensor]:
        """Their rows and labels."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        labels = torch.tensor([numbers[name] for name, _ in examples])
        return torch.stack([self.rows[example] for example in examples]), labels

    def save(self, file: Location) -> None:
        """It replaces only a support of which it has every example."""
        if file.read_if_present() is not None:
            try:
                there = Support.load(file)
                is_covered = there.model == self.model and there.rows.keys() <= self.rows.keys()
            except UsageError:
                is_covered = False
            if not is_covered:
                raise UsageError(
                    f"{file} exists, and holds something that would be lost. To add to a saved "
                    "support, give it as --support too. To correct one, choose another name."
                )
        examples, copies = sorted(self.rows), sorted(self.copies)
        card = _Card(model=self.model, examples=examples, ranges=self.ranges, copies=copies)
        text = torch.frombuffer(bytearray(card.model_dump_json().encode()), dtype=torch.uint8)
        file.write(safetensors.torch.save({"features": self.tensors(examples)[0], "card": text}))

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
        rows = dict(zip(card.examples, features.flatten(1), strict=True))
        return cls(card.model, rows, card.ranges, {*card.copies}, card.format_version)
