import pytest
import yaml

from fsl.config.files import parse_overrides, shipped
from fsl.config.overrides import RecipeFile, resolve
from fsl.errors import UsageError


def recipe(name, *assignments):
    return resolve(name, parse_overrides(assignments)).recipe


def test_the_keys_that_users_type():
    typed = "way=4 shot=5 seed=2 image_size=64 model.backbone=resnet12 model.filter_size=[8,24]"
    resolved = recipe("forget-update", *typed.split(), "episodic.lr=3e-4", "episodic.schedule=step")
    assert (resolved.way, resolved.shot, resolved.seed, resolved.image_size) == (4, 5, 2, 64)
    assert resolved.model.filter_sizes == (8, 24)
    assert {stage.method(resolved).backbone for stage in resolved.stages.values()} == {"resnet12"}
    last = resolved.last_stage
    assert (last.lr, last.schedule) == (3e-4, "step")


@pytest.mark.parametrize(
    "change", ["seed=0", "model.modulation=spatial", "model.modulation_form=concatenated"]
)
def test_the_modulation_that_csei_dense_fits_is_the_one_that_its_last_stage_holds(change):
    resolved = recipe("csei-dense", change)
    fitted, held = resolved.stages["frozen"].method(resolved), resolved.model
    assert (fitted.method, held.method) == ("protonet", "dense")
    assert (fitted.modulation, fitted.modulation_form) == (held.modulation, held.modulation_form)


def test_a_kind_addresses_its_last_stage_even_if_yaml_shares_it(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "model: {method: protonet}\n"
        "stages:\n  a: &same {kind: episodic, steps: 1, batch: 1, lr: 1}\n  b: *same\n"
    )
    stages = recipe(str(tmp_path / "mine.yaml"), "episodic.lr=2").stages
    assert (stages["a"].lr, stages["b"].lr) == (1, 2)


def test_a_file_extends_a_shipped_recipe_and_null_removes(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: csei-can\nshot: 5\nstages: {erase: null, episodic: {copies: null, lr: 0.5}}\n"
    )
    mine, parent = recipe(str(tmp_path / "mine.yaml")), recipe("csei-can")
    assert (mine.shot, mine.model) == (5, parent.model)
    assert list(mine.stages) == ["pretrain", "frozen", "episodic"]
    changes = {"copies": None, "lr": 0.5}
    assert mine.stages["episodic"] == parent.stages["episodic"].model_copy(update=changes)


@pytest.mark.parametrize("key", ["erase", "stages.erase"])
def test_an_override_of_null_removes_a_stage_as_a_file_does(key):
    plain = recipe("csei-can", f"{key}=null", "episodic.copies=null", "model.modulation=none")
    assert plain.stages == recipe("can").stages


def test_another_method_drops_the_shipped_keys_of_the_first_and_none_of_the_users():
    model = recipe("protonet", "model.method=can").model
    assert (model.mirror, model.global_weight, model.scale) == (True, 0, 7)
    assert recipe("forget-update", "model.method=gru").model.channel_vector == 8
    assert recipe("protonet", "model.method=protonet") == recipe("protonet")
    with pytest.raises(UsageError, match="features: no such key"):
        recipe("protonet", "model.features=pooled", "model.method=can")


def test_a_recipe_with_the_shared_pretraining_changes_nothing_that_it_reads():
    def reads(each):
        task = each.model_dump(exclude={"summary", "model", "stages"})
        return task, each.stages["pretrain"].method(each)

    base, recipes = recipe("backbone"), [recipe(name) for name in shipped()]
    sharing = [each for each in recipes if each.stages.get("pretrain") == base.stages["pretrain"]]
    assert len(sharing) == 16
    assert all(reads(each) == reads(base) for each in sharing)


def test_the_resnet_recipes_share_their_pretraining():
    first, *others = (recipe(name) for name in shipped() if name.endswith("-resnet12"))
    assert len(others) == 4
    for each in others:
        assert each.stages["pretrain"] == first.stages["pretrain"]
        assert each.stages["pretrain"].method(each) == first.stages["pretrain"].method(first)


@pytest.mark.parametrize("name", ["forget-update", "update-only", "tcn", "gru", "lstm", "snail"])
def test_a_sequence_model_trains_its_own_backbone_and_in_format_1_a_frozen_one(name):
    today, earlier = (RecipeFile(name).resolve({}, format1).recipe for format1 in (False, True))
    assert today.model.method == earlier.model.method == name
    assert all(s.method(today) == today.model and s.trains_backbone for s in today.stages.values())
    frozen = "snail-frozen" if name == "snail" else "forget-update-frozen"
    assert earlier.stages == recipe(frozen).stages


def test_erase_keys_add_the_stages_that_they_need():
    assert list(recipe("protonet", "erase.k=2").stages) == ["pretrain", "erase", "episodic"]
    stages = recipe("forget-update-frozen", "erase.inpainter=edge-connect").stages
    assert list(stages) == ["pretrain", "inpainter", "erase", "metric", "episodic"]
    stages = recipe("glyphs", "erase.k=2").stages
    assert list(stages) == ["pretrain", "erase", "cross-set", "episodic"]
    assert stages["episodic"] == recipe("glyphs").stages["episodic"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["protonett"], "Did you mean protonet"),
        (["protonet", "shots=5"], "shots: no such key. Did you mean shot"),
        (["protonet", "episodc.lr=1"], "Did you mean episodic"),
        (["protonet", "episodic.schedul=step"], "episodic.schedul: .* Did you mean schedule"),
        (["protonet", "episodic.augment.flop=no"], "Did you mean flip"),
        (["glyphs", "model.filtersize=8"], "Did you mean filter_size"),
        (["protonet", "model.backbone=conv5"], "Did you mean conv4"),
        (["protonet", "episodic.lr=.nan"], "episodic.lr"),
        (["protonet", "episodic.lr=yes"], "episodic: lr cannot be true or false"),
        (["protonet", "way=1"], "way: .* 2"),
        (["protonet", "episodic.way=1"], "episodic.way: .* 2"),
        (["protonet", "model.width=1"], "width: .* 2"),
        (["protonet", "way"], "KEY=VALUE"),
        (["protonet", "inpainter=null"], "inpainter: no such key"),
        (["backbone", "pretrain=null"], "stages"),
        (["protonet", "model.method.x=1"], "no keys of its own"),
        (["protonet", "pretrain.start=episodic"], "does not precede"),
        (["glyphs", "episodic.way=20"], "tied to its number of classes"),
        (["glyphs", "episodic.head={method: protonet}"], "untrained"),
        (["csei-dense", "frozen.head.distance=as-model"], "distance"),
    ],
)
def test_mistakes_name_their_cause(arguments, message):
    with pytest.raises(UsageError, match=message):
        recipe(*arguments)


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("shot: 1\nshot: 5\n")
    with pytest.raises(UsageError, match="shot is given twice"):
        recipe(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize("name", shipped())
def test_a_printed_recipe_reads_back_the_same(name, tmp_path):
    text = yaml.safe_dump(recipe(name).model_dump(mode="json"), sort_keys=False)
    (tmp_path / "copy.yaml").write_text(text)
    assert recipe(str(tmp_path / "copy.yaml")) == recipe(name)


def test_format_1_reads_a_recipe_as_it_was_released():
    today, earlier = (RecipeFile("protonet-resnet12").resolve({}, f).recipe for f in (False, True))
    assert [each.stages["pretrain"].kind for each in (today, earlier)] == ["episodic", "classify"]
