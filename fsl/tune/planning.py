"""A search before it runs: a `RunSpec` for the stages that trials share, and for each rung.

A rung is a whole training with fewer steps, and not the first part of a long one. So every score
that is compared comes after its schedule has decayed, whichever schedule that is.
"""

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from fsl.config.fitting import fit_to_budget
from fsl.config.overrides import RecipeFile, Request
from fsl.config.recipe import Recipe
from fsl.errors import StorageError, UsageError
from fsl.listener import Listener
from fsl.records import digest
from fsl.stages.planning import RunOptions, plan
from fsl.stages.runs import Run, choose_name, identify
from fsl.stages.spec import RunSpec
from fsl.storage import Location
from fsl.tune.search import RECIPE, VARIANT, Params, Search
from fsl.tune.trials import Trial, TrialStore

_NOT_OF_THE_RESULT = {"summary", "concurrent", "gpus_per_trial"}


class SearchSpec:
    """It checks every value of the space against the data, before any work starts."""

    def __init__(self, title: str, search: Search, options: RunOptions, listener: Listener) -> None:
        self.search, self._listener = search, _NotesOnce(listener)
        # A trial is no run of its own, so none is looked for.
        self._options = replace(options, name=None, fresh=True)
        self._plans: dict[str, RunSpec] = {}
        # A file that is edited meanwhile must not change the later trials.
        self._read = cache(RecipeFile)
        # All the recipes first, as a misspelt key should not wait for the data to be packed.
        recipes = [self._request(params).recipe for params in search.probes()]
        if len({*map(_task, recipes)}) > 1 and not search.table:
            raise UsageError(
                "Trials are compared on the same validation episodes, so they cannot differ in "
                "way, shot, queries or validation. Set `table: true` to score each on its own."
            )
        self.probes = [self._plan(params) for params in search.probes()]
        self._own = None if search.table or options.format1 else self._plan_recipe()
        self._known = self.probes + ([self._own] if self._own else [])
        self.run = self._find_run(title, options)
        self.seeds = search.seeds or (self.probes[0].recipe.seed,)

    @cached_property
    def recipe_params(self) -> Params | None:
        """The recipe's own values of the searched keys. None if it is not one of the trials."""
        if not self._own:
            return None
        search, request = self.search, self._request(None)
        own = search.overrides(None) | {VARIANT: None}
        return {key: own[key] if key in own else request.value_of(key) for key in search.space}

    def _plan_recipe(self) -> RunSpec | None:
        try:
            own = self._plan(None)
        except StorageError:
            raise
        except UsageError as error:
            self._listener.note(f"The recipe is no trial, as it needs the searched keys: {error}")
            return None
        if _task(own.recipe) != _task(self.probes[0].recipe):
            self._listener.note("The recipe is no trial, as it is validated on other episodes.")
            return None
        return own

    def shared_specs(self) -> list[RunSpec]:
        """One for each seed, of the first stages that no searched key changes."""
        fullest, count = self._shared
        specs = (self._part(fullest, f"shared-s{seed}", seed) for seed in self.seeds)
        return [replace(spec, stage_count=count) for spec in specs] if count else []

    def shared_probe_files(self) -> list[Location]:
        return replace(self.probes[0], run=self.run).probe_files()

    def runs(self, number: int, rung: int) -> list[Run]:
        """One for each seed."""
        return [self.run.part(_label(number, rung, seed)) for seed in self.seeds]

    def trial_specs(self, trial: Trial, rung: int = -1, test: bool = False) -> list[RunSpec]:
        """One for each seed. By default, at the full length."""
        full, (fullest, count) = self._plan(None if trial.is_recipe else trial.params), self._shared
        rung %= len(lengths := self.search.lengths)
        spared = [stage.name for stage in fullest.stages[:count]]
        spec = replace(full, recipe=fit_to_budget(full.recipe, lengths[rung], spared))
        return [self._part(spec, _label(trial.number, rung, s), s, test) for s in self.seeds]

    def rivals(self, finished: list[Trial]) -> dict[int, Trial]:
        """What each trial is compared with, by its number.

        That is the recipe's own trial, or in a table the first that meets the same test episodes.
        """
        if not self.search.table:
            return {t.number: own for own in finished if own.is_recipe for t in finished}
        firsts, rivals = dict[str, Trial](), {}
        for trial in sorted(finished, key=lambda trial: trial.number):
            spec = self._plan(trial.params)
            protocol = spec.recipe.protocol(spec.recipe.test.episodes)
            first = firsts.setdefault(repr((protocol, spec.splits.get("test"))), trial)
            if first is not trial:
                rivals[trial.number] = first
        return rivals

    @cached_property
    def _shared(self) -> tuple[RunSpec, int]:
        """The plan with the most stages and copies, and how many of those stages are shared."""
        plans = self._known
        fullest = max(plans, key=lambda p: (len(p.stages), sum(s.offered_copies for s in p.stages)))
        for count, (name, key) in enumerate(fullest.stage_keys.items()):
            if any(other.stage_keys.get(name, key) != key for other in plans):
                return fullest, count
        return fullest, len(fullest.stages) - 1

    def _part(self, spec: RunSpec, label: str, seed: int, test: bool = False) -> RunSpec:
        recipe = spec.recipe.model_copy(update={"seed": seed})
        return spec.with_recipe(recipe, self.run.part(label), test)

    def _request(self, params: Params | None) -> Request:
        overrides = self.search.overrides(params)
        request = self._read(str(overrides.pop(RECIPE))).resolve(overrides, self._options.format1)
        request.check_trains_a_model()
        return request

    def _plan(self, params: Params | None) -> RunSpec:
        if (key := digest(params)) not in self._plans:
            self._plans[key] = spec = plan(self._request(params), self._options, self._listener)
            # A folder of images is not read again for every trial.
            train, val = (str(spec.splits[name].root) for name in ("train", "val"))
            self._options = replace(self._options, data=train, eval_data=val)
        return self._plans[key]

    def _find_run(self, title: str, options: RunOptions) -> Run:
        identities = [identify(each.recipe, each.fingerprints) for each in self._known]
        settings = self.search.model_dump(
            mode="json", exclude=_NOT_OF_THE_RESULT, exclude_defaults=True
        )
        identity: dict[str, Any] = identities[0] | {
            "search": settings,
            "recipes": digest(identities),
        }
        run = Run.new(
            options.storage,
            choose_name(options.name, title, identity),
            title=title,
            identity=identity,
            code=digest(sorted({probe.run.record.code for probe in self.probes})),
            fresh=options.fresh,
            inputs=sorted({checksum for each in self._known for checksum in each.run.inputs}),
        )
        if options.fresh:
            # Its trials reuse nothing older, and still share with each other.
            run = run.changed(cache_scope=run.record.attempt)
        notes: list[str] = []
        run = run.resumed(bool(options.name), lambda r: bool(TrialStore(r.folder).outcome), notes)
        self._listener.note_all(notes)
        return run


def _task(recipe: Recipe) -> str:
    return digest(recipe.model_dump(include={"way", "shot", "queries", "validation"}))


def _label(number: int, rung: int, seed: int) -> str:
    return f"t{number:05d}-r{rung}-s{seed}"


class _NotesOnce(Listener):
    def __init__(self, listener: Listener) -> None:
        self._listener, self._said = listener, set[str]()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._listener.note(text)

    def activity(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._listener.activity(text, done, total)
