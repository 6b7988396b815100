"""The other heads against their equations, written out for one query at a time."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from fsl.models.methods import build, parse_settings
from fsl.models.methods.base import Dimensions
from fsl.models.methods.snail import Attention
from tests.reference import forget_update

WAY = 3


def means(support, labels):
    return torch.stack([support[labels == label].mean(0) for label in range(WAY)])


def recurrent(model, support, labels, query):
    state = None
    for step in torch.cat([*means(support, labels), query], dim=1):
        output, state = model.network(step[None], state)
    return model.predictor(output[0])


def matching(model, support, labels, query):
    forwards, backwards = model.context(support)[0].chunk(2, dim=1)
    memory, hidden, cell = support + forwards + backwards, query, torch.zeros_like(query)
    for _ in support:
        read = (memory @ hidden).softmax(0) @ memory
        hidden, cell = model.reader(torch.cat([query, read]), (hidden, cell))
        hidden = hidden + query
    attention = (model.settings.scale * torch.cosine_similarity(hidden, memory).relu()).softmax(0)
    return torch.stack([attention[labels == label].sum() for label in range(WAY)]).log()


def relation(model, support, labels, query):
    pairs = torch.stack([torch.cat([mean, query]) for mean in means(support, labels)])
    kernel = torch.cat([model.of_class.weight, model.of_query.weight], dim=1)
    return model.judge(model.blocks(functional.conv2d(pairs, kernel, padding=1)))[:, 0]


def snail(model, support, labels, query):
    names = torch.eye(WAY + 1, WAY) * len(query) ** 0.5
    steps = torch.cat([torch.cat([means(support, labels), query[None]]), names], dim=1)
    is_seen = torch.ones(WAY + 1, WAY + 1).tril().bool()
    is_seen[WAY, WAY] = False
    for layer in model.layers:
        if isinstance(layer, Attention):
            read = functional.scaled_dot_product_attention(
                layer.query(steps), layer.key(steps), layer.value(steps), is_seen
            )
            steps = torch.cat([steps, read], dim=1)
        else:
            steps = forget_update.block(layer, steps.T, layer.dilation).T
    return model.predictor(steps[-1])


def maml(model, support, labels, query):
    """Torch's own batch norm learns. For the query, it is given the support's statistics."""
    network = nn.Sequential(model.backbone, nn.Flatten(), model.classifier)
    weights, network = dict(network.named_parameters()), copy.deepcopy(network).train()
    for _ in range(model.settings.inner_steps):
        loss = functional.cross_entropy(
            torch.func.functional_call(network, weights, support), labels
        )
        steps = torch.autograd.grad(
            loss, [*weights.values()], create_graph=model.settings.order == 2
        )
        rate = model.settings.inner_rate
        weights = {name: w - rate * g for (name, w), g in zip(weights.items(), steps, strict=True)}

    def by_the_support(norm, inputs, _):
        (maps,) = inputs
        variance, mean = torch.var_mean(maps[:-1], (0, 2, 3), correction=0, keepdim=True)
        normalised = (maps - mean) / (variance + norm.eps).sqrt()
        return normalised * norm.weight[:, None, None] + norm.bias[:, None, None]

    # Layer by layer, as the fused block calls no batch norm.
    network[0].layers = nn.Sequential(*network[0].layers)
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.register_forward_hook(by_the_support)
    return torch.func.functional_call(network, weights, torch.cat([support, query[None]]))[-1]


@pytest.mark.parametrize(
    ("settings", "literal"),
    [
        ({"method": "update-only", "channel_vector": 2}, forget_update.logits),
        ({"method": "tcn", "channel_vector": 2}, forget_update.logits),
        ({"method": "gru", "channel_vector": 2, "hidden": 8}, recurrent),
        ({"method": "lstm", "channel_vector": 2, "hidden": 8}, recurrent),
        ({"method": "matchingnet", "scale": 5}, matching),
        ({"method": "relationnet"}, relation),
        ({"method": "snail", "embedding": 8, "filter_size": 4}, snail),
        ({"method": "maml", "inner_steps": 2, "inner_rate": 0.1}, maml),
        ({"method": "maml", "inner_steps": 2, "inner_rate": 0.1, "order": 1}, maml),
    ],
    ids=lambda value: value["method"] if isinstance(value, dict) else "",
)
def test_equals_the_literal_equations_in_values_and_gradients(settings, literal):
    torch.manual_seed(0)
    size = Dimensions(image_size=32, way=WAY, base_classes=2)
    model = build(parse_settings(settings | {"width": 6}), size).double()
    model.train(literal is maml)
    with torch.no_grad():
        features = model.embed(torch.rand(16, 3, 32, 32, dtype=torch.float64))
        features = torch.rand_like(features).unflatten(0, (2, 8))
    support, queries = features[:, :6], features[:, 6:]
    labels = torch.stack([torch.randperm(6) % WAY for _ in range(2)])
    fast = model.score(model.adapt(support, labels, WAY), queries).log_softmax(-1).flatten(0, 1)
    slow = [literal(model, support[b], labels[b], q) for b in range(2) for q in queries[b]]
    slow = torch.stack(slow).log_softmax(-1)
    torch.testing.assert_close(fast, slow, rtol=0, atol=1e-10)

    direction, weights = torch.randn_like(fast), list(model.parameters())
    ours, theirs = (
        torch.autograd.grad(output, weights, direction, materialize_grads=True)
        for output in (fast, slow)
    )
    assert sum(gradient.abs().max() > 1e-6 for gradient in theirs) >= 6
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)
