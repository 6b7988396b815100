import pytest
import torch

from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNetSettings


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_probabilities_equal_the_definition_with_uneven_shots(distance):
    torch.manual_seed(0)
    settings = ProtoNetSettings(distance=distance, width=4, scale=7)
    model = build(settings, Dimensions(image_size=16, way=3, base_classes=2))
    support, queries = (model.project(torch.randn(n, 4, 2, 2).double()) for n in (6, 5))
    labels = torch.tensor([2, 0, 2, 1, 2, 0])
    means = torch.stack([support[labels == label].mean(0) for label in range(3)])
    if distance == "euclidean":
        expected = -(queries[:, None] - means).square().sum(-1)
    else:
        expected = 7 * torch.cosine_similarity(queries[:, None], means, dim=-1)
    logits = model.score(model.adapt(support[None], labels[None], 3), queries[None])[0]
    torch.testing.assert_close(logits.log_softmax(-1), expected.log_softmax(-1))
