"""A search from end to end: the shared stages, the trials, the finalists, and the test."""

from dataclasses import dataclass, field, replace

import ray
import yaml

from fsl.errors import FslError
from fsl.launch.runtime import Cluster
from fsl.launch.trainer import Trainer, collect, run_here
from fsl.listener import Listener
from fsl.models.saving import copy_model
from fsl.reports import Score
from fsl.stages.runs import Result
from fsl.stages.spec import RunSpec
from fsl.stages.worker import Pools
from fsl.tune.planning import SearchSpec
from fsl.tune.trials import BEST_RECIPE, Outcome, Trial, TrialStore
from fsl.tune.tuner import run_in_this_process, run_with_tuner

# What a worker holds besides its pool: torch, activations and the validation images.
_WORKERS_OWN_GB = 1.5


@dataclass
class SearchRunner:
    spec: SearchSpec
    store: TrialStore
    cluster: Cluster | None
    listener: Listener
    _pools: Pools = field(default_factory=Pools)

    def run(self, test: bool) -> None:
        if self.cluster is None:
            return self._run(test)
        self._storage_check = self.cluster.start(self.spec.shared_probe_files())
        with self.cluster.watching_nodes(self.cluster.capacity.resources(self._workers)):
            return self._run(test)

    def _run(self, test: bool) -> None:
        spec, store = self.spec, self.store
        if store.outcome is None:
            self._run_all(spec.shared_specs(), self._workers)
            self.listener.activity("searching")
            if trainer := self._trainer(self._workers, at_once := self._at_once()):
                run_with_tuner(spec, store, trainer, at_once, self.listener)
            else:
                run_in_this_process(spec, store, self._pools, self.listener)
        if not (finished := store.finished()):
            raise FslError(f"No trial finished. {min(t.error for t in store.trials if t.error)}")
        rivals, gain = spec.rivals(finished), None
        if spec.search.table:
            self._score_cells(finished if test else [], rivals)
        else:
            self._rescore_leaders(finished)
            gain = self._score_winner(store.finished()[0], test, rivals)
        winner = store.finished()[0]
        copy_model(spec.trial_specs(winner)[0].run.model, spec.run.model)
        best = yaml.safe_dump(winner.recipe, sort_keys=False)
        (spec.run.folder / BEST_RECIPE).write(best.encode())
        if not store.is_concluded(test):
            store.conclude(Outcome(winner=winner.number, is_tested=test, gain=gain))

    def _score_cells(self, cells: list[Trial], rivals: dict[int, Trial]) -> None:
        self.listener.activity("scoring on test")
        for cell, results in self._score(cells, True, rivals):
            self._keep_test(cell, results, rivals.get(cell.number))

    def _rescore_leaders(self, finished: list[Trial]) -> None:
        """The best of many scores on the same episodes is partly luck with those episodes."""
        self.listener.activity("scoring the leaders on fresh episodes")
        best = finished[: self.spec.search.finalists]
        leaders = [t for t in finished if (t in best or t.is_recipe) and not t.rescored]
        for trial, results in self._score(leaders, False, {}):
            self.store.update(trial.number, rescored=_mean(results, "rescored"))

    def _score_winner(self, winner: Trial, test: bool, rivals: dict[int, Trial]) -> Score | None:
        """Its paired gain over the recipe's own trial, if there is one."""
        if not (test or rivals):
            return None
        self.listener.activity("scoring on test" if test else "scoring the winner")
        ((_, results),) = self._score([winner], test, rivals)
        if test:
            self._keep_test(winner, results)
        return _mean(results, "difference") if rivals else None

    def _keep_test(self, trial: Trial, results: list[Result], rival: Trial | None = None) -> None:
        scores: dict[str, object] = {"tests": tuple(result.test for result in results)}
        # Format 1 has no reading, and its baseline is another.
        if all(result.baseline_reading for result in results):
            scores |= {"baseline": _mean(results, "baseline"), "gain": _mean(results, "gain")}
        if rival:
            scores |= {"against": rival.number, "difference": _mean(results, "difference")}
        self.store.update(trial.number, **scores)

    def _score(
        self, trials: list[Trial], test: bool, rivals: dict[int, Trial]
    ) -> list[tuple[Trial, list[Result]]]:
        """On test, or else on fresh validation episodes. Each seed meets the rival of its own."""
        scored = []
        for trial in trials:
            specs = [replace(s, rescore=not test) for s in self.spec.trial_specs(trial, test=test)]
            if rival := rivals.get(trial.number):
                pairs = zip(specs, self.spec.trial_specs(rival), strict=True)
                specs = [replace(own, against=other.run.model) for own, other in pairs]
            scored.append((trial, specs))
        self._run_all([s for _, specs in scored for s in specs if not s.is_finished()], 1)
        return [(trial, [spec.result() for spec in specs]) for trial, specs in scored]

    def _run_all(self, specs: list[RunSpec], workers: int) -> None:
        at_once = min(len(specs), self._at_once()) or 1
        trainer, running = self._trainer(workers, at_once), list[ray.ObjectRef[None]]()
        for spec in specs:
            if trainer is None:
                run_here(spec, pools=self._pools)
            elif workers > 1:
                trainer.fit(spec).result()
            else:
                running.append(trainer.submit(run_here, spec, trainer.resources))
            while running and (len(running) == at_once or spec is specs[-1]):
                (done,), running = ray.wait(running)
                collect(done)

    @property
    def _workers(self) -> int:
        return self.spec.probes[0].world_size

    @property
    def _gpu_share(self) -> float:
        # NCCL cannot put two workers of one job on one GPU.
        return self.spec.search.gpus_per_trial if self._workers == 1 else 1.0

    def _trainer(self, workers: int, at_once: int) -> Trainer | None:
        if self.cluster is None:
            return None
        resources = self.cluster.capacity.resources(workers, at_once, self._gpu_share)
        return Trainer(resources, self._storage_check)

    def _at_once(self) -> int:
        if self.cluster is None:
            return 1
        search, capacity, share = self.spec.search, self.cluster.capacity, self._gpu_share
        pool_gb = max(probe.recipe.pool_gb for probe in self.spec.probes)
        fitting = capacity.at_once(self._workers, share, 1e9 * (pool_gb + _WORKERS_OWN_GB))
        # Optuna learns only from trials that have reported, so not all of them start at once.
        useful = search.count if search.cells() else max(2, search.count // 2)
        return min(search.concurrent or min(fitting, useful), capacity.room(share) // self._workers)


def _mean(results: list[Result], score: str) -> Score:
    return Score.mean([getattr(result, score) for result in results])
