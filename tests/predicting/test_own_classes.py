import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fsl import api
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.models.embedder import Embedder
from fsl.models.methods.protonet import ProtoNet
from fsl.predicting import cache
from fsl.predicting.reading import read_class_folders
from fsl.predicting.sorting import sort_into
from fsl.reports import Prediction
from tests.helpers import Notes, photograph, run_recipe, save, write_classes, write_folders


@pytest.fixture
def support(tmp_path):
    """Five classes of eight. Beside them, two more of each, and a class of strangers."""
    root = write_classes(tmp_path / "support", [10] * 5 + [4], seed=5)
    (root / "class005").rename(tmp_path / "strangers")
    for file in root.glob("*/[89].png"):
        save(tmp_path / "new" / file.parent.name / file.name, Image.open(file))
        file.unlink()
    return root


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches."""
    sizes, original = [], Embedder.forward
    monkeypatch.setattr(Embedder, "forward", lambda s, x: sizes.append(len(x)) or original(s, x))
    return sizes


@pytest.mark.parametrize("head", ["whitened", "cosine", "own"])
def test_check_finds_a_wrong_label_and_a_small_class(fsl, tiny_model, support, tmp_path, head):
    wrong = (support / "class000/0.png").rename(support / "class001/wrong.png")
    (support / "lone").mkdir()
    shutil.copy(tmp_path / "strangers/0.png", support / "lone")
    command = ["check", tiny_model, "--support", support, "--head", head]
    (report,) = json.loads(fsl(*command, "--json", "--sheet", tmp_path / "sheet.png")[1])
    first = report["suspects"][0]
    assert [first[key] for key in ("image", "label", "suggested")] == [
        str(wrong),
        "class001",
        "class000",
    ]
    assert {"truth": "class001", "prediction": "class000", "queries": 1} in report["confusions"]
    lone, *others = report["classes"]
    assert lone == {"name": "lone", "examples": 1, "accuracy": None, "needs_more": True}
    assert report["accuracy"] == pytest.approx(np.mean([each["accuracy"] for each in others]))
    assert 0.8 < report["accuracy"] < 1 and 0.03 < report["ci95"] < 0.15
    assert Image.open(tmp_path / "sheet.png").height > 96
    text = fsl(*command)[1]
    assert f"{report['accuracy']:.1%}" in text and "wrong.png" in text and "lone (has 1)" in text


def test_copies_of_a_photograph_do_not_vouch_for_it(fsl, tiny_model, tmp_path):
    for seed in range(4):
        picture, folder = photograph(seed, (160, 120), 12), tmp_path / f"support/{seed}"
        save(folder / "a.png", picture)
        save(folder / "b.jpg", picture, quality=80)
        save(folder / "c.jpg", picture.resize((80, 60), Image.Resampling.LANCZOS), quality=90)
    api.load(tiny_model, tmp_path / "support").save_support(tmp_path / "saved")
    for source in ("support", "saved"):
        (report,) = api.check(tiny_model, tmp_path / source)
        assert (report.accuracy, report.examples, len(report.copies)) == (None, 4, 8)
    shutil.copy(folder / "a.png", folder / "same.png")
    copies = api.check(tiny_model, tmp_path / "support")[0].copies
    assert [Path(name).name for name in copies[-3:]] == ["b.jpg", "c.jpg", "same.png"]
    assert "cannot tell" in fsl("check", tiny_model, "--support", tmp_path / "support")[1]
    predictor = api.load(tiny_model, tmp_path / "support")
    assert predictor.predict(picture)[0].familiarity is None
    with pytest.raises(UsageError, match="one photograph a class"):
        predictor.predict(picture, min_familiarity=0.05)


@pytest.mark.parametrize(
    "added", [["sea/crab", "sea/eel"], ["pizza/phone"], ["pizza", "pizza/phone"], ["all/pizza"]]
)
def test_a_further_folder_joins_the_classes_that_are_there(tiny_model, tmp_path, added):
    classes = ["pizza", "sea/crab", "sea/eel"]
    write_folders(tmp_path / "first", classes)
    write_folders(tmp_path / "more", added)
    predictor = api.load(tiny_model, [tmp_path / "more", tmp_path / "first"])
    assert predictor.classes == classes and len(predictor.support.rows) == 9 + 3 * len(added)


def test_new_inner_and_disputed_classes_are_named(tiny_model, support, tmp_path):
    save(support / "class000/2024/a.png")
    shutil.copytree(support / "class001", tmp_path / "more/twin")
    api.check(tiny_model, [support, tmp_path / "more"], listener=(notes := Notes()))
    assert "adds 1 class(es): twin" in notes.text and "classes: class000/2024" in notes.text
    assert "8 image(s) are in two classes" in notes.text and "is also class001" in notes.text


def test_a_call_that_fails_changes_nothing(tiny_model, support, tmp_path):
    api.load(tiny_model, support).save_support(tmp_path / "saved")
    predictor = api.load(tiny_model)
    with pytest.raises(UsageError, match="not in class folders"):
        predictor.add_support(tmp_path / "saved", tmp_path / "strangers")
    for wrong in (None, io.BytesIO(b"a\nb"), 3):
        with pytest.raises(UsageError, match="An image is"):
            predictor.add("new", wrong)
    assert predictor.classes == []


def test_a_sheet_shows_a_name_that_is_not_utf8(fsl, tiny_model, support, tmp_path):
    file, sheet = save(tmp_path / os.fsdecode(b"caf\xe9.png")), tmp_path / "sheet.png"
    command = ["predict", tiny_model, "--support", support, file, "--sheet", sheet]
    assert fsl(*command, "--save-support", sheet)[0] == 2
    assert fsl(*command)[0] == 0 and Image.open(sheet).height > 96


def test_labels_that_mean_nothing_are_at_chance(tiny_model, tmp_path):
    write_folders(tmp_path / "support", "abcd", 25)
    (report,) = api.check(tiny_model, tmp_path / "support", head="whitened")
    assert abs(report.accuracy - 0.25) < 1.5 * report.ci95


def test_several_models_are_ranked_and_timed(fsl, tiny_model, patterns, support):
    weak, _ = run_recipe(patterns, {"model.width": 2}, budget=0.01, test=False)
    reports = api.check([weak.run.model.uri, tiny_model], support)
    assert [each.model for each in reports] == [tiny_model, weak.run.model.uri]
    assert reports[0].accuracy > reports[1].accuracy and reports[1].images_per_second > 0


def test_a_trained_model_keeps_its_head_unless_the_fitted_one_does_better(
    tiny_model, support, monkeypatch
):
    assert api.load(tiny_model, support).head == "own"
    original = ProtoNet.compare
    monkeypatch.setattr(ProtoNet, "compare", lambda *given: original(*given).roll(1, -1))
    assert api.load(tiny_model, support).head == "whitened"


def test_strangers_are_marked_or_turned_away(fsl, tiny_model, support, tmp_path):
    command = [
        "predict",
        tiny_model,
        "--support",
        support,
        tmp_path / "strangers",
        tmp_path / "new",
    ]
    rows = json.loads(fsl(*command, "--min-familiarity", 0.02, "--json")[1])
    assert [row["label"] for row in rows[:4]] == [None] * 4
    assert sum(f"/{row['label']}/" in row["image"] for row in rows[4:]) >= 9
    assert all("unfamiliar" in line for line in fsl(*command)[1].splitlines()[1:5])


def test_the_top_classes_in_every_form(fsl, tiny_model, support, tmp_path):
    file = tmp_path / "strangers/0.png"
    command = ["predict", tiny_model, "--support", support, file, "--top", 99]
    (row,) = json.loads(fsl(*command, "--json")[1])
    predictor = api.load(tiny_model, support)
    ranked = sorted(zip(predictor.probabilities(file)[0].tolist(), predictor.classes, strict=True))
    assert [(each["probability"], each["label"]) for each in row["top"]] == ranked[::-1]
    (line,) = csv.DictReader(io.StringIO(fsl(*command, "--csv")[1]))
    assert (float(line["probability_5"]), line["label_5"]) == ranked[0]
    assert ranked[0][1] in fsl(*command)[1]


def test_only_new_content_is_embedded(tiny_model, patterns, support, tmp_path, embedded):
    first = api.load(tiny_model, support).probabilities(tmp_path / "new")
    assert sum(embedded) == 50
    moved = support.rename(tmp_path / "moved")
    assert torch.equal(api.load(tiny_model, moved).probabilities(tmp_path / "new"), first)
    save(moved / "class000/0.png")
    api.load(tiny_model, moved)
    assert sum(embedded) == 51
    other = run_recipe(patterns, {"seed": 1}, test=False)[0].run.model.uri
    for model, options in [(other, {}), (tiny_model, {"cache": False})]:
        embedded.clear()
        api.load(model, moved, **options)
        assert sum(embedded) == 40


def test_a_damaged_cache_only_costs_time(tiny_model, support, home):
    expected = api.load(tiny_model, support).probabilities(support)
    (home / cache.FILE).write_bytes(b"no database" * 99)
    found = api.load(tiny_model, support, listener=(notes := Notes())).probabilities(support)
    torch.testing.assert_close(found, expected)
    assert "without the cache" in notes.text


def test_the_cache_drops_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 200_000)
    entries = cache.Cache(tmp_path / "cache", pytest.fail)
    for number in range(100):
        entries.put({bytes([number]): bytes(10_000)})
    assert (entries.get(bytes([0])), entries.get(bytes([99]))) == (None, bytes(10_000))
    entries.close()
    assert (tmp_path / "cache").stat().st_size < 250_000


def test_sorting_copies_and_never_overwrites(fsl, tiny_model, support, tmp_path):
    out, new = tmp_path / "sorted", tmp_path / "new"
    mine = save(out / "class000/8.png").read_bytes()
    for _ in range(2):
        assert fsl("predict", tiny_model, "--support", support, new, "--sort-into", out)[0] == 0
    assert (out / "class000/8.png").read_bytes() == mine and len([*out.glob("*/*")]) == 11
    for file in new.glob("*/*"):
        assert file.read_bytes() in [
            each.read_bytes() for each in out.glob(f"{file.parent.name}/*")
        ]
    status, _, err = fsl("predict", tiny_model, "--support", support, new, "--sort-into", support)
    assert status == 2 and "in the support" in err


def test_sorting_does_not_read_its_own_copies(fsl, tiny_model, support, tmp_path):
    new = tmp_path / "new"
    command = ["predict", tiny_model, "--support", support, new, "--sort-into", new / "sorted"]
    assert [len(json.loads(fsl(*command, "--json")[1])) for _ in range(2)] == [10, 10]


def test_no_name_leaves_the_folder(tmp_path):
    file, out = save(tmp_path / "a/new.png"), tmp_path / "a/b/sorted"
    rest = {"probability": 1, "shortlist": None, "familiarity": None, "head": "own", "top": []}

    def sort(*labels):
        sort_into(out, [Prediction(image=str(file), label=n, **rest) for n in labels], Listener())

    names = ["..", "../..", str(tmp_path), "a\\..\\b", "a_.._b", "\0", "é" * 300, "é" * 301, None]
    sort(*names)
    assert len([*out.rglob("new.png")]) == len(names) == len([*tmp_path.rglob("new.png")]) - 1
    (out / "link").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="leads out"):
        sort("link")


def test_embed_writes_what_the_model_makes_of_each_image(fsl, tiny_model, support, tmp_path):
    files = sorted(tmp_path.glob("new/*/*"))
    for name in ("out.npz", "out.npy"):
        assert fsl("embed", tiny_model, tmp_path / "new", "--out", tmp_path / name)[0] == 0
    stored, model = np.load(tmp_path / "out.npz"), api.load(tiny_model).model
    assert stored["images"].tolist() == [*map(str, files)]
    pixels = torch.tensor(np.stack([Image.open(file) for file in files]))
    expected = model.vectors(model.embed(pixels.permute(0, 3, 1, 2) / 255))
    for found in (stored["embeddings"], np.load(tmp_path / "out.npy")):
        torch.testing.assert_close(torch.tensor(found), expected)
    for name in ("out.npz", "out.txt"):
        assert fsl("embed", tiny_model, tmp_path / "new", "--out", tmp_path / name)[0] == 2


def test_onnx_has_the_fitted_head_and_the_familiarity(published, support, tmp_path):
    import onnxruntime

    predictor = api.load("timm/test_vit.r160_in1k", support)
    assert predictor.head == "whitened" and predictor.embedder.readings == 2
    predictor.export(tmp_path / "out.onnx")
    files = sorted([*tmp_path.glob("new/*/*"), *tmp_path.glob("strangers/*")])
    pictures = [Image.open(file).resize((160, 160), Image.Resampling.BILINEAR) for file in files]
    images = np.array(pictures, np.float32).transpose(0, 3, 1, 2) / 255
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    probabilities, labels, familiarity = session.run(None, {"images": images})
    expected = predictor.predict(files)
    assert labels.tolist() == [each.label for each in expected]
    assert probabilities.max(1) == pytest.approx([each.probability for each in expected], abs=2e-3)
    assert familiarity == pytest.approx([each.familiarity for each in expected], abs=5e-3)


def test_an_empty_class_folder_is_named(tmp_path):
    write_folders(tmp_path, ["cat", "dog"])
    (tmp_path / "owl").mkdir()
    labels, _ = read_class_folders([tmp_path], [], notes := [])
    assert set(labels) == {"cat", "dog"} and "without images: owl" in str(notes)
