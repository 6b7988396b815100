"""`fsl pack`."""

from pathlib import Path

from fsl.api.notebook import PROGRESS
from fsl.listener import Listener
from fsl.reports import PackReport, SplitReport
from fsl.storage import locate_output


def pack(
    source: str | Path,
    dest: str | Path,
    *,
    splits: str | Path | None = None,
    crop: bool = False,
    class_depth: int | None = None,
    label_column: str | None = None,
    size: int = 256,
    shard_images: int = 1024,
    skip_bad: bool = False,
    listener: Listener = PROGRESS,
) -> PackReport:
    """Turn a folder of images, in any layout that fsl knows, into shards and a manifest."""
    from fsl.data.opening import pack_source
    from fsl.data.pack import PackSettings
    from fsl.data.sources import Layout, scan

    settings = PackSettings.of_request(
        shorter_side=size, shard_images=shard_images, skip_bad=skip_bad
    )
    layout = Layout(Path(splits).expanduser() if splits else None, crop, class_depth, label_column)
    found = scan(Path(source).expanduser(), layout)
    dataset = pack_source(found, locate_output(dest), settings, listener)
    packed = [dataset.split(name) for name in dataset.manifest.splits]
    return PackReport(
        dest=str(dataset.root),
        fingerprint=dataset.fingerprint,
        splits={
            s.name: SplitReport(
                classes=int((s.class_sizes() > 0).sum()),
                images=s.images,
                shards=len(s.shards),
                examples=s.classes[:3],
            )
            for s in packed
        },
        left_out=dataset.manifest.left_out,
    )
