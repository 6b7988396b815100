import io

import numpy as np
import pytest
from webdataset import TarWriter

from fsl.data.tar import join_files, split_files


@pytest.mark.parametrize("count", [0, 1, 9, 10, 200])
def test_writes_and_reads_the_bytes_that_webdataset_writes(count):
    generator, stream = np.random.default_rng(count), io.BytesIO()
    sizes = generator.choice([0, 1, 511, 512, 513, 1024, 70_000], count)
    files = [(f"train-00000-{i:05d}.jpg", generator.bytes(size)) for i, size in enumerate(sizes)]
    with TarWriter(stream, mtime=0, encoder=False) as writer:
        for name, content in files:
            writer.write({"__key__": name.removesuffix(".jpg"), "jpg": content})
    assert join_files(files) == stream.getvalue()
    assert list(split_files(stream.getvalue())) == files
