"""`fsl pack`."""

from pathlib import Path

from fsl.listener import LOG, Listener
from fsl.reports import PackReport, SplitReport
from fsl.storage import locate_output


def pack(
    source: str | Path,
    dest: str | Path,
    *,
    size: int = 256,
    shard_images: int = 1024,
    skip_bad: bool = False,
    listener: Listener = LOG,
) -> PackReport:
    """Turn class folders, or split folders of them, into webdataset shards and a manifest."""
    from fsl.data.pack import PackSettings
    from fsl.pipeline.datasets import pack_source

    settings = PackSettings(shorter_side=size, shard_images=shard_images, skip_bad=skip_bad)
    dataset = pack_source(Path(source).expanduser(), locate_output(dest), settings, listener)
    splits = [dataset.split(name) for name in dataset.manifest.splits]
    return PackReport(
        dest=str(dataset.root),
        fingerprint=dataset.fingerprint,
        splits={
            s.name: SplitReport(
                classes=int((s.class_sizes() > 0).sum()), images=s.images, shards=len(s.shards)
            )
            for s in splits
        },
        left_out=dataset.manifest.left_out,
    )
