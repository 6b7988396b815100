"""FRN, Bi-FRN, DN4, FEAT, DeepBDC and the two baselines, from images' maps, for one query.

A map is [C, h, w], and `classes` lists each class's maps. Only the weights come from the model.
"""

import torch
from torch.nn import functional


def rows(maps):
    return torch.cat([each.flatten(1).T for each in maps])


def mean_vector(maps):
    return torch.stack([each.mean((1, 2)) for each in maps]).mean(0)


def cosines(query, prototypes):
    return torch.cosine_similarity(query[None], torch.stack([*prototypes]))


def attended(queries, keys, values):
    return (queries @ keys.T / keys.shape[1] ** 0.5).softmax(1) @ values


def self_attended(module, members):
    return module.output(attended(*module.roles(members).chunk(3, 1)))


def frn(model, classes, query):
    query, logits = rows([query]), []
    for support in map(rows, classes):
        count, width = support.shape
        ridge = count * (model.log_ridge.exp() / width + 1e-6)
        weights = (
            query @ support.T @ (support @ support.T + ridge * torch.eye(count).double()).inverse()
        )
        rebuilt = model.log_gain.exp() * weights @ support
        logits.append(-64 * model.log_scale.exp() * (rebuilt - query).square().mean())
    return torch.stack(logits)


def bi_frn(model, classes, query):
    def roles(maps):
        parts = []
        for each in maps:
            x = rows([each]) + model.places
            x = model.inner_norm(x + self_attended(model.attention[1], model.attention[0](x)))
            parts.append(model.outer_norm(x + model.perceptron(x)))
        return model.roles(torch.cat(parts)).chunk(3, 1)

    (asks, keys, values), logits = roles([query]), []
    for its_asks, its_keys, its_values in map(roles, classes):
        of_query = (attended(asks, its_keys, its_values) - values).square().mean()
        of_class = (attended(its_asks, keys, values) - its_values).square().mean()
        logits.append(-model.log_weights.exp() @ torch.stack([of_query, of_class]))
    return torch.stack(logits)


def dn4(model, classes, query):
    def votes(support):
        return [cosines(position, support).sort().values[-3:] for position in rows([query])]

    return torch.stack([25 * torch.cat(votes(rows(maps))).mean() for maps in classes])


def feat(model, classes, query):
    means = torch.stack([*map(mean_vector, classes)])
    adapted = model.norm(means + self_attended(model.attention, means))
    return 15 * cosines(mean_vector([query]), adapted)


def deepbdc(model, classes, query):
    def covariance(maps):
        channels = model.reduction(maps[None])[0].flatten(1)
        squares = (channels[:, None] - channels).square().sum(2) / (2 * channels.shape[1])
        centring = torch.eye(len(channels), dtype=maps.dtype) - 1 / len(channels)
        matrix = centring @ (squares + 1e-5).sqrt() @ centring
        return matrix[torch.ones_like(matrix).triu().bool()]

    means = (torch.stack([*map(covariance, maps)]).mean(0) for maps in classes)
    return 15 * cosines(covariance(query), means)


def meta_baseline(model, classes, query):
    return model.log_scale.exp() * cosines(mean_vector([query]), map(mean_vector, classes))


def baseline_plus(model, classes, query):
    vectors = [[functional.normalize(m.mean((1, 2)), dim=0).detach() for m in c] for c in classes]
    weights = torch.stack([torch.stack(own).mean(0) for own in vectors]).requires_grad_()
    optimizer = torch.optim.Adam([weights], 0.01 / weights.shape[1] ** 0.5)
    for _ in range(model.settings.fit_steps):
        optimizer.zero_grad()
        losses = [
            -(10 * cosines(vector, weights)).log_softmax(0)[label]
            for label, own in enumerate(vectors)
            for vector in own
        ]
        torch.stack(losses).mean().backward()
        optimizer.step()
    return 10 * cosines(mean_vector([query]), weights.detach())
