"""One webdataset shard: writing it, and reading it back verified."""

import hashlib
import io
import json
import tarfile
from collections import Counter
from dataclasses import dataclass, field, replace

from fsl.data.manifest import SelectedShard, Shard, Split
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
    # Not webdataset's TarWriter, whose import takes torch's seconds and memory in every process.
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for position, sample in enumerate(samples):
            fields = {
                sample.extension: sample.image,
                "cls": str(sample.label).encode(),
                # Keys are split at dots, so the user's file name is a field instead.
                "json": json.dumps({"file": sample.file}).encode(),
            }
            for extension, value in sorted((fields | sample.extras).items()):
                member = tarfile.TarInfo(f"{file.removesuffix('.tar')}-{position:05d}.{extension}")
                member.size, member.mode = len(value), 0o444
                archive.addfile(member, io.BytesIO(value))
    content = stream.getvalue()
    (root / file).write(content)
    return Shard(
        file=file,
        bytes=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        class_counts=dict(sorted(Counter(sample.label for sample in samples).items())),
    )


def read_shard(split: Split, shard: Shard) -> list[Sample]:
    """webdataset misses many cuts and every flipped bit, so the checksum is verified first."""
    from webdataset.tariterators import group_by_keys, tar_file_expander

    content = (split.root / shard.file).read_if_present()
    if content is None:
        raise split.damaged(shard, "it is missing")
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        raise split.damaged(shard, "its checksum differs from the manifest's")
    files = tar_file_expander([{"url": shard.file, "stream": io.BytesIO(content)}])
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
