import pytest
import torch

from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNetSettings


def test_with_mirror_an_image_and_its_mirror_image_pool_alike_outside_training():
    torch.manual_seed(0)
    settings = ProtoNetSettings(width=4, features="pooled")
    model, images = (
        build(settings, Dimensions(image_size=32, way=3, base_classes=2)),
        torch.rand(3, 3, 32, 32),
    )
    in_training = model.embed(images)
    one, other = (model.eval().embed(view) for view in (images, images.flip(3)))
    model.set_mirror(True)
    torch.testing.assert_close(model.embed(images), (one + other) / 2)
    assert not torch.allclose(one, other) and torch.equal(model.train().embed(images), in_training)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_probabilities_equal_the_definition_with_uneven_shots(distance):
    torch.manual_seed(0)
    settings = ProtoNetSettings(distance=distance, width=4, scale=7)
    model = build(settings, Dimensions(image_size=16, way=3, base_classes=2))
    support, queries = (model.project(torch.randn(n, 4, 2, 2).double()) for n in (6, 5))
    labels = torch.tensor([2, 0, 2, 1, 2, 0])
    flat, flat_queries = support.flatten(1), queries.flatten(1)
    flat = flat / flat.norm(dim=1, keepdim=True) if distance == "cosine" else flat
    means = torch.stack([flat[labels == label].mean(0) for label in range(3)])
    if distance == "euclidean":
        expected = -(flat_queries[:, None] - means).square().sum(-1)
    else:
        expected = 7 * torch.cosine_similarity(flat_queries[:, None], means, dim=-1)
    logits = model.score(model.adapt(support[None], labels[None], 3), queries[None])[0]
    torch.testing.assert_close(logits.log_softmax(-1), expected.log_softmax(-1))
