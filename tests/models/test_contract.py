"""What every method promises. A method that is listed in METHODS is tested here."""

import copy
import json

import numpy as np
import onnxruntime
import pytest
import torch

from fsl.data.augment import to_images
from fsl.data.episodes import EpisodeShape, Sampler
from fsl.data.images import Preprocessing, to_pixels
from fsl.data.pool import load_pool
from fsl.distributed import ProcessGroup
from fsl.errors import UsageError
from fsl.evaluation.baseline import WHOLE_MAPS, CosinePrototypes
from fsl.evaluation.scoring import Protocol, embed_for_both, embed_split, evaluate
from fsl.hardware import Hardware
from fsl.models.saving import CARD, WEIGHTS, load_model, save_model
from fsl.predicting.predictor import Predictor
from fsl.storage import locate
from tests.helpers import SMALL_MODELS, flip_a_bit, run_recipe

CPU = Hardware(torch.device("cpu"), torch.float32)
LEARN_TO_COMPARE = ("forget-update", "update-only", "tcn", "gru", "lstm", "relationnet", "snail")
# Each of these is the code of another that is tested, with one part exchanged.
VARIANTS = ("update-only", "lstm", "dense-modulated", "emd-sampling-modulated")
# An export takes ten seconds.
ALWAYS_EXPORTED = ("forget-update", "protonet", "can-modulated", "emd-fcn")


def pytest_generate_tests(metafunc):
    is_export = "onnx" in metafunc.function.__name__
    always = ALWAYS_EXPORTED if is_export else set(SMALL_MODELS) - set(VARIANTS)
    names = [
        n if n in always else pytest.param(n, marks=pytest.mark.thorough) for n in SMALL_MODELS
    ]
    metafunc.parametrize("trained", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def trained(request, glyphs, shared_stages):
    name, still = request.param, {"flip": False, "shift": 0}
    stages = {"pretrain": {"kind": "classify", "steps": 120, "batch": 64, "lr": 0.1}}
    if name != "classifier":
        # Only a head that must learn to compare needs long.
        steps = 200 if name in LEARN_TO_COMPARE else 6
        stages["episodic"] = {"kind": "episodic", "steps": steps, "batch": 8, "queries": 1}
        stages["episodic"] |= {"optimizer": "adam", "lr": 0.003}
        stages["episodic"]["freeze_backbone"] = name in LEARN_TO_COMPARE
    overrides = {
        "image_size": 32,
        "test.episodes": 100,
        "model": SMALL_MODELS[name],
        "stages": {
            key: stage | {"augment": still, "validations": 1} for key, stage in stages.items()
        },
    }
    spec, result = run_recipe(glyphs, overrides, storage=shared_stages)
    return load_model(spec.run.model), result


@pytest.fixture(scope="module")
def pool(glyphs):
    return load_pool(glyphs.split("val"), 32, CPU)


@pytest.fixture(scope="module")
def episode(pool):
    draw = Sampler(pool.labels, EpisodeShape(5, 2, 4)).draw(np.random.default_rng(0), 1).episodes(2)
    images = to_images(pool.items)
    return images[draw.support[0]], draw.support_labels, images[draw.queries[0]]


@torch.no_grad()
def scores(model, support, labels, queries):
    task = model.adapt(model.embed(support)[None], labels, 5)
    return model.score(task, model.embed(queries)[None])[0]


def test_learns_unseen_glyphs(trained):
    assert trained[1].test.accuracy > 0.5


def test_a_query_scores_the_same_alone_and_in_any_batch(trained, episode):
    model, (support, labels, queries) = trained[0], episode
    together = scores(model, support, labels, queries)
    assert together.std(0).min() > 0.01
    order = torch.randperm(len(queries), generator=torch.Generator().manual_seed(0))
    for chosen in (order, order[:7], *order[:, None]):
        apart = scores(model, support, labels, queries[chosen])
        torch.testing.assert_close(apart, together[chosen], rtol=0, atol=2e-4)


def test_an_episode_scores_the_same_beside_others(trained, pool):
    model = trained[0]
    draw = Sampler(pool.labels, EpisodeShape(5, 1, 3)).draw(np.random.default_rng(0), 4)
    with torch.no_grad():
        features, episodes = model.embed(to_images(pool.items)), draw.episodes(1)
        alone = model.logits(features, episodes.rows(slice(2, 3)))
        torch.testing.assert_close(alone, model.logits(features, episodes)[2:3], rtol=0, atol=2e-4)


def test_bfloat16_gives_nearly_the_logits_and_gradients_of_float32(trained, pool):
    model = trained[0].eval()
    draw = Sampler(pool.labels, EpisodeShape(5, 2, 2)).draw(np.random.default_rng(0), 2)
    images, episodes = to_images(pool.items[draw.images.flatten()]), draw.renumbered().episodes(2)

    def logits_and_gradients(dtype):
        learner = copy.deepcopy(model).train()
        with Hardware(CPU.device, dtype).autocast():
            loss = learner.training_loss(learner.encode(images), episodes)
            with torch.no_grad():
                logits = model.logits(model.embed(images), episodes)
        gradients = torch.autograd.grad(loss, [*learner.backbone.parameters()])
        return logits - logits.mean(-1, keepdim=True), torch.cat([g.flatten() for g in gradients])

    exact, rounded = map(logits_and_gradients, (torch.float32, torch.bfloat16))
    errors = [(a - b).norm() / a.norm() for a, b in zip(exact, rounded, strict=True)]
    assert 0 < errors[0] < 0.05 and errors[1] < 0.4


def test_evaluation_leaves_it_unchanged(trained, glyphs):
    model = trained[0].train()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    evaluate(
        model,
        glyphs.split("val"),
        Protocol(way=5, shot=5, queries=3, episodes=5),
        CPU,
        ProcessGroup(),
    )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_survives_saving_and_loading(trained, episode, tmp_path):
    save_model(trained[0], locate(tmp_path), 1, {})
    assert torch.equal(scores(load_model(locate(tmp_path)), *episode), scores(trained[0], *episode))


@pytest.fixture
def predictor(trained, tmp_path):
    save_model(trained[0], locate(tmp_path), 1, {})
    return Predictor(locate(tmp_path))


def teach(predictor, glyph_folder, shots):
    """Returns other images of those classes, and their labels."""
    folders = sorted({file.parent for file in glyph_folder.rglob("*.png")})[: len(shots)]
    files = [sorted(folder.iterdir()) for folder in folders]
    for label, (own, shot) in enumerate(zip(files, shots, strict=True)):
        predictor.add(f"{label:02d}", own[:shot])
    count = max(1, 30 // len(shots))
    labels = torch.arange(len(shots)).repeat_interleave(count)
    return [file for own in files for file in own[-count:]], labels


@pytest.mark.parametrize("shots", [[3, 1], [1, 3, 7], [2] * 5, [2, 1] * 4, [2] * 40], ids=len)
def test_predicts_any_number_of_classes_from_uneven_shots(predictor, glyph_folder, shots):
    queries, labels = teach(predictor, glyph_folder, shots)
    probabilities = predictor.probabilities(queries)
    assert probabilities.shape == (len(queries), len(shots))
    assert (probabilities.argmax(1) == labels).float().mean() > 0.2 + 1 / len(shots)
    alone = predictor.probabilities(queries[3])
    torch.testing.assert_close(alone[0], probabilities[3], rtol=0, atol=2e-4)


def test_prediction_is_one_episode_of_evaluation(predictor, glyph_folder):
    queries, _ = teach(predictor, glyph_folder, [1] * 5)
    support = [min(folder.iterdir()) for folder in sorted({file.parent for file in queries})]

    expected = scores(
        predictor.model, images_of(support), torch.arange(5)[None], images_of(queries)
    )
    torch.testing.assert_close(
        predictor.probabilities(queries), expected.softmax(1), rtol=0, atol=2e-4
    )


def images_of(files):
    return to_images(
        torch.from_numpy(np.stack([to_pixels(f.read_bytes(), 32, Preprocessing()) for f in files]))
    )


def test_onnx_runtime_gives_the_same_scores(predictor, glyph_folder, tmp_path, monkeypatch):
    # The export repeats a step's operations for each step, and takes as long.
    monkeypatch.setattr("fsl.models.transport._STEPS", 3)
    # A head that has a shortlist is exported with it, unless it is tied to its classes.
    settings = predictor.model.settings
    classes = 40 if getattr(settings, "modulation", "none") != "none" else 3
    queries, _ = teach(predictor, glyph_folder, [2] * classes)
    predictor.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch in (queries[:1], queries[1:8]):
        probabilities, labels, _ = session.run(None, {"images": images_of(batch).numpy()})
        np.testing.assert_allclose(probabilities, predictor.probabilities(batch), atol=2e-4)
        assert list(labels) == [answer.label for answer in predictor.predict(batch)]


def test_damaged_weights_and_newer_formats_are_refused(trained, tmp_path):
    save_model(trained[0], locate(tmp_path), 1, {})
    flip_a_bit(tmp_path / WEIGHTS)
    with pytest.raises(UsageError, match=WEIGHTS):
        load_model(locate(tmp_path))
    card = json.loads((tmp_path / CARD).read_text())
    (tmp_path / CARD).write_text(json.dumps(card | {"format_version": 99}))
    with pytest.raises(UsageError, match="newer fsl"):
        load_model(locate(tmp_path))


def test_one_pass_embeds_for_it_and_for_its_baseline(trained, glyphs):
    model, split = trained[0], glyphs.split("val").sample(1, 2, 1)
    plain, images = CosinePrototypes(model, WHOLE_MAPS), []
    with model.backbone.register_forward_hook(lambda _, given, maps: images.append(len(maps))):
        pools = embed_for_both(model, plain, split, CPU)
    assert sum(images) == split.images * (1 + getattr(model.settings, "patches", 0))
    for each, pool in zip((model, plain), pools, strict=True):
        assert torch.equal(pool.items, embed_split(each, split, CPU).items)
