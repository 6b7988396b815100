"""One webdataset shard: writing it, and reading it back verified."""

import hashlib
import io
import json
from collections import Counter
from dataclasses import dataclass

from fsl.data.manifest import Shard, Split
from fsl.storage import Location


@dataclass(frozen=True)
class Sample:
    label: int
    """The index of the class within its split."""
    file: str
    extension: str
    image: bytes


def write_shard(root: Location, file: str, samples: list[Sample]) -> Shard:
    # Imported here because it imports torch, which the process that plans a pack has no use for.
    from webdataset import TarWriter

    stream = io.BytesIO()
    with TarWriter(stream, mtime=0, encoder=False) as writer:
        for position, sample in enumerate(samples):
            writer.write(
                {
                    # Keys are split at dots, so the user's file name is a field instead.
                    "__key__": f"{file.removesuffix('.tar')}-{position:05d}",
                    sample.extension: sample.image,
                    "cls": str(sample.label).encode(),
                    "json": json.dumps({"file": sample.file}).encode(),
                }
            )
    content = stream.getvalue()
    (root / file).write(content)
    return Shard(
        file=file,
        bytes=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        class_counts=dict(sorted(Counter(sample.label for sample in samples).items())),
    )


def read_shard(split: Split, shard: Shard) -> list[tuple[int, bytes]]:
    """The label and encoded image of each sample.

    webdataset misses many cuts and every flipped bit, so the checksum is verified first.
    """
    from webdataset.tariterators import group_by_keys, tar_file_expander

    content = (split.root / shard.file).read_if_present()
    if content is None:
        raise split.damaged(shard, "it is missing")
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        raise split.damaged(shard, "its checksum differs from the manifest's")
    files = tar_file_expander(
        [{"url": shard.file, "stream": io.BytesIO(content)}],
        select_files=lambda name: not name.endswith(".json"),
    )
    samples = [
        (int(fields["cls"]), fields.get("jpg") or fields["png"]) for fields in group_by_keys(files)
    ]
    if Counter(label for label, _ in samples) != shard.class_counts:
        raise split.damaged(shard, "its classes differ from the manifest's")
    return samples
