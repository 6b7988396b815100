from types import SimpleNamespace

import pytest

from fsl.data import sources
from fsl.data.sources.splitting import complete_splits
from fsl.errors import UsageError


def scan(root):
    """Each split's classes with their files, and the notes."""
    source, found, files = sources.scan(root), {}, {}
    for picture in source.pictures:
        found.setdefault(picture.split, set()).add(picture.label)
        files.setdefault(picture.label, []).append(picture.file)
    classes = complete_splits(found, source.notes)
    splits = {split: {name: files[name] for name in names} for split, names in classes.items()}
    return SimpleNamespace(splits=splits, notes=source.notes)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def counts(source):
    return {split: len(classes) for split, classes in source.splits.items()}


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(100, (64, 16, 20)), (20, (10, 5, 5)), (15, (5, 5, 5)), (10, (4, 3, 3)), (6, (2, 2, 2))],
)
def test_class_folders_are_split_by_class(tmp_path, classes, expected):
    source = scan(touch(tmp_path, *(f"wrapper/c{n}/1.jpg" for n in range(classes))))
    assert tuple(counts(source).values()) == expected
    names = [name for split in source.splits.values() for name in split]
    assert sorted(names) == sorted(f"c{n}" for n in range(classes))


def test_split_folders_by_their_other_names_and_nested_classes(tmp_path):
    source = scan(touch(tmp_path, "Meta-Train/a/x/1.JPG", "valid/b/1.png", "NOVEL/c/a.v2.jpeg"))
    assert source.splits == {
        "train": {"a/x": ["Meta-Train/a/x/1.JPG"]},
        "val": {"b": ["valid/b/1.png"]},
        "test": {"c": ["NOVEL/c/a.v2.jpeg"]},
    }


def test_a_class_may_be_called_train(tmp_path):
    names = ["train", "test", "bus", "car", "tram", "ship"]
    source = scan(touch(tmp_path, *(f"{name}/1.jpg" for name in names)))
    assert sorted(name for split in source.splits.values() for name in split) == sorted(names)


def test_splits_that_share_classes_are_split_again(tmp_path):
    source = scan(
        touch(tmp_path, *(f"{s}/c{n}/1.jpg" for s in ("train", "test") for n in range(9)))
    )
    assert counts(source) == {"train": 3, "val": 3, "test": 3}
    assert all(len(files) == 2 for split in source.splits.values() for files in split.values())
    assert "share classes" in source.notes[0]


def test_a_missing_val_split_comes_out_of_train(tmp_path):
    touch(tmp_path, "test/x/1.jpg", *(f"train/c{n}/1.jpg" for n in range(30)))
    assert counts(scan(tmp_path)) == {"train": 24, "val": 6, "test": 1}


def test_clutter_is_counted_and_never_a_class(tmp_path):
    clutter = [".DS_Store", "c0/._1.jpg", "c0/notes.txt", "__MACOSX/c0/1.jpg", "cover.jpg"]
    touch(tmp_path, *clutter, *(f"c{n}/1.jpg" for n in range(6)))
    (tmp_path / "c1/loop").symlink_to(tmp_path)
    source = scan(tmp_path)
    assert [len(files) for split in source.splits.values() for files in split.values()] == [1] * 6
    assert "4 hidden" in source.notes[0] and "cover.jpg" in source.notes[1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "does not exist"),
        (["a.txt"], "no images"),
        (["1.jpg"], "not in class folders"),
        (["a/1.jpg", "b/1.jpg"], "(?s)at least 6.*fsl predict timm/"),
    ],
)
def test_each_mistake_has_its_message(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        scan(touch(tmp_path / "source", *files))
