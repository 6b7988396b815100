"""One photograph is packed once, and pictures that only look alike are all kept."""

import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from fsl.data.likeness import near_pairs, signatures, thumbnail
from tests.helpers import Notes, files_by_class, pack_folder, photograph, save, write_folders

NAMES = [f"kind{n}" for n in range(6)]


@pytest.fixture
def source(tmp_path):
    write_folders(tmp_path / "source", NAMES)
    return tmp_path / "source"


@pytest.mark.parametrize("size", [(84, 84), (500, 333)])
def test_a_photograph_saved_again_converted_or_resized_is_one_image(source, tmp_path, size):
    for seed in range(6):
        original = photograph(seed, size, cells=6 + 4 * seed)
        half = original.resize((size[0] // 2, size[1] // 2))
        for name, picture in {
            "a.png": original,
            "b.bmp": original,
            "c.webp": original,
            "d.png": half,
        }.items():
            save(source / f"kind0/{seed}{name}", picture)
        save(source / f"kind0/{seed}e.jpg", original, quality=70)
        save(source / f"kind0/{seed}f.jpg", half, quality=85)
    dataset = pack_folder(source, tmp_path / "packed")
    kept = sorted(file[6] for file in files_by_class(dataset)["kind0"] if file[7] != ".")
    assert kept == list("012345") and len(dataset.manifest.left_out) == 30


@pytest.mark.parametrize("kind", ["noise", "object", "colour", "even"])
def test_frames_of_a_plain_scene_are_all_kept(source, tmp_path, kind):
    generator = np.random.default_rng(0)
    for number in range(24):
        frame = np.tile(np.linspace(90, 160, 120)[:, None], (90, 1, 3))
        if kind == "noise":
            frame += generator.normal(0, 3, frame.shape)
        elif kind == "object":
            frame = np.array(photograph(0, (120, 90)))
            frame[40:45, 4 * number : 4 * number + 5] = 0
        elif kind == "colour":
            frame[20:70, 20:100] = [(200, 0, 0), (0, 102, 0), (0, 40, 250)][number % 3]
            frame[:, 5 * (number // 3)] = 0
        else:
            frame[:] = 100 + number
        save(source / f"kind0/frame{number}.png", Image.fromarray(frame.astype(np.uint8)))
    assert not pack_folder(source, tmp_path / "packed").manifest.left_out


def test_characters_are_all_kept(glyphs):
    assert len(glyphs.manifest.left_out) <= 2


def test_one_image_in_two_classes_is_reported_and_kept_once(source, tmp_path):
    for name in NAMES[:5]:
        save(source / name / "twin.png", photograph(0))
    dataset = pack_folder(source, tmp_path / "packed", notes := Notes())
    (holder,) = (name for name, files in files_by_class(dataset).items() if len(files) == 4)
    assert holder in dataset.split("test").classes and "4 image(s) are in two classes" in notes.text


@pytest.mark.parametrize("twin", ["KIND1", "kind1 ", unicodedata.normalize("NFD", "crème")])
def test_one_class_spelt_twice_is_one_class(source, tmp_path, twin):
    write_folders(source, ["Crème", twin])
    found = files_by_class(pack_folder(source, tmp_path / "packed", notes := Notes()))
    assert sorted(map(len, found.values())) == [3] * 6 + [6] and repr(twin) in notes.text


@pytest.mark.parametrize("how", ["link", "copy"])
def test_one_class_reached_twice_is_one_class(source, tmp_path, how):
    if how == "link":
        (source / "alias").symlink_to(source / "kind1")
    else:
        save(shutil.copytree(source / "kind1", source / "alias") / "more.jpg")
    found = files_by_class(pack_folder(source, tmp_path / "packed", notes := Notes()))
    assert len(found) == 6 and sum(map(len, found.values())) == 18 + (how == "copy")
    assert "'kind1' into 'alias'" in notes.text


def test_sorting_finds_the_pairs_that_comparing_all_would():
    generator = np.random.default_rng(0)
    bits = generator.random((20_000, 256)) < 0.5
    bits[:500] = bits[500:1000] ^ (generator.random((500, 256)) < 0.04)
    pairs = np.concatenate(list(near_pairs(np.packbits(bits, axis=1), 28)))
    assert {tuple(sorted(pair)) for pair in pairs[:, :2].tolist()} == {
        (n, n + 500) for n in range(500)
    }
    assert (pairs[:, 2] == (bits[pairs[:, 0]] != bits[pairs[:, 1]]).sum(1)).all()


def test_signatures_are_those_that_cards_have_stored():
    pixels = (np.arange(16 * 16 * 3) ** 2 % 251).reshape(16, 16, 3).astype(np.uint8)
    assert signatures([thumbnail(Image.fromarray(pixels))]).tobytes().hex() == (
        "5ed5a3ed26dacf41ce8f393f3f5d1213afb4d1a4362d8d575eb18286873d27a5"
    )
