from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl.data import sources
from fsl.data.sources.splitting import complete_splits
from fsl.errors import UsageError


def scan(root, **layout):
    """Each split's classes with their files, and the notes."""
    source, found, files = sources.scan(root, sources.Layout(**layout)), {}, {}
    for picture in source.pictures:
        found.setdefault(picture.split, set()).add(picture.label)
        files.setdefault(picture.label, []).append(picture.file)
    classes = complete_splits(found, source.notes, source.has_families).classes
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


BIRDS = "wren robin crow owl gull swan hawk dove".split()  # noqa: SIM905
NUMBERED = [f"kind{n:02}" for n in range(8)]


def names_in(source):
    return sorted(name for split in source.splits.values() for name in split)


@pytest.mark.parametrize("names", [BIRDS, NUMBERED], ids=["words", "numbered"])
@pytest.mark.parametrize(
    "paths",
    [
        ["train_cropped/{}", "test_cropped/{}"],
        ["Training Set/{}", "Test Set/{}"],
        ["seg_train/seg_train/{}", "seg_test/seg_test/{}"],
        ["north/{}", "south/{}"],
        ["a/{}", "b/{}", "c/{}"],
        ["train/{}/images", "valid/{}/images"],
        ["train/images/{}", "test/images/{}", "extra/images/{}"],
        ["{}/train", "{}/test"],
        ["{}/images"],
        ["{0}/{0}"],
    ],
    ids=lambda paths: paths[0],
)
def test_folders_that_sort_or_wrap_are_no_part_of_a_class(tmp_path, paths, names):
    source = scan(touch(tmp_path, *(f"{path.format(n)}/1.jpg" for path in paths for n in names)))
    assert names_in(source) == sorted(names)
    assert {len(files) for split in source.splits.values() for files in split.values()} == {
        len(paths)
    }


def test_an_unlabelled_split_is_passed_over(tmp_path):
    source = scan(touch(tmp_path, "test/1.jpg", *(f"train/{name}/1.jpg" for name in BIRDS)))
    assert (
        names_in(source) == sorted(BIRDS) and "outside the classes: test/1.jpg" in source.notes[0]
    )


def test_splits_by_other_names_are_kept_if_their_classes_differ(tmp_path):
    source = scan(touch(tmp_path, "TrainSet/a/1.jpg", "val_v2/b/1.jpg", "my test/c/1.jpg"))
    assert {s: list(c) for s, c in source.splits.items()} == {
        "train": ["a"],
        "val": ["b"],
        "test": ["c"],
    }


@pytest.mark.parametrize(
    "paths",
    [
        [f"{name}/day{day}" for name in BIRDS for day in range(3)],
        [f"{name}/{year}/day{day}" for name in BIRDS for year in (25, 26) for day in range(3)],
        [f"{name}/character{n}" for k, name in enumerate(BIRDS[:3]) for n in range(6 + k)],
        [f"{name}/day{day}" for name in BIRDS[:4] for day in range(9)],
    ],
    ids=["days", "years-and-days", "three-alphabets", "four-classes"],
)
def test_siblings_share_a_split(tmp_path, paths):
    source = scan(touch(tmp_path, *(f"{path}/1.jpg" for path in paths)))
    assert names_in(source) == sorted(paths) and "--class-depth 1" in source.notes[0]
    tops = [{name.partition("/")[0] for name in split} for split in source.splits.values()]
    assert len(tops) == 3 and sum(map(len, tops)) == len(set().union(*tops))


def test_the_depth_says_what_a_class_is(tmp_path):
    touch(tmp_path, *(f"{'ab'[n % 2]}/{name}/1.jpg" for n, name in enumerate(BIRDS)))
    with pytest.raises(UsageError, match=r"(?s)only 2 folder.*--class-depth 2"):
        scan(tmp_path)
    assert len(names_in(scan(tmp_path, class_depth=2))) == 8
    assert names_in(scan(tmp_path, class_depth=-1)) == sorted(BIRDS)
    touch(tmp_path / "c", *(f"{name}/day{day}/1.jpg" for name in BIRDS for day in range(2)))
    assert names_in(scan(tmp_path / "c", class_depth=1)) == sorted(BIRDS)


@given(st.sets(st.text("abcdefgh", min_size=1, max_size=5), min_size=7, max_size=120), st.randoms())
def test_a_class_that_comes_or_goes_moves_at_most_three_others(names, random):
    def places(classes):
        splits = complete_splits({None: classes}, []).classes
        return {name: split for split, own in splits.items() for name in own}

    before, after = places(names), places(names - {random.choice(sorted(names))})
    assert sum(before[name] != split for name, split in after.items()) <= 3


@pytest.mark.parametrize(
    "clutter",
    [
        "@eaDir/1.jpg/THUMB.jpg",
        "#recycle/2.jpg",
        "$RECYCLE.BIN/S-1/$R1.jpg",
        ".ipynb_checkpoints/1.jpg",
        "AlbumArtSmall.jpg",
    ],
)
def test_what_drives_and_windows_leave_is_never_an_image(tmp_path, clutter):
    source = scan(touch(tmp_path, clutter, f"wren/{clutter}", *(f"{name}/1.jpg" for name in BIRDS)))
    assert names_in(source) == sorted(BIRDS) and "2 hidden" in source.notes[0]


def test_links_between_two_folders_are_not_followed_for_ever(tmp_path):
    touch(tmp_path, *(f"{name}/1.jpg" for name in BIRDS))
    (tmp_path / "owl/to").symlink_to(tmp_path / "wren")
    (tmp_path / "wren/back").symlink_to(tmp_path / "owl")
    assert len(list(sources.scan(tmp_path).pictures)) == 10
