"""CAN and task modulation as their equations are written: every pair, every position, expanded.

Maps are [..., C, h, w] here, as in the papers. Only the weights come from the fast model.
"""

import torch
from torch.nn import functional


def _norm(values, norm):
    """Batch norm of [n, C, ...], without touching the running statistics."""
    running = (None, None) if norm.training else (norm.running_mean, norm.running_var)
    return functional.batch_norm(values, *running, norm.weight, norm.bias, norm.training)


def _pointwise(maps, linear):
    return functional.conv2d(maps, linear.weight[..., None, None])


def _stack(maps, layers):
    for linear, norm, _ in zip(layers[::3], layers[1::3], layers[2::3], strict=False):
        maps = _norm(_pointwise(maps, linear), norm).relu()
    return maps


def modulate(module, prototypes, queries, divisor=1):
    """[B, N, C, h, w] and [B, Q, C, h, w], modulated."""
    count, way = prototypes.shape[:2]
    differences = torch.stack(
        [
            prototypes[b, j] - prototypes[b, c]
            for b in range(count)
            for c in range(way)
            for j in range(way)
        ]
    )
    contrasts = _stack(differences, [module.project, *module.contrast])
    contrasts = contrasts.unflatten(0, (count, way, way)).mean(2)
    if module.spatial:
        layers = list(module.spatial)
        spatial = _pointwise(_stack(contrasts.flatten(0, 1), layers), layers[-1]).tanh()
        prototypes = prototypes * (1.5 + 0.5 * spatial.unflatten(0, (count, way))) / divisor
    if module.channel:
        conv, norm, *_, squeeze, _, excite = module.channel
        joined = torch.cat(contrasts.unbind(1), 1) if module.concatenates else contrasts.mean(1)
        pooled = _norm(conv(joined), norm).relu().mean((2, 3))
        gain = 1 + excite(squeeze(pooled).relu()).sigmoid()[:, None, :, None, None]
        prototypes, queries = prototypes * gain, queries * gain
    return prototypes, queries


def _attention(model, cosines):
    """On the i of [B, Q, N, i, j]."""
    first, norm, _, second = model.fusion
    summary = first(cosines.mean(3))
    weights = second(_norm(summary.flatten(0, 2), norm).relu()).unflatten(0, summary.shape[:3])
    shares = ((cosines * weights[..., None, :]).mean(4) / 0.025).softmax(3)
    attention = 1 + model.settings.attention_weight * shares
    return attention * (1 + shares).sum(3, keepdim=True) / attention.sum(3, keepdim=True)


def attend(model, prototypes, queries):
    """Both sides as [B, Q, N, C, positions]. A model without `fusion` attends evenly."""
    prototypes, queries = prototypes.flatten(3)[:, None], queries.flatten(3)[:, :, None]
    if not hasattr(model, "fusion"):
        return torch.broadcast_tensors(prototypes, queries)
    cosines = functional.normalize(prototypes, dim=3).mT @ functional.normalize(queries, dim=3)
    alpha, beta = _attention(model, cosines), _attention(model, cosines.mT)
    return prototypes * alpha[:, :, :, None], queries * beta[:, :, :, None]


def score(model, prototypes, queries):
    prototypes, queries = attend(model, prototypes, queries)
    return 7 * torch.cosine_similarity(prototypes.mean(4), queries.mean(4), dim=3)


def loss(model, prototypes, queries, labels, base_labels):
    positions = queries[0, 0, 0].numel()
    prototypes, queries = attend(model, prototypes, queries)
    pooled = functional.normalize(prototypes.mean(4, keepdim=True), dim=3)
    logits = 7 * (pooled * functional.normalize(queries, dim=3)).sum(3)
    if not getattr(model.settings, "dense_loss", True):
        logits = 7 * torch.cosine_similarity(pooled, queries.mean(4, keepdim=True), dim=3)
        logits = logits.expand(-1, -1, -1, positions)
    truth = functional.one_hot(labels, logits.shape[2]).to(queries.dtype)
    of_true_class = (queries * truth[..., None, None]).sum(2).flatten(0, 1)
    base_logits = functional.conv1d(
        of_true_class, model.linear.weight[..., None], model.linear.bias
    )

    def dense(logits, labels):
        return functional.cross_entropy(logits, labels.reshape(-1, 1).expand(-1, positions))

    return dense(base_logits, base_labels) + 0.5 * dense(logits.flatten(0, 1), labels)
