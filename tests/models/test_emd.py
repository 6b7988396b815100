import json

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsl.data.augment import to_images
from fsl.data.pool import load_pool
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.emd import EmdFcnSettings, EmdSamplingSettings
from fsl.models.saving import CARD, load_model, save_model
from fsl.models.transport import transport
from fsl.storage import locate
from tests.helpers import run_recipe
from tests.reference import emd as literal

SIZE = Dimensions(image_size=48, way=3, base_classes=2)


def nodes(features):
    return features.flatten(1, 2).mT


def one_problem(supply, demand, costs):
    return transport(*(torch.from_numpy(part)[None] for part in (costs, supply, demand)))[0]


def test_scores_of_a_trained_backbone_are_within_0_005_of_the_exact_solvers(glyphs):
    stages = {
        "pretrain": {"kind": "classify", "steps": 120, "batch": 32, "lr": 0.1, "image_size": 32}
    }
    overrides = {"model.method": "classifier", "model.width": 32, "stages": stages}
    spec, _ = run_recipe(glyphs, overrides | {"image_size": 32}, test=False)
    model = build(EmdFcnSettings(width=32), SIZE).eval()
    model.backbone = load_model(spec.run.model).backbone
    pixels = load_pool(glyphs.split("val"), 84, Hardware(torch.device("cpu"), torch.float32)).items
    with torch.no_grad():
        prototypes, queries = model.embed(to_images(pixels[::9][:35])).split([5, 30])
        fast = model.compare(prototypes[None], queries[None])[0] / 12.5
    exact = literal.score(nodes(prototypes), nodes(queries)) / 12.5
    assert exact.std() > 2 * 0.005
    torch.testing.assert_close(fast, exact, rtol=0, atol=0.005)


def test_given_the_flows_it_equals_the_literal_head_in_values_and_gradients():
    torch.manual_seed(0)
    model = build(EmdFcnSettings(width=6), SIZE).double()
    sides = [torch.randn(n, 3, 3, 6, dtype=torch.float64, requires_grad=True) for n in (3, 4)]
    fast = model.compare(*(side[None] for side in sides))[0]
    slow = literal.score(*map(nodes, sides), solve=one_problem)
    torch.testing.assert_close(fast, slow, rtol=0, atol=1e-10)
    direction = torch.randn_like(fast)
    ours, theirs = (torch.autograd.grad(output, sides, direction) for output in (fast, slow))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-10)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 1000))
def test_flows_are_feasible_and_nearly_the_cheapest(rows, columns, seed):
    generator = np.random.default_rng(seed)
    supply, demand = (generator.dirichlet(np.ones(size)) for size in (rows, columns))
    costs = generator.uniform(0, 1, (rows, columns))
    flows = one_problem(supply, demand, costs).numpy()
    np.testing.assert_allclose(flows.sum(0), demand, atol=1e-9)
    np.testing.assert_allclose(flows.sum(1), supply, atol=0.05)
    assert (flows * costs).sum() == pytest.approx(ot.emd2(supply, demand, costs), abs=0.02)


@pytest.mark.parametrize("reuse", [1, 4])
def test_prototypes_are_fitted_as_the_authors_do_and_only_in_evaluation(reuse):
    torch.manual_seed(0)
    model = build(EmdFcnSettings(width=6, fit_passes=3, fit_rate=2, fit_reuse=reuse), SIZE).double()
    support, labels = torch.rand(2, 6, 3, 3, 6).double(), torch.arange(6).expand(2, 6) % 3
    means = model.train().adapt(support, labels, 3).prototypes
    torch.testing.assert_close(means, (support[:, :3] + support[:, 3:]) / 2)
    with torch.no_grad():
        fitted = model.eval().adapt(support, labels, 3).prototypes
        assert torch.equal(model.adapt(support[:, :3], labels[:, :3], 3).prototypes, support[:, :3])

    expected, velocity, generator = means[1], None, torch.Generator().manual_seed(0)
    batches = [b for _ in range(3) for b in torch.randperm(6, generator=generator).split(4)]
    for step, batch in enumerate(batches):
        expected, queries = expected.detach().requires_grad_(), nodes(support[1, batch])
        if step % reuse == 0:
            matched = nodes(expected.detach())
        flows = []

        def record(*problem, flows=flows):
            flows.append(one_problem(*problem))
            return flows[-1]

        literal.score(matched, queries, solve=record)
        logits = literal.score(nodes(expected), queries, solve=lambda *_, flows=flows: flows.pop(0))
        loss = torch.nn.functional.cross_entropy(logits, labels[1, batch])
        (gradient,) = torch.autograd.grad(loss, expected)
        velocity = gradient if velocity is None else 0.9 * velocity + 0.1 * gradient
        expected = expected - 2 * velocity
    assert (fitted - means).abs().max() > 0.05
    torch.testing.assert_close(fitted[1], expected.detach())


def test_a_model_of_format_1_keeps_solving_the_flows_in_every_step(tmp_path):
    save_model(build(EmdFcnSettings(width=6), SIZE), folder := locate(tmp_path), 1, {})
    assert load_model(folder).settings.fit_reuse > 1
    card = json.loads((folder / CARD).read()) | {"format_version": 1}
    del card["model"]["fit_reuse"]
    (folder / CARD).write(json.dumps(card).encode())
    assert load_model(folder).settings.fit_reuse == 1


def test_sampled_patches_are_crops_that_the_image_chooses():
    torch.manual_seed(0)
    model = build(EmdSamplingSettings(width=6, patch_size=32), SIZE).eval()
    images = torch.rand(3, 3, 48, 48)
    features = model.embed(images)
    assert features.shape == (3, 9, 1, 6)
    torch.testing.assert_close(model.embed(images.flip(0)), features.flip(0))
    (width, _, x), (_, height, y) = model.crops.flatten(0, 1).permute(1, 2, 0)
    assert (width.abs() + x.abs()).max() <= 1 and (height + y.abs()).max() <= 1
    area = width.abs() * height
    assert 0.079 < area.min() < 0.09 and area.max() > 0.95
    assert 0.45 < (width < 0).float().mean() < 0.55
