import hashlib
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import webdataset
from PIL import Image

from fsl import api
from fsl.data.images import to_pixels
from fsl.data.shards import read_shard
from fsl.errors import UsageError
from fsl.records import digest
from fsl.storage import locate
from tests.helpers import Notes, flip_a_bit, make_spec, pack_folder, run_recipe, save, write_folders


@pytest.fixture
def source(patterns_folder, tmp_path):
    return shutil.copytree(patterns_folder, tmp_path / "source")


def test_plain_webdataset_reads_every_file_with_its_name_and_class(source, tmp_path):
    (source / "train/train000").rename(source / "train/ü #1 $(x) 猫")
    (source / "train/train001/0.png").rename(source / "train/train001/a.v2 'q'.png")
    split = pack_folder(source, tmp_path / "packed", shard_images=50).split("train")
    urls = [str(split.root / shard.file) for shard in split.shards]
    found = {}
    for sample in webdataset.WebDataset(urls, shardshuffle=False):
        file = source / json.loads(sample["json"])["file"]
        assert split.classes[int(sample["cls"])] == file.parent.name
        found[file] = sample["png"]
    assert found == {file: file.read_bytes() for file in source.glob("train/*/*")}


def test_the_fingerprint_follows_bytes_and_classes_but_not_names(source, tmp_path, patterns):
    (source / "val").rename(source / "Validation")
    (source / "train/train001/0.png").rename(source / "train/train001/other.png")
    assert pack_folder(source, tmp_path / "a").fingerprint == patterns.fingerprint
    (source / "train/train001/other.png").rename(source / "train/train002/other.png")
    assert pack_folder(source, tmp_path / "b").fingerprint != patterns.fingerprint


def test_copies_are_dropped_and_the_held_out_one_kept(source, tmp_path, patterns):
    shutil.copy(source / "test/test000/0.png", source / "train/train000/leak.png")
    shutil.copy(source / "test/test000/1.png", source / "val/val000/leak.png")
    shutil.copy(source / "val/val000/0.png", source / "val/val000/twin.png")
    shutil.copy(source / "val/val001/0.png", source / "train/train001/leak.JPEG")
    notes = Notes()
    dataset = pack_folder(source, tmp_path / "packed", notes)
    dropped = {"train/train000/leak.png", "val/val000/leak.png", "val/val000/twin.png"}
    dropped.add("train/train001/leak.JPEG")
    assert set(dataset.manifest.left_out) == dropped
    assert dataset.fingerprint == patterns.fingerprint
    assert "4 duplicate" in notes.text


def test_bad_files_are_one_error_or_skipped_on_request(source, tmp_path, patterns):
    bad = {
        "train/train000/cut.png": (source / "train/train000/0.png").read_bytes()[:300],
        "train/train003/empty.jpg": b"",
        "val/val001/empty.jpg": b"",
        "test/test000/page.jpg": b"<html></html>",
    }
    for name, content in bad.items():
        (source / name).write_bytes(content)
    with pytest.raises(UsageError) as error:
        pack_folder(source, tmp_path / "packed")
    assert all(name in str(error.value) for name in bad)
    assert not list(tmp_path.glob("packed/*"))
    dataset = pack_folder(source, tmp_path / "packed", skip_bad=True)
    assert set(dataset.manifest.left_out) == set(bad)
    assert dataset.fingerprint == patterns.fingerprint


def test_nothing_is_overwritten(source, tmp_path):
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed/train-00000.tar").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        pack_folder(source, tmp_path / "packed")
    assert (tmp_path / "packed/train-00000.tar").read_text() == "mine"
    first = pack_folder(source, tmp_path / "other").fingerprint[:12]
    (source / "train/train001/0.png").unlink()
    with pytest.raises(UsageError, match=f"{first} at 256 px. This one would have (?!{first})"):
        pack_folder(source, tmp_path / "other")


def test_the_fingerprint_is_the_hash_of_each_classes_checksums(patterns, patterns_folder):
    def checksums(folder):
        return sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir())

    splits = {
        s.name: {c.name: checksums(c) for c in s.iterdir()} for s in patterns_folder.iterdir()
    }
    assert patterns.fingerprint == digest(splits)


def test_all_cores_give_the_same_shards(source, tmp_path, patterns, monkeypatch):
    monkeypatch.setattr("fsl.data.preparing._BYTES_WORTH_PROCESSES", 0)
    monkeypatch.setattr("fsl.data.inventory._FILES_WORTH_PROCESSES", 0)
    monkeypatch.setattr("fsl.data.inventory._FILES_IN_A_TASK", 37)
    assert pack_folder(source, tmp_path / "packed", shard_images=48).manifest == patterns.manifest


def test_a_killed_pack_is_no_data_set_and_can_be_given_again(source, tmp_path, patterns):
    script = f"""
import os
from fsl import api, listener
class Killer(listener.Listener):
    def activity(self, text, done=0, total=None):
        if (text, done) == ("packing", 8):
            os.kill(os.getpid(), 9)
api.pack({str(source)!r}, {str(tmp_path / "packed")!r}, shard_images=24, listener=Killer())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert len(list(tmp_path.glob("packed/*.tar"))) == 8
    with pytest.raises(UsageError, match="has not finished"):
        make_spec(tmp_path / "packed")
    assert pack_folder(source, tmp_path / "packed", shard_images=48).manifest == patterns.manifest
    assert set(locate(tmp_path / "packed").sizes()) == set(patterns.root.sizes())


def test_a_cut_altered_or_missing_shard_is_an_error_that_names_it(source, tmp_path):
    split = pack_folder(source, tmp_path / "packed", shard_images=48).split("train")
    shard = split.shards[1]
    file, whole = tmp_path / "packed" / shard.file, (split.root / shard.file).read()
    assert len(read_shard(split, shard)) == 48
    flip_a_bit(file)
    with pytest.raises(UsageError, match=shard.file):
        read_shard(split, shard)
    # Cuts between samples, which leave a valid tar file, among them.
    for length in [*range(0, len(whole), 3584), None]:
        file.unlink() if length is None else file.write_bytes(whole[:length])
        with pytest.raises(UsageError, match=shard.file):
            read_shard(split, shard)
        with pytest.raises(UsageError, match=shard.file):
            split.check_present()


def test_skipping_every_image_leaves_no_data_set(tmp_path):
    for name in "abcdef":
        (tmp_path / f"source/{name}").mkdir(parents=True)
        (tmp_path / f"source/{name}/0.jpg").write_text(f"version https://git-lfs.invalid {name}")
    with pytest.raises(UsageError, match="no labelled image that can be read"):
        pack_folder(tmp_path / "source", tmp_path / "packed", skip_bad=True)
    assert not list(tmp_path.glob("packed/*"))


def test_deep_images_share_one_range_which_the_model_then_keeps(tmp_path):
    generator, source = np.random.default_rng(0), tmp_path / "source"
    for top, name in zip([4095, 1000] * 3, "abcdef", strict=True):
        for number in range(3):
            values = generator.integers(0, top, (16, 16), np.uint16)
            save(source / f"{name}/{number}.png", Image.fromarray(values))
    spec, _ = run_recipe(dataset := pack_folder(source, tmp_path / "packed"), {"way": 2})
    predictor = api.load(spec.run.model.uri, source)
    for split in spec.splits.values():
        for sample in read_shard(split, split.shards[0]):
            file = source / sample.file
            expected = np.asarray(Image.open(file)) // 16
            assert (np.asarray(Image.open(io.BytesIO(sample.image))) == expected).all()
            assert (
                to_pixels(file.read_bytes(), 16, predictor.preprocessing)[..., 0] == expected
            ).all()
    assert dataset.manifest.ranges == {"integer": (0, 4096)}


def test_a_drawn_split_is_printed_unless_all_classes_are_to_be_scored(tmp_path):
    write_folders(tmp_path / "birds", "abcdef")
    dataset = pack_folder(tmp_path / "birds", tmp_path / "packed", notes := Notes())
    assert f"for test: {', '.join(dataset.split('test').classes)}." in notes.text
    pack_folder(tmp_path / "birds", tmp_path / "scored", notes := Notes(), for_training=False)
    assert "Chose" not in notes.text


def test_classes_that_were_taken_for_splits_are_named_with_the_remedy(tmp_path):
    days = [f"{bird}/day{day}" for bird in ("crow", "owl", "wren") for day in range(6)]
    write_folders(tmp_path / "birds", days)
    pack_folder(tmp_path / "birds", tmp_path / "packed", notes := Notes())
    assert "Took crow, owl, wren for splits" in notes.text and "--class-depth 1" in notes.text


def test_a_folder_that_may_not_be_read_is_named(source, tmp_path, monkeypatch):
    """No mode would keep root out."""
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("val003"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(UsageError, match="val003: Permission denied"):
        pack_folder(source, tmp_path / "packed")
