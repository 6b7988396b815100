"""Labels that come in a table, as each site publishes them."""

import json
import unicodedata
from typing import NamedTuple

import pytest

from fsl.errors import UsageError
from tests.helpers import Notes, files_by_class, pack_folder, save, write_folders

NAMES = ["wren", "robin", "crow", "owl", "sea gull", "émeu"]
ROWS = [(3 * label + n, name) for label, name in enumerate(NAMES) for n in range(3)]


class Packed(NamedTuple):
    files: dict
    notes: str
    splits: dict


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def pack(source, tmp_path):
    def run(**options):
        dataset = pack_folder(source, tmp_path / "packed", notes := Notes(), **options)
        splits = {name: own.classes for name, own in dataset.manifest.splits.items()}
        return Packed(files_by_class(dataset), notes.text, splits)

    return run


def write(source, table, header, row, image, rows=ROWS):
    """Returns each class's files."""
    expected = {}
    for number, name in rows:
        save(source / image.format(number))
        expected.setdefault(name, set()).add(image.format(number))
    (source / table).parent.mkdir(exist_ok=True, parents=True)
    (source / table).write_bytes((header + "".join(row.format(*each) for each in rows)).encode())
    return expected


@pytest.mark.parametrize(
    ("table", "header", "row", "image"),
    [
        ("metadata.csv", "file_name,label\n", "{}.jpg,{}\n", "{}.jpg"),
        (
            "data/train/metadata.csv",
            "file_name,text,label\n",
            "a/{0}.jpg,It is {0},{1}\n",
            "data/train/a/{}.jpg",
        ),
        ("metadata.jsonl", "", '{{"file_name": "{}.jpg", "label": "{}"}}\n', "{}.jpg"),
        ("train.csv", "id,breed\n", "x{},{}\n", "train/x{}.jpg"),
        ("train.csv", "Image,Id\n", "{}.jpg,{}\n", "train/{}.jpg"),
        ("labels.csv", ",id_code,diagnosis\n", "{0},{0},{1}\n", "train_images/{}.png"),
        ("notes/all.tsv", "Finding\tPath\n", "{1}\tD:\\scans\\{0}.jpg\n", "scans/{}.jpg"),
        ("labels.csv", "", "{}.jpg,{}\n", "images/{}.jpg"),
        (
            "train.csv",
            "\ufeffBirds;\r\n\r\n ID ; Species \r\n",
            " {} ; {} \r\n;\r\n",
            "train/{}.jpg",
        ),
        ("metadata.csv", "file_name,text,label\n", '{}.jpg,"Seen\n\nin May, late",{}\n', "{}.jpg"),
        ("metadata.csv", "file_name,label,text\n", '{}.jpg,{},"It is 5 cm\n', "{}.jpg"),
        ("train.csv", "id,label\n", "{}.0,{}\n", "train/{}.jpg"),
    ],
    ids=[
        *("hub", "hub-split", "jsonl", "kaggle", "whales", "pandas", "tabs", "headerless"),
        *("spreadsheet", "captions-of-several-lines", "stray-quotes", "ids-as-floats"),
    ],
)
def test_one_table(source, pack, table, header, row, image):
    expected = write(source, table, header, row, image)
    packed = pack()
    assert packed.files == expected and len(packed.splits) == 3


def test_a_whole_kaggle_download(source, pack):
    """Test images have the ids of training images, and labels are numbers that are ids too."""
    rows = [(number, str(NAMES.index(name))) for number, name in ROWS]
    expected = write(source, "train.csv", "label,id\n", "{1},{0}\n", "train/{}.jpg", rows)
    write(source, "test.csv", "id\n", "{}\n", "test/{}.jpg")
    write(source, "sample_submission.csv", "id,label\n", "{},0\n", "test/{}.jpg")
    packed = pack()
    assert packed.files == expected and "18 image(s) without one label: test/0.jpg" in packed.notes


def test_images_without_a_label_are_counted(source, pack):
    expected = write(
        source, "metadata.csv", "file_name,label\n", "{}.jpg,{}\n", "{}.jpg", [*ROWS, (98, "")]
    )
    save(source / "99.jpg")
    packed = pack()
    assert packed.files == {name: expected[name] for name in NAMES}
    assert "2 image(s) without one label: 98.jpg, 99.jpg" in packed.notes


def test_roboflows_column_for_each_class(source, pack):
    expected = {name: set() for name in NAMES}
    for split in ("train", "valid"):
        lines = [", ".join(["filename", *NAMES, "Unlabeled"])]
        for number, own in [
            *((n, [name]) for n, name in ROWS),
            (98, NAMES[:2]),
            (99, ["Unlabeled"]),
        ]:
            save(source / f"{split}/{number}.jpg")
            ones = (str(int(name in own)) for name in [*NAMES, "Unlabeled"])
            lines.append(", ".join([f"{number}.jpg", *ones]))
            expected[own[0] if number < 98 else NAMES[0]] |= (
                {f"{split}/{number}.jpg"} if number < 98 else set()
            )
        (source / f"{split}/_classes.csv").write_text("\n".join(lines), encoding="utf-8")
    packed = pack()
    assert packed.files == expected and "4 image(s) without one label" in packed.notes


def test_tiny_imagenet(source, pack):
    expected = write(
        source, "val/val_annotations.txt", "", "v{}.JPEG\t{}\t0\t1\t9\t9\n", "val/images/v{}.JPEG"
    )
    for name in NAMES:
        files = write_folders(source / "train", [f"{name}/images"])
        expected[name] |= {file.relative_to(source).as_posix() for file in files}
        (source / f"train/{name}/{name}_boxes.txt").write_text("0.jpg\t0\t1\t9\t9\n")
    write_folders(source, ["test/images"])
    (source / "words.txt").write_text("wren\ta small bird\n")
    assert pack().files == expected


def test_a_column_of_splits_is_kept(source, pack):
    splits = dict(zip(NAMES, ["train", "valid", "test"] * 2, strict=True))
    rows = [(number, f"{name},{splits[name]}") for number, name in ROWS]
    write(source, "birds.csv", "filepaths,bird,data set\n", "{}.jpg,{}\n", "{}.jpg", rows)
    assert pack().splits["test"] == sorted(NAMES[2::3])


def test_ambiguous_columns_are_named_with_the_option_that_chooses(source, pack):
    expected = write(source, "train.csv", "image,site,bird\n", "{}.jpg,north,{}\n", "train/{}.jpg")
    with pytest.raises(UsageError, match=r"(?s)Choose from: site, bird.*--label-column"):
        pack()
    with pytest.raises(UsageError, match="no column brid"):
        pack(label_column="brid")
    assert pack(label_column="Bird").files == expected


def test_tables_that_disagree_are_refused(source, pack):
    write(source, "metadata.csv", "file_name,label\n", "{}.jpg,{}\n", "{}.jpg")
    (source / "metadata.jsonl").write_text(json.dumps({"file_name": "0.jpg", "label": "owl"}))
    with pytest.raises(UsageError, match=r"0\.jpg is wren in .*csv, and owl in .*jsonl"):
        pack()


@pytest.mark.parametrize("header", ["file,sharpness", "file,label"])
def test_a_table_that_adds_nothing_leaves_the_class_folders(source, pack, header):
    files = [file.relative_to(source) for file in write_folders(source, NAMES)]
    cells = [NAMES.index(f.parent.name) if "label" in header else f.stem for f in files]
    rows = "".join(f"{file},{cell}\n" for file, cell in zip(files, cells, strict=True))
    (source / "list.csv").write_text(f"{header}\n{rows}", encoding="utf-8")
    (source / "shopping.csv").write_bytes("crème,2\n".encode("cp1252"))
    assert sorted(pack().files) == sorted(NAMES)


def test_a_label_is_the_same_in_either_unicode_form(source, pack):
    decomposed = [(number, unicodedata.normalize("NFD", name)) for number, name in ROWS]
    write(source, "train.csv", "id,label\n", "{},{}\n", "train/{}.jpg", decomposed)
    assert set(pack().files) == set(NAMES)


def test_a_table_whose_labels_are_all_empty_is_named(source, pack):
    write(source, "train.csv", "id,label\n", "{},\n", "train/{}.jpg")
    with pytest.raises(UsageError, match=r"No image has one label in .*train\.csv"):
        pack()


def test_a_column_beside_those_of_0_and_1_is_named(source, pack):
    write(source, "_classes.csv", "filename,wren,owl,remarks\n", "{}.jpg,1,0,{}\n", "{}.jpg")
    with pytest.raises(UsageError, match="remove the others: remarks"):
        pack()
