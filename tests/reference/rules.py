"""The rules for one episode, as their objectives are written, with autograd for their steps."""

import torch
from torch.nn import functional


def means(support, labels):
    return torch.stack([support[labels == label].mean(0) for label in labels.unique()])


def cosines(vectors, weights):
    return torch.cosine_similarity(vectors[:, None], weights, dim=2)


def distances(vectors, centres):
    return (vectors[:, None] - centres).norm(dim=2)


def descended(rule, start, loss):
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([weights], rule.rate / start.shape[1] ** 0.5)
    for _ in range(rule.steps):
        optimizer.zero_grad()
        loss(weights).backward()
        optimizer.step()
    return weights.detach()


def entropy(probabilities, alpha=None):
    if alpha is None:
        return -(probabilities * probabilities.log()).sum(-1).mean()
    return (1 - probabilities.pow(alpha).sum(-1)).mean() / (alpha - 1)


def simpleshot(rule, support, labels, queries):
    return rule.scale * cosines(queries, means(support, labels))


def finetune(rule, support, labels, queries):
    def loss(weights):
        return functional.cross_entropy(rule.scale * cosines(support, weights), labels)

    return rule.scale * cosines(queries, descended(rule, means(support, labels), loss))


def tim(rule, support, labels, queries):
    def loss(weights):
        of_labels = functional.cross_entropy(rule.scale * cosines(support, weights), labels)
        answers = (rule.scale * cosines(queries, weights)).softmax(1)
        doubt, spread = entropy(answers, rule.alpha), entropy(answers.mean(0), rule.alpha)
        return rule.label_weight * of_labels + rule.conditional_weight * doubt - spread

    return rule.scale * cosines(queries, descended(rule, means(support, labels), loss))


def transductive_finetuning(rule, support, labels, queries):
    def loss(centres):
        of_labels = functional.cross_entropy(-rule.scale * distances(support, centres), labels)
        return of_labels + entropy((-rule.scale * distances(queries, centres)).softmax(1))

    return -rule.scale * distances(queries, descended(rule, means(support, labels), loss))


def rectified(support, labels, queries):
    prototypes, shifted = means(support, labels), queries + support.mean(0) - queries.mean(0)
    guesses, found = cosines(shifted, prototypes).argmax(1), []
    for label, prototype in enumerate(prototypes):
        members = torch.cat([support[labels == label], shifted[guesses == label]])
        found.append(cosines(members, prototype[None])[:, 0].softmax(0) @ members)
    return torch.stack(found)


def bd_cspn(rule, support, labels, queries):
    return rule.scale * cosines(queries, rectified(support, labels, queries))


def laplacianshot(rule, support, labels, queries):
    logits = own = -distances(queries, rectified(support, labels, queries)).square()
    nearest = distances(queries, queries).argsort(1)[:, 1 : 1 + rule.neighbours]
    for _ in range(rule.steps):
        logits = own + rule.weight * logits.softmax(1)[nearest].sum(1)
    return logits


def pt_map(rule, support, labels, queries):
    def plan_for(centres):
        plan = (-rule.scale * distances(queries, centres).square()).exp()
        for _ in range(1000):
            plan = plan / plan.sum(1, keepdim=True)
            plan = plan / plan.sum(0) * len(queries) / len(centres)
        return plan

    centres = means(support, labels)
    for _ in range(rule.steps):
        shares = torch.cat([functional.one_hot(labels), plan_for(centres)])
        targets = shares.T @ torch.cat([support, queries]) / shares.sum(0)[:, None]
        centres = centres + rule.rate * (targets - centres)
    return plan_for(centres).log()


LITERAL = {
    "simpleshot": simpleshot,
    "finetune": finetune,
    "bd-cspn": bd_cspn,
    "laplacianshot": laplacianshot,
    "tim": tim,
    "alpha-tim": tim,
    "pt-map": pt_map,
    "transductive-finetuning": transductive_finetuning,
}
