"""The same images in each layout in which a benchmark circulates."""

import io
import json
import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from fsl.data.shards import read_shard
from fsl.errors import UsageError
from tests.helpers import Notes, pack_folder, write_classes, write_folders

SPLITS = {"train": 4, "val": 2, "test": 2}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for seed, (split, classes) in enumerate(SPLITS.items()):
        write_classes(root / split, [3] * classes, seed=seed, prefix=f"{split} é")
    return root


@pytest.fixture(scope="module")
def expected(folders, tmp_path_factory):
    return pack_folder(folders, tmp_path_factory.mktemp("expected"))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "download/archive").mkdir(parents=True)
    return tmp_path / "download/archive"


@pytest.fixture
def pack(source, tmp_path):
    return lambda **options: pack_folder(source.parent, tmp_path / "packed", **options)


def files(folders, split):
    return sorted(folders.glob(f"{split}/*/*"))


def put(file, dest):
    dest.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, dest)


def pictures(dataset, name):
    split, found = dataset.split(name), {}
    for sample in (sample for shard in split.shards for sample in read_shard(split, shard)):
        found.setdefault(split.classes[sample.label], []).append(pixels(io.BytesIO(sample.image)))
    return found


def pixels(file):
    return np.asarray(Image.open(file).convert("RGB"))


def contents(dataset):
    """Whatever the classes' names."""
    return {
        split: {frozenset(p.tobytes() for p in c) for c in pictures(dataset, split).values()}
        for split in SPLITS
    }


def write_ravi(folders, source, header="filename,label\n", row="{},{}\n", place="."):
    (source / place).mkdir(exist_ok=True)
    for split in SPLITS:
        text = header
        for file in files(folders, split):
            put(file, source / f"images/{file.parent.name}{file.name}")
            text += row.format(file.parent.name + file.name, file.parent.name)
        (source / place / f"{split}.csv").write_bytes(text.encode())


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"header": "filename,class\n", "row": "{},{},more,\n", "place": "split"},
        {"header": "\ufeff\r\n FileName ; Label\r\n", "row": " {} ; {} \r\n;\r\n\r\n"},
        {"header": 'Export\n"label"\t"filename"\n', "row": '"{1}"\t"{0}"\n'},
    ],
    ids=["plain", "more-fields", "spreadsheet", "title-tabs-and-quotes"],
)
def test_ravis_csv(folders, source, pack, expected, form):
    write_ravi(folders, source, **form)
    assert pack().fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a,x\n", "names none of the images"),
        (b"filename,label\n", "lists no images"),
        (b"filename,label\n\na.png\n", "Line 3 of .*val.csv"),
        (b"filename,label\ngone.png,x\n", "gone.png: No such file"),
        (b"filename,label\na\0.png,x\n", "null byte"),
        ("filename,label\né.png,x\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_faulty_csv(folders, source, pack, text, message):
    write_ravi(folders, source)
    (source / "val.csv").write_bytes(text)
    with pytest.raises(UsageError, match=message):
        pack()


def test_csv_files_beside_split_folders(folders, source, pack, expected):
    write_ravi(folders, source)
    shutil.rmtree(source / "images")
    shutil.copytree(folders, source, dirs_exist_ok=True)
    assert pack().fingerprint == expected.fingerprint


def write_lists(folders, source, lists, line="{}\n", suffix="txt", header=""):
    lists.mkdir()
    for split in SPLITS:
        classes = sorted((folders / split).iterdir())
        for folder in classes:
            shutil.copytree(folder, source / f"part {len(classes)}/{folder.name}")
        text = header + "".join(line.format(folder.name) for folder in classes)
        (lists / f"{split}.{suffix}").write_text(text, encoding="utf-8")
    return lists


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"line": "{},parent\r\n", "suffix": "csv"},
        {"header": "filename,label\n", "line": "f,{}\n"},
    ],
    ids=["names", "tiered", "ravi"],
)
def test_class_lists(folders, source, pack, expected, tmp_path, form):
    lists, notes = write_lists(folders, source, tmp_path / "lists", **form), Notes()
    write_classes(source / "part 2", [2], seed=9, prefix="spare")
    assert pack(splits=lists, listener=notes).fingerprint == expected.fingerprint
    assert "1 unlisted class(es): part 2/spare000" in notes.text


@pytest.mark.parametrize(
    ("line", "message"),
    [("gone", "lacks 1 listed class"), ("train é000", "both"), ("twin000", "could be")],
)
def test_a_faulty_class_list(folders, source, pack, tmp_path, line, message):
    lists = write_lists(folders, source, tmp_path / "lists")
    for part in ("part 2", "part 4"):
        write_folders(source / part, ["twin000"])
    (lists / "val.txt").write_text(line, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        pack(splits=lists)


def test_each_quarter_turn_is_a_class(folders, source, pack, tmp_path):
    lists = write_lists(folders, source, tmp_path / "lists", "{0}/rot000\n{0}/rot090\n{0}/rot270\n")
    found = pictures(pack(splits=lists), "val")
    assert len(found) == 6
    for name, turns in {"rot000": 0, "rot090": 1, "rot270": 3}.items():
        turned = {np.rot90(pixels(f), turns).tobytes() for f in folders.glob("val/val é001/*")}
        assert {picture.tobytes() for picture in found[f"val é001/{name}"]} == turned


@pytest.mark.parametrize("crop", [False, True])
def test_cub(source, pack, crop):
    write_classes(source / "images", [2] * 8, prefix="Sooty Albatross")
    (source.parent / "attributes.txt").touch()
    names = sorted(folder.name for folder in (source / "images").iterdir())
    ids = names[::-1]
    images = sorted(source.glob("images/*/*"))
    tables = {
        "classes": ids,
        "images": [file.relative_to(source / "images") for file in images],
        "image_class_labels": [ids.index(file.parent.name) + 1 for file in images],
        "bounding_boxes": ["2.0 4.0 5.0 99.0"] * len(images),
    }
    for name, rows in tables.items():
        (source / f"{name}.txt").write_text("".join(f"{i} {r}\n" for i, r in enumerate(rows, 1)))
    dataset = pack(crop=crop)
    assert [dataset.split(s).classes for s in SPLITS] == [names[::2], names[1::4], names[3::4]]
    box = np.s_[4:, 2:7] if crop else np.s_[:]
    wanted = {pixels(file)[box].tobytes() for file in source.glob(f"images/{names[3]}/*")}
    assert {picture.tobytes() for picture in pictures(dataset, "test")[names[3]]} == wanted


def test_json_indexes(folders, source, pack, expected):
    names = [folder.name for folder in sorted(folders.glob("*/*"))]
    shutil.copytree(folders / "val", source / "val")
    for split, stem in zip(SPLITS, ("base", "val", "novel"), strict=True):
        own = files(folders, split)
        paths = [str(file.relative_to(folders) if split == "val" else file) for file in own]
        labels = [names.index(file.parent.name) for file in own]
        index = {"label_names": names, "image_names": paths, "image_labels": labels}
        (source / f"{stem}.json").write_text(json.dumps(index))
    assert pack().fingerprint == expected.fingerprint


@pytest.mark.parametrize("prefix", ["/home/someone/birds/", "C:\\data\\", "./data/CUB/"])
@pytest.mark.parametrize("form", ["chen", "easyfsl", "easyfsl-csv"])
def test_indexes_from_another_machine(folders, source, pack, expected, form, prefix):
    def elsewhere(*parts):
        return prefix + prefix[-1].join(["images", *parts])

    for split in SPLITS:
        shutil.copytree(folders / split, source / "images", dirs_exist_ok=True)
        own = files(folders, split)
        names = sorted({file.parent.name for file in own})
        if form == "easyfsl-csv":
            rows = "".join(f"{file.parent.name},{file.name}\n" for file in own)
            (source / f"{split}.csv").write_text(f"class_name,image_name\n{rows}", encoding="utf-8")
            continue
        index = {"class_names": names, "class_roots": [*map(elsewhere, names)]}
        if form == "chen":
            index = {"label_names": names, "image_names": [elsewhere(*f.parts[-2:]) for f in own]}
            index["image_labels"] = [names.index(file.parent.name) for file in own]
        (source / f"{split}.json").write_text(json.dumps(index))
    assert pack().fingerprint == expected.fingerprint


def test_a_missing_image_of_an_index_is_not_taken_from_another_class(folders, source, pack):
    shutil.copytree(folders, source, dirs_exist_ok=True)
    index = {"label_names": ["a"], "image_names": ["/far/gone/0.png"], "image_labels": [0]}
    (source / "novel.json").write_text(json.dumps(index))
    with pytest.raises(UsageError, match=r"/far/gone/0\.png"):
        pack()


def dump(value, file, protocol=2):
    file.write_bytes(pickle.dumps(value, protocol))


@pytest.mark.parametrize("layout", ["cache", "pickle", "npz", "png"])
def test_arrays(folders, source, pack, expected, layout):
    for split, classes in SPLITS.items():
        own = files(folders, split)
        images, labels = np.stack([pixels(file) for file in own]), np.arange(classes).repeat(3)
        if layout == "cache":
            rows = {f"{split}{n}".encode(): [3 * n, 3 * n + 1, 3 * n + 2] for n in range(classes)}
            fields = {b"image_data": images, b"class_dict": rows}
            dump(fields, source / f"mini-imagenet-cache-{split}.pkl")
        elif layout == "pickle":
            fields = {"data": images, "labels": list(labels)}
            dump(fields, source / f"CIFAR_FS_{split}.pickle", protocol=5)
            dump(fields, source / "CIFAR_FS_train_phase_val.pickle")
        elif layout == "npz":
            np.savez(source / f"{split}_images.npz", images=images[..., ::-1])
            dump({"labels": labels.tolist()}, source / f"{split}_labels.pkl")
        else:
            encoded = [np.frombuffer(file.read_bytes(), np.uint8)[:, None] for file in own]
            dump(encoded, source / f"{split}_images_png.pkl")
            dump({"label_specific": labels}, source / f"{split}_labels.pkl")
    assert contents(pack()) == contents(expected)


@pytest.mark.parametrize("name", ["set_train.pickle", "train_images.npz"])
def test_a_pickle_of_anything_but_plain_data_is_refused_unrun(source, pack, tmp_path, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    if name.endswith("npz"):
        np.savez(source / name, images=np.array([MakesAFolder()]))
        dump({"labels": [0]}, source / "train_labels.pkl")
    else:
        dump({"data": [MakesAFolder()], "labels": [0]}, source / name)
    with pytest.raises(UsageError, match=r"only plain data|Object arrays cannot be loaded"):
        pack()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": np.zeros((2, 4, 4, 3), np.uint8), "labels": [0]}, "2 images have 1 labels"),
        ({"data": np.zeros((1, 3, 4, 4), np.uint8), "labels": [0]}, "height, width, 3"),
        ({"data": np.zeros((1, 4, 4, 3)), "labels": [0]}, "float64"),
        ({"images": []}, "KeyError: 'data'"),
    ],
)
def test_arrays_of_another_form_are_refused(source, pack, fields, message):
    dump(fields, source / "set_train.pickle")
    with pytest.raises(UsageError, match=message):
        pack()
