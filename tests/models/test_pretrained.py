import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from fsl import api
from fsl.config.overrides import resolve
from fsl.data.frozen import FeatureCache
from fsl.data.images import to_pixels
from fsl.errors import UsageError
from fsl.models.backbones import Backbone
from fsl.models.backbones.pretrained import TimmMaps
from fsl.models.pretrained import pretrained_model
from fsl.models.saving import load_model
from fsl.predicting.close_calls import CloseCalls
from fsl.predicting.predictor import Predictor
from fsl.stages.runner import run_stages
from fsl.storage import locate
from tests.helpers import make_spec, run_recipe, save, write_folders

VIT, RESNET = "timm/test_vit.r160_in1k", "timm/test_resnet.r160_in1k"
SHORT = {"episodic.steps": 3, "episodic.validations": 1, "image_size": 64, "test.episodes": 20}


@pytest.mark.parametrize("name", [VIT, RESNET])
@torch.no_grad()
def test_the_pooled_map_is_timms_own_embedding_under_its_own_normalisation(published, name, home):
    network, images = published[name], torch.rand(3, 3, 160, 160)
    assert network.pretrained_cfg["mean"] == network.pretrained_cfg["std"] == (0.5, 0.5, 0.5)
    theirs = network.forward_head(network.forward_features(2 * images - 1), pre_logits=True)
    model = load_model(pretrained_model(name, locate(home), 160))
    torch.testing.assert_close(model.embed(images).flatten(1), theirs, atol=1e-4, rtol=0)
    assert model.encode(images).std((2, 3)).mean() > 0.001


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("swin_tiny_patch4_window7_224", (768, 2, 2)),
        ("mobilenetv3_small_050", (1024, 1, 1)),
        ("test_convnext", (64, 2, 2)),
    ],
)
def test_other_kinds_of_network(name, shape):
    assert Backbone(f"timm/{name}", 64, 64).map_shape == shape


@pytest.mark.parametrize(
    ("name", "size"),
    [("halonet26t", 256), ("botnet26t_256", 256), ("vit_small_patch14_dinov2.lvd142m", 224)],
)
def test_a_network_gets_the_size_that_its_publisher_meant(name, size):
    assert resolve("protonet", {"model.backbone": f"timm/{name}"}).recipe.image_size == size
    with torch.device("meta"):
        assert Backbone(f"timm/{name}", 64, size).map_shape[1] > 1


def test_clip_has_its_activation_and_dinov3_its_class_token():
    def network(name, **options):
        with torch.device("meta"):
            return TimmMaps(f"timm/{name}", 224, **options).network

    def activation(name, **options):
        return type(network(name, **options).blocks[0].mlp.act).__name__

    assert activation("vit_base_patch32_clip_224.openai") == "QuickGELU"
    assert activation("vit_base_patch32_clip_224.openai_ft_in1k") == "GELU"
    assert activation("vit_base_patch32_clip_224.openai", as_published=False) == "GELU"
    assert network("vit_small_patch16_dinov3.lvd1689m").global_pool == "token"
    assert network("vit_small_patch16_dinov3.lvd1689m", as_published=False).global_pool == "avg"


def test_a_support_keeps_the_framing_that_it_was_made_with(published, home, tmp_path):
    for name in ("red", "blue"):
        wide = Image.new("RGB", (300, 100), "grey")
        wide.paste(name, (0, 0, 90, 100))
        save(tmp_path / f"support/{name}/0.png", wide)
    images = sorted(tmp_path.glob("support/*/*"))
    first = Predictor(pretrained_model(RESNET, locate(home), format1=True))
    first.add_support(tmp_path / "support").save_support(tmp_path / "saved")
    # The centre squares are all grey.
    assert api.load(RESNET, tmp_path / "saved").probabilities(images).tolist() == [[0.5] * 2] * 2
    assert (
        api.load(RESNET, [tmp_path / "support", tmp_path / "saved"]).preprocessing.framing
        == "centre"
    )
    whole = api.load(RESNET, tmp_path / "support")
    assert [answer.label for answer in whole.predict(images)] == ["blue", "red"]
    with pytest.raises(UsageError, match="Give it first"):
        whole.add_support(tmp_path / "saved")


def test_a_shipped_recipe_suits_itself_and_keeps_what_was_asked():
    request = resolve("protonet", {"model.backbone": VIT})
    recipe, (stage,) = request.recipe, request.recipe.stages.values()
    assert (recipe.image_size, recipe.model.features) == (160, "pooled")
    assert stage.lr * stage.backbone_rate == pytest.approx(1e-5)
    assert (
        recipe.last_stage.needs(recipe)["start"] == VIT
        and "Skipped the stage pretrain" in request.notes[0]
    )
    asked = {"image_size": 96, "pretrain.steps": 5, "episodic.lr": 0.02}
    recipe = resolve("protonet", {"model.backbone": VIT} | asked).recipe
    assert recipe.image_size == 96 and recipe.stages["pretrain"].image_size is None
    assert (recipe.stages["episodic"].lr, recipe.stages["episodic"].backbone_rate) == (0.02, 1)


@pytest.mark.parametrize(
    ("recipe", "overrides", "least", "most"),
    [
        ("protonet", {}, 1e-6, 1e-4),
        ("protonet", {"episodic.freeze_backbone": True}, 0, 0),
        (
            "forget-update",
            {"model.channel_vector": 2, "validation.episodes": 2, "queries": 2},
            0,
            0,
        ),
    ],
)
def test_training_starts_from_the_published_weights(
    published, patterns, recipe, overrides, least, most
):
    spec, result = run_recipe(patterns, {"model.backbone": RESNET} | SHORT | overrides, recipe)
    ours = dict(load_model(spec.run.model).backbone.layers[0].network.named_parameters())
    theirs = dict(published[RESNET].named_parameters())
    assert least <= max((ours[name] - theirs[name]).abs().max() for name in ours) <= most
    assert result.baseline.accuracy > 0.5


@pytest.mark.stack
def test_training_is_compared_with_the_untrained_backbone(fsl, client, published, patterns):
    data, short = patterns.root, [f"{key}={value}" for key, value in SHORT.items()]
    command = ["train", "protonet", f"model.backbone={RESNET}", *short, "test.episodes=20"]
    command += ["--data", data, "--workers", 0]
    report = json.loads(fsl(*command, "--json")[1])
    alone = api.evaluate(RESNET, data=str(data), episodes=20)
    assert alone.head == "whitened"
    assert report["untrained"]["accuracy"] == pytest.approx(alone.accuracy, abs=0.005)
    gain = report["test"]["accuracy"] - report["untrained"]["accuracy"]
    assert report["gain_over_untrained"]["accuracy"] == pytest.approx(gain, abs=1e-6)
    assert "Training did not beat it" in fsl(*command)[1]


def test_a_frozen_backbone_embeds_each_streamed_image_once(published, patterns, monkeypatch):
    frozen = {"model.backbone": VIT, "model.method": "can", "episodic.freeze_backbone": True}
    stages = {"episodic": {"kind": "episodic", "steps": 60, "batch": 2, "queries": 2, "lr": 0.01}}
    overrides = {"model": {"method": "can"}, "stages": stages, "image_size": 64, "pool_gb": 0.0004}
    spec, seen, original = make_spec(patterns, overrides | frozen, test=False), [], TimmMaps.forward
    monkeypatch.setattr(TimmMaps, "forward", lambda s, x: seen.append(len(x)) or original(s, x))
    loads, load = [], FeatureCache.load
    monkeypatch.setattr(FeatureCache, "load", lambda s, p: loads.append(p.images) or load(s, p))
    run_stages(replace(spec, illustrate=False))
    assert sum(loads) > 3 * 240
    # Single blank images find the maps' shape.
    assert sum(count for count in seen if count > 1) == 240 + 144


def test_a_wrong_name_and_missing_weights(published, patterns, patterns_folder):
    with pytest.raises(UsageError, match=r"Did you mean resnet18\.a1_in1k"):
        api.load("timm/resnet18.a1_in1")
    with pytest.raises(UsageError, match="timm has no model"):
        make_spec(patterns, {"model.backbone": "timm/hf-hub:some/thing"})
    with pytest.raises(UsageError, match="Cannot download timm/test_convnext"):
        api.load("timm/test_convnext")


def test_predicts_and_exports_without_training(published, patterns_folder, tmp_path):
    predictor = api.load(VIT, patterns_folder / "test")
    files = sorted(patterns_folder.glob("test/*/0.png"))
    assert [answer.label for answer in predictor.predict(files)] == [f.parent.name for f in files]
    predictor.export(tmp_path / "vit.onnx")
    images = np.stack(
        [to_pixels(file.read_bytes(), 160, predictor.preprocessing) for file in files]
    ).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(tmp_path / "vit.onnx")
    probabilities, _, _ = session.run(None, {"images": images.astype(np.float32) / 255})
    np.testing.assert_allclose(probabilities, predictor.probabilities(files), atol=2e-4)
    assert b"site-packages" not in (tmp_path / "vit.onnx").read_bytes()


def test_where_bfloat16_is_native_it_is_used_and_changes_no_label(published, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    # The classes are alike, so that calls are close.
    write_folders(tmp_path / "support", "abc", 4)
    queries = write_folders(tmp_path, ["new"], 120)
    folder = pretrained_model(VIT, locate(tmp_path), 32)
    exact, mixed, rounded = (
        Predictor(folder, "own", precision).add_support(tmp_path / "support").probabilities(queries)
        for precision in ("float32", "auto", "bfloat16")
    )
    assert torch.equal(mixed.argmax(1), exact.argmax(1))
    assert 16 < ((mixed - exact).abs().amax(1) < 2e-6).sum() < 110
    assert ((rounded - exact).abs().amax(1) < 2e-6).sum() < 16


def test_a_label_that_rounding_has_changed_is_put_right():
    torch.manual_seed(0)
    exact, calls, asked = torch.randn(400, 5), CloseCalls(), []
    logits = exact + 0.05 * torch.randn_like(exact)
    assert (logits.argmax(1) != exact.argmax(1)).sum() > 5
    for block, truth in zip(logits.split(8), exact.split(8), strict=True):

        def exactly(rows, truth=truth):
            asked.extend(rows)
            return truth[rows], torch.ones(len(rows))

        calls.settle(block, torch.zeros(8), exactly)
    assert torch.equal(logits.argmax(1), exact.argmax(1)) and len(asked) < 250
