from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsl.config.files import parse_overrides, shipped
from fsl.config.overrides import resolve
from fsl.errors import UsageError
from fsl.reports import Score
from fsl.storage import locate
from fsl.tune.search import SHIPPED, Search, resolve_search
from fsl.tune.trials import TrialStore

TABLES = Path(__file__).parents[2] / "jobs/tables"


def search(name, *assignments):
    return resolve_search(name, parse_overrides(assignments))[1]


def proposed(search, accuracy):
    from fsl.tune.searcher import TrialSearcher

    with TemporaryDirectory() as folder:
        store = TrialStore(locate(folder))
        searcher = TrialSearcher(search, store, None)
        while trial := searcher.next_trial(trial_id := f"trial-{len(store.trials)}"):
            searcher.on_trial_complete(trial_id, {"accuracy": accuracy(trial.params)})
    return [trial.params for trial in store.trials]


@pytest.mark.parametrize("name", shipped(SHIPPED))
def test_every_value_of_a_shipped_search_makes_another_valid_recipe(name):
    found = search(name)
    recipes = [resolve(found.recipe, found.fixed | probe).recipe for probe in found.probes()]
    assert all(recipes.count(recipe) == 1 for recipe in recipes)


@pytest.mark.parametrize("file", sorted(TABLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_cell_of_a_papers_table_is_another_valid_recipe(file):
    found = search(str(file))
    cells = [found.overrides(cell) for cell in found.cells()]
    recipes = [resolve(cell.pop("recipe"), cell).recipe for cell in cells]
    assert found.table and all(recipes.count(recipe) == 1 for recipe in recipes)


@pytest.mark.parametrize("name", shipped(SHIPPED))
def test_a_shipped_search_fixes_nothing_that_a_stage_learns_from(name):
    found = search(name)
    ours, plain = (resolve(found.recipe, keys).recipe for keys in (found.fixed, {}))
    assert ours.model_dump(exclude={"pool_gb"}) == plain.model_dump(exclude={"pool_gb"})


def test_a_published_figure_stays_with_its_cell():
    file = str(TABLES / "forget-update-cub.yaml")
    assert search(file, "space.variant=[gru]").published_for({"variant": "gru", "shot": 3}) == 71.57
    assert search(file, "shot=2").published_for({"variant": "gru"}) is None
    with pytest.raises(UsageError, match="not among the `variants`"):
        search(file, "space.variant=[gruu]")


def test_overrides_set_the_search_or_fix_or_free_a_key():
    found = search("csei", "trials=3", "erase.k=4", "space.pool_gb=[1e-1, 2]", "seed=7")
    assert (found.count, found.fixed, found.seeds) == (3, {"erase.k": 4}, (7,))
    assert list(found.space) == ["episodic.lr", "episodic.schedule", "pool_gb"]
    assert found.space["pool_gb"] == [0.1, 2]
    assert found.lengths == pytest.approx([1 / 9, 1 / 3, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["glyph"], "Did you mean glyphs"),
        (["tests/tiny.yaml"], "is a recipe"),
        (["csei", "trials=grid"], "episodic.lr is a range"),
        (["csei", "table=true"], "a table needs a list"),
        (["csei", "trials=0"], "trials"),
        (["csei", "space.seed=[0, 1]"], "as `seeds`"),
        (["csei", "space.erase.k=4"], "space.erase.k: give a list"),
        (["csei", "space.erase.k=[]"], "space.erase.k: give a list"),
        (["csei", "space.erase.k=[2, 2]"], "twice"),
        (["csei", "space.episodic.lr={low: 0, high: 1, log: true}"], "above 0"),
        (["csei", "recipe=null"], "give one `recipe`"),
        (["csei", "space=3", "shot=2"], "space"),
    ],
)
def test_mistakes_name_their_cause(arguments, message):
    with pytest.raises(UsageError, match=message):
        search(*arguments)


@pytest.mark.stack
@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(2, 4), st.integers(1, 14), st.booleans())
def test_no_point_is_tried_twice(first, second, trials, as_range):
    values = {"low": 1, "high": second} if as_range else list(range(1, second + 1))
    space = {"a": [[n, n] for n in range(first)], "b": values}
    points = proposed(Search(recipe="x", space=space, trials=trials), lambda p: p["b"])
    assert len(set(map(str, points))) == len(points) == min(trials, first * second)
    assert all(point["a"] in space["a"] and 1 <= point["b"] <= second for point in points)


@pytest.mark.stack
def test_proposals_close_in_on_the_best_value():
    found = Search(recipe="x", space={"x": {"low": 0.0, "high": 1.0}}, trials=30)
    misses = [abs(point["x"] - 0.8) for point in proposed(found, lambda p: -abs(p["x"] - 0.8))]
    assert median(misses[15:]) < median(misses[:10]) / 2


def test_a_mean_over_seeds_has_an_interval_that_covers_the_seed():
    scores = [Score(accuracy=value, ci95=0.01, episodes=9) for value in (0.5, 0.52, 0.54)]
    assert Score.mean(scores[:1]).ci95 == 0.01
    # Student's t is 4.303 for three values.
    assert Score.mean(scores).ci95 == pytest.approx((0.01**2 + 4.303**2 * 0.02**2 / 3) ** 0.5, 1e-3)
