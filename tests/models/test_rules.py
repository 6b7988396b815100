import numpy as np
import pytest
import torch
from torch.nn import functional

from fsl import api
from fsl.cli.options import HEADS_HELP
from fsl.errors import UsageError
from fsl.evaluation.scoring import Protocol, unbalanced_episodes
from fsl.models.fitted import HEADS
from fsl.models.rules import RULES, is_transductive
from tests.helpers import run_recipe
from tests.reference.rules import LITERAL

LABELS = torch.tensor([2, 0, 1, 1, 2, 0, 1])


def episodes(count=2):
    """Clusters that overlap, with four queries of each."""
    torch.manual_seed(0)
    labels = torch.cat([LABELS, torch.arange(3).repeat(4)])
    vectors = torch.randn(count, 3, 8).double()[:, labels] + torch.randn(count, len(labels), 8)
    vectors = functional.normalize(vectors, dim=-1)
    return vectors[:, :7], LABELS.expand(count, -1), 3, vectors[:, 7:]


@pytest.mark.parametrize("name", RULES)
def test_equals_the_literal_rule_on_each_episode(name):
    support, _, _, queries = given = episodes()
    with torch.no_grad():
        fast = RULES[name](*given)
    slow = [LITERAL[name](RULES[name], s, LABELS, q) for s, q in zip(support, queries, strict=True)]
    # Sinkhorn's rounds stop when they change little.
    tolerance = 0.005 if name == "pt-map" else 1e-6
    torch.testing.assert_close(
        fast.softmax(2), torch.stack(slow).softmax(2), rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("name", RULES)
def test_only_a_transductive_rule_reads_the_other_queries_and_none_their_order(name):
    (*task, queries), rule = episodes(), RULES[name]
    together, order = rule(*task, queries), torch.randperm(12)
    torch.testing.assert_close(rule(*task, queries[:, order]), together[:, order])
    is_same = torch.allclose(rule(*task, queries[:, :7]), together[:, :7], atol=1e-6)
    assert is_same != is_transductive(name)


def test_the_help_names_every_head():
    assert set(HEADS) <= set(HEADS_HELP.replace(",", "").replace(";", "").rstrip(".").split())


def test_unbalanced_episodes_have_as_many_queries_in_dirichlet_shares():
    labels = np.arange(2000) % 10
    drawn = unbalanced_episodes(labels, Protocol(way=5, shot=2, queries=15, episodes=1000))
    assert np.array_equal(labels[drawn.queries], drawn.base_labels())
    assert all(len(row.unique()) == 85 for row in torch.cat([drawn.support, drawn.queries], 1))
    counts = functional.one_hot(drawn.query_labels).sum(1).float()
    # A Dirichlet-multinomial's: 75 · 0.2 · 0.8 · (75 + 10) / (1 + 10).
    assert counts.var() == pytest.approx(92.7, rel=0.1)


@pytest.fixture
def model(patterns):
    return run_recipe(patterns)[0].run.model.uri


@pytest.mark.stack
def test_a_figure_of_joint_answers_says_so_and_has_its_unbalanced_score(model, patterns):
    from fsl.cli.summaries import of_evaluate
    from fsl.tracking.store import Store

    plain, joint = (
        api.evaluate(model, data=patterns.root.uri, head=head, queries=4, episodes=50)
        for head in ("simpleshot", "pt-map")
    )
    assert (plain.transductive, plain.unbalanced) == (False, None)
    assert joint.transductive and joint.accuracy > 0.9 > joint.unbalanced.accuracy
    for report in (plain, joint):
        run = Store().client.get_run(report.run_id)
        texts = of_evaluate(report), str(report), run.info.run_name
        for text in (*texts, run.data.tags["mlflow.note.content"]):
            assert ("transductive" in text) == report.transductive


def test_every_rule_predicts_and_only_inductive_ones_are_checked(model, patterns_folder, tmp_path):
    support = patterns_folder / "test"
    for head in RULES:
        answers = api.load(model, support, head=head).predict(support)
        assert np.mean([f"/{answer.label}/" in answer.image for answer in answers]) > 0.9
        assert {answer.head for answer in answers} == {head}
    assert api.check(model, support, head="finetune")[0].accuracy > 0.9
    with pytest.raises(UsageError, match="transductive"):
        api.check(model, support, head="tim")
    with pytest.raises(UsageError, match="transductive"):
        api.export(model, support, str(tmp_path / "model.onnx"), head="tim")
    with pytest.raises(UsageError, match="from 6 to 10,000"):
        api.load(model, support, head="tim").predict(support / "test003/0.png")
