import csv
import io
import json
import shutil

import pytest
import torch
from PIL import Image

from fsl import api
from fsl.errors import UsageError
from fsl.models.methods import build, parse_settings
from fsl.models.methods.base import Dimensions
from fsl.models.methods.forget_update import ForgetUpdateSettings
from fsl.models.methods.protonet import ProtoNet
from fsl.predicting.own_head import adapt_head
from tests.helpers import SMALL_MODELS, Notes, run_recipe, write_classes

NAMES = ["=1+1", "猫 $x^$ #1", "[red]\x1b[2J"]


@pytest.fixture
def support(tmp_path):
    """Classes of 1, 3 and 7 images, and beside them a query of each."""
    root = write_classes(tmp_path / "support", [2, 4, 8], seed=5)
    (tmp_path / "new").mkdir()
    for number, (folder, name) in enumerate(zip(sorted(root.iterdir()), NAMES, strict=True)):
        (folder / "0.png").rename(tmp_path / f"new/{number}.png")
        folder.rename(root / name)
    return root


def test_json_csv_table_and_sheet_agree(fsl, tiny_model, support, tmp_path):
    command = ["predict", tiny_model, "--support", support, tmp_path / "new"]
    rows = json.loads(fsl(*command, "--json", "--sheet", tmp_path / "sheet.png")[1])
    assert [(row["image"], row["label"]) for row in rows] == [
        (str(tmp_path / f"new/{number}.png"), name) for number, name in enumerate(NAMES)
    ]
    assert Image.open(tmp_path / "sheet.png").width > 300
    table = list(csv.DictReader(io.StringIO(fsl(*command, "--csv")[1])))
    assert [row["label"] for row in table[:2]] == ["'=1+1", NAMES[1]]
    assert [float(row["probability"]) for row in table] == [row["probability"] for row in rows]
    _, text, _ = fsl(*command)
    assert "[red]\\x1b[2J" in text and f"{rows[0]['probability']:.1%}" in text


def test_none_of_these(tiny_model, support, tmp_path):
    predictor = api.load(tiny_model, support).add("twin", support / NAMES[0])
    unsure, *sure = predictor.predict(tmp_path / "new", min_probability=0.6)
    assert (unsure.label, unsure.probability) == (None, pytest.approx(0.5, abs=0.05))
    assert [answer.label for answer in sure] == NAMES[1:]


def test_files_bytes_and_pictures_are_alike(tiny_model, support, tmp_path):
    file = tmp_path / "new/1.png"
    found = api.load(tiny_model, support).probabilities([file, file.read_bytes(), Image.open(file)])
    torch.testing.assert_close(found[1:], found[:2])


def test_a_saved_support_is_added_to_and_embedded_once(tiny_model, support, tmp_path, monkeypatch):
    file, expected = tmp_path / "saved", api.load(tiny_model, support).probabilities(support)
    (tmp_path / "later").mkdir()
    shutil.move(support / NAMES[1], tmp_path / "later")
    api.load(tiny_model, support).save_support(file)
    seen, original = [], ProtoNet.embed
    monkeypatch.setattr(ProtoNet, "embed", lambda s, x: seen.append(len(x)) or original(s, x))
    api.load(tiny_model, [file, tmp_path / "later", support]).save_support(file)
    # Each load embeds one blank image, for the shape of its features.
    assert seen == [1]
    with pytest.raises(UsageError, match="would be lost"):
        api.load(tiny_model, support).save_support(file)
    shutil.move(tmp_path / "later" / NAMES[1], support)
    torch.testing.assert_close(api.load(tiny_model, file).probabilities(support), expected)


def test_a_support_is_refused_by_another_model_or_when_cut(tiny_model, support, patterns, tmp_path):
    file = tmp_path / "saved"
    api.load(tiny_model, support).save_support(file)
    other, _ = run_recipe(patterns, {"seed": 1}, test=False)
    with pytest.raises(UsageError, match="another model"):
        api.load(other.run.model.uri, file)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UsageError, match="whole saved support"):
        api.load(tiny_model, file)


def test_bad_images_are_one_error_or_skipped(tiny_model, support, tmp_path):
    for name in ("empty.jpg", "page.jpg"):
        (tmp_path / "new" / name).write_text("<html>" * (name == "page.jpg"))
    predictor, notes = api.load(tiny_model, support), Notes()
    with pytest.raises(UsageError, match=r"(?s)2 image.*empty.jpg.*page.jpg"):
        predictor.predict(tmp_path / "new")
    with pytest.raises(UsageError, match="2 image"):
        predictor.add("more", tmp_path / "new")
    assert predictor.classes == sorted(NAMES)
    answers = api.load(tiny_model, support, skip_bad=True, listener=notes).predict(tmp_path / "new")
    assert [answer.label for answer in answers] == NAMES and "2 unreadable" in notes.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "--support", "support"], "Give images"),
        (["predict", "--support", "support", "gone.png"], "does not exist"),
        (["predict", "--support", "gone", "new"], "does not exist"),
        (["predict", "--support", "new", "new"], "not in class folders"),
        (["predict", "--support", "new/0.png", "new"], "neither a folder"),
        (["predict", "--support", "support", "--save-support", "new/0.png"], "would be lost"),
        (["predict", "--support", "support", "new", "--sheet", "new/0.png"], "exists"),
        (["export", "--support", "support", "--out", "new/0.png"], "exists"),
    ],
)
def test_mistakes(fsl, tiny_model, support, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    before = (tmp_path / "new/0.png").read_bytes()
    status, out, err = fsl(arguments[0], tiny_model, *arguments[1:])
    assert (status, out) == (2, "") and message in err
    assert (tmp_path / "new/0.png").read_bytes() == before


def test_a_backbone_under_an_untrained_head_is_refused(tiny_model, tmp_path):
    card = shutil.copytree(tiny_model, tmp_path / "model") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"model": SMALL_MODELS["can"]}))
    with pytest.raises(UsageError, match="train that head"):
        api.load(card.parent)


@torch.no_grad()
def test_a_tied_head_scores_each_querys_nearest_classes():
    torch.manual_seed(0)
    size = Dimensions(image_size=16, way=3, base_classes=2)
    model = build(ForgetUpdateSettings(width=4, channel_vector=4, filter_size=4), size).eval()
    support, labels, queries = torch.randn(14, 4, 4), torch.arange(14) // 2, torch.randn(6, 4, 4)
    means = support.view(7, 2, 4, 4).mean(1)
    for query, logits in zip(queries, adapt_head(model, support, labels, 7)(queries), strict=True):
        cosines = torch.cosine_similarity(query.flatten(), means.flatten(1))
        nearest = sorted(cosines.argsort()[-3:].tolist())
        assert logits.isfinite().nonzero().flatten().tolist() == nearest
        expected = model.score(means[nearest][None], query[None, None])[0, 0]
        torch.testing.assert_close(logits[nearest], expected)


@pytest.mark.parametrize("name", SMALL_MODELS)
@torch.no_grad()
def test_a_thousand_classes(name):
    torch.manual_seed(0)
    size = Dimensions(image_size=32, way=5, base_classes=2)
    model = build(parse_settings(SMALL_MODELS[name]), size).eval()
    features = model.embed(torch.rand(1000, 3, 32, 32))
    logits = adapt_head(model, features, torch.arange(1000), 1000)(features[[7, 900]])
    assert logits.shape == (2, 1000) and logits[[0, 1], [7, 900]].isfinite().all()
