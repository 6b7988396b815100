"""Every check that needs no worker, and the `RunSpec` that results."""

import functools
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from fsl.config.fitting import fit_to_budget, fit_to_data, without_unused_stages
from fsl.config.overrides import Request
from fsl.config.recipe import Recipe
from fsl.data.contents import read_contents
from fsl.data.leaks import TrainedOn, without_seen
from fsl.data.manifest import Dataset, Split
from fsl.data.opening import open_data, open_format1
from fsl.errors import UsageError
from fsl.home import home
from fsl.listener import Listener
from fsl.models.backbones import is_pretrained, loads_unknown_weights
from fsl.models.pretrained import pretrained_model
from fsl.models.saving import import_model, read_card
from fsl.models.users import users_code
from fsl.stages.format1 import FindData, trained_on
from fsl.stages.runs import Run, choose_name, identify
from fsl.stages.spec import Import, RunSpec, stages_of, version_of
from fsl.storage import Location, locate


@dataclass(frozen=True)
class RunOptions:
    """A command's options, besides its recipe."""

    storage: Location
    data: str | None = None
    eval_data: str | None = None
    name: str | None = None
    budget: float = 1.0
    fresh: bool = False
    test: bool = True
    world_size: Callable[[Recipe, dict[str, Split], bool], int] = lambda *_: 0
    """Also given `format1`. It may wait for a cluster, so the recipe is checked first."""
    find_model: Callable[[str, Location], Location] = lambda name, _: locate(name)
    find_data: FindData = lambda _: ()
    format1: bool = False
    """Plan as format 1 did, for a run that was begun in it."""


def plan(request: Request, options: RunOptions, listener: Listener) -> RunSpec:
    """Of the run that the request resumes, or of a new one. No run is stored yet."""
    # Before the data is packed, which can take long.
    fit_to_budget(request.recipe, options.budget)
    base, held_out = _open_data(request, options, listener)
    splits = _splits(base, held_out, options.test)
    fingerprints = {"data": base.fingerprint, "eval_data": held_out.fingerprint}
    is_one_pack = held_out.fingerprint == base.fingerprint and base.manifest.format_version > 1
    notes = list(request.notes)
    try:
        recipe = without_unused_stages(request.recipe, notes)
        if options.format1 and "framing" not in request.asked:
            recipe = recipe.model_copy(update={"framing": "centre"})
        starts = {
            start: _find_start(start, recipe, options)
            for stage in recipe.stages.values()
            if (start := stage.needs(recipe).get("start")) and start not in recipe.stages
        }
        inherited = [trained_on(f, options.storage, options.find_data) for f in starts.values()]
        inherited.append(TrainedOn(is_complete=not loads_unknown_weights(recipe.model.backbone)))
        splits, seen = _without_leaks(splits, inherited, is_one_pack, options.storage, notes)
        splits = {name: replace(split, framing=recipe.framing) for name, split in splits.items()}
        # So that the same command without --no-test has the same way, and only adds the test.
        awaits_test = "test" in held_out.manifest.splits and not (options.test or options.format1)
        later = held_out.split("test") if awaits_test else None
        recipe = fit_to_data(recipe, request.asked, splits, notes, later)
        recipe = fit_to_budget(recipe, options.budget)
        imports = _import_inputs(recipe, splits["train"], starts, options.storage, fingerprints)
        world_size = options.world_size(recipe, splits, options.format1)
        recipe = recipe.with_stages(
            stage.fit_to_world_size(max(1, world_size), notes, options.format1)
            for stage in recipe.stages.values()
        )
        identity = identify(recipe, fingerprints)
        run = Run.new(
            options.storage,
            choose_name(options.name, request.name, identity),
            title=request.name,
            identity=identity,
            code=version_of(recipe),
            fresh=options.fresh,
        )
        data = options.data or str(recipe.data)
        sources = {"data": data, "eval_data": options.eval_data or data}
        spec = RunSpec(run, recipe, splits, world_size, imports, fingerprints, sources, seen)
        run = run.resumed(bool(options.name), lambda r: replace(spec, run=r).is_finished(), notes)
        return replace(spec, run=run)
    finally:
        # Also after a refusal, as what was left out may be why too little is left.
        listener.note_all(dict.fromkeys(notes))


def _find_start(name: str, recipe: Recipe, options: RunOptions) -> Location:
    """On the driver, so that the workers need not reach the hub."""
    if is_pretrained(name):
        return pretrained_model(name, locate(home()), recipe.image_size, options.format1)
    return options.find_model(name, options.storage)


def _open_data(
    request: Request, options: RunOptions, listener: Listener
) -> tuple[Dataset, Dataset]:
    """To train on, and to validate and test on."""

    def opened(uri: str) -> Dataset:
        if not options.format1:
            return open_data(uri, options.storage, listener)
        if dataset := open_format1(uri, options.storage):
            return dataset
        raise UsageError(f"{uri} has changed since it was packed.")

    if (data := options.data or request.recipe.data) is None:
        raise UsageError(
            f"{request.name} needs --data: a folder of class folders, or packed shards."
        )
    base = opened(data)
    return base, opened(options.eval_data) if options.eval_data else base


def _splits(base: Dataset, held_out: Dataset, test: bool) -> dict[str, Split]:
    splits = {"train": base.split("train"), "val": held_out.split("val")}
    if test:
        if "test" not in held_out.manifest.splits:
            raise UsageError(
                f"{held_out.root} has no test split. Add one, or train with --no-test."
            )
        splits["test"] = held_out.split("test")
    for split in splits.values():
        split.check_present()
    return splits


def _without_leaks(
    splits: dict[str, Split],
    inherited: list[TrainedOn],
    is_one_pack: bool,
    storage: Location,
    notes: list[str],
) -> tuple[dict[str, Split], TrainedOn]:
    """Each held-out split without what the model will have met before it, and all that it meets.

    Packing has kept the splits of one pack apart, and by their pixels, which are surer.
    """
    earlier = functools.reduce(TrainedOn.__or__, inherited, TrainedOn())
    if not earlier.is_complete:
        notes.append(
            "What a starting model was trained on is not known, so the scores are unchecked."
        )
    train = splits["train"]
    seen, kept = earlier | TrainedOn.of(train, read_contents(train, storage)), {"train": train}
    for name, split in splits.items():
        if name != "train":
            forbidden = (earlier if is_one_pack else seen).forbidden_in(name)
            kept[name], contents = without_seen(
                [(split, read_contents(split, storage))], forbidden, notes
            )
        if name == "val":
            seen |= TrainedOn.of(kept[name], contents)
    return kept, seen


def _import_inputs(
    recipe: Recipe,
    train: Split,
    starts: dict[str, Location],
    storage: Location,
    fingerprints: dict[str, str],
) -> dict[str, Import]:
    """Check and copy the user's models and files. Their checksums join the fingerprints."""
    imports = {}
    for stage in stages_of(recipe):
        outside = {r: name for r, name in stage.needs(recipe).items() if name not in recipe.stages}
        sources = {role: starts.get(name) or locate(name) for role, name in outside.items()}
        for role, name in outside.items():
            if name not in starts and sources[role].read_if_present() is None:
                raise UsageError(f"The {role} {sources[role]} does not exist.")
        if sources:
            stage.check_inputs(recipe, train, sources)
        for role, name in outside.items():
            imports[name] = _import(sources[role], name in starts, storage)
            fingerprints[f"{stage.name}_{role}"] = imports[name].sha256
        for module in stage.modules(recipe):
            fingerprints |= users_code(module)
    return imports


def _stage_key(folder: Location, storage: Location) -> str | None:
    found = re.fullmatch(rf"{re.escape(storage.uri)}/stages/([0-9a-f]{{20}})/[^/]+", folder.uri)
    return found[1] if found else None


def _import(source: Location, is_model: bool, storage: Location) -> Import:
    if is_model:
        sha256 = read_card(source).weights_sha256
        return Import(import_model(source, storage), sha256, _stage_key(source, storage) or sha256)
    sha256 = hashlib.sha256(content := source.read()).hexdigest()
    (copy := storage / f"imports/{sha256[:20]}").write(content)
    return Import(copy, sha256, sha256)
