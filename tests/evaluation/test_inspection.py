import numpy as np
import pytest
import torch

from fsl.data.pool import Pool
from fsl.evaluation.inspection import variance
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.dense import DenseSettings


def test_variances_equal_their_definitions_with_uneven_and_missing_classes():
    torch.manual_seed(0)
    model = build(DenseSettings(width=4), Dimensions(image_size=32, way=2, base_classes=2))
    features, labels = torch.randn(50, 2, 2, 4), np.array([0] * 40 + [3] * 7 + [1] * 3)
    found = variance(model, Pool(features, labels), Hardware(torch.device("cpu"), torch.float32))
    vectors = features.mean((1, 2)).numpy()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    classes = [vectors[labels == label] for label in (0, 1, 3)]
    assert found.intra_class == pytest.approx(np.mean([c.var(0).sum() for c in classes]), 1e-5)
    assert found.inter_class == pytest.approx(np.var([c.mean(0) for c in classes], 0).sum(), 1e-5)
