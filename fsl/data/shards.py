"""One webdataset shard: writing it, and reading it back verified."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field, replace

from fsl.data.manifest import SelectedShard, Shard, Split
from fsl.data.tar import join_files, split_files
from fsl.storage import Location


@dataclass(frozen=True)
class Sample:
    label: int
    """The index of the class within its split."""
    file: str
    extension: str
    image: bytes
    extras: dict[str, bytes] = field(default_factory=dict)
    """Further fields, by their extensions."""


def write_shard(root: Location, file: str, samples: list[Sample]) -> Shard:
    files = []
    for position, sample in enumerate(samples):
        fields = {
            sample.extension: sample.image,
            "cls": str(sample.label).encode(),
            # Keys are split at dots, so the user's file name is a field instead.
            "json": json.dumps({"file": sample.file}).encode(),
            **sample.extras,
        }
        key = f"{file.removesuffix('.tar')}-{position:05d}"
        files += [(f"{key}.{extension}", value) for extension, value in sorted(fields.items())]
    content = join_files(files)
    (root / file).write(content)
    return Shard(
        file=file,
        bytes=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        class_counts=dict(sorted(Counter(sample.label for sample in samples).items())),
    )


def read_shard(split: Split, shard: Shard) -> list[Sample]:
    """webdataset misses many cuts and every flipped bit, so the checksum is verified first."""
    from webdataset.tariterators import group_by_keys

    content = (split.root / shard.file).read_if_present()
    if content is None:
        raise split.damaged(shard, "it is missing")
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        raise split.damaged(shard, "its checksum differs from the manifest's")
    files = (
        {"fname": name, "data": data, "__url__": shard.file} for name, data in split_files(content)
    )
    samples = [_sample(fields) for fields in group_by_keys(files)]
    if isinstance(shard, SelectedShard):
        pairs = zip(samples, shard.labels, strict=True)
        samples = [replace(sample, label=label) for sample, label in pairs if label >= 0]
    if Counter(sample.label for sample in samples) != shard.class_counts:
        raise split.damaged(shard, "its classes differ from the manifest's")
    return samples


def _sample(fields: dict[str, bytes]) -> Sample:
    label, file = int(fields.pop("cls")), json.loads(fields.pop("json"))["file"]
    extension = "jpg" if "jpg" in fields else "png"
    image = fields.pop(extension)
    extras = {name: value for name, value in fields.items() if not name.startswith("__")}
    return Sample(label, file, extension, image, extras)
