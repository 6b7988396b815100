import sys

from fsl.stages import kinds
from tests.helpers import run_recipe

COUNT = """
from fsl.stages.base import Outcome, Stage, Workload


class Kind(Stage):
    artifacts = ("count.txt",)
    factor: int = 1

    def key_settings(self, recipe, train, val):
        return {"factor": self.factor, "shards": train.checksums}

    def run(self, worker, inputs, output, checkpoint):
        (output / "count.txt").write(str(self.factor * worker.train.images).encode())
        return Outcome(1.0, 0.0)

    def is_intact(self, output):
        return output.sizes() != {}

    def describe(self, outcome):
        return "counted"

    def workload(self, recipe, train, val):
        return Workload(train.images)
"""


def test_a_new_kind_of_stage_is_one_file(patterns, tmp_path, monkeypatch):
    (tmp_path / "count.py").write_text(COUNT)
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    monkeypatch.delitem(sys.modules, "fsl.stages.kinds.count", raising=False)
    overrides = {"stages": {"tally": {"kind": "count"}}, "tally.factor": 2}
    spec, result = run_recipe(patterns, overrides)
    assert (spec.run.storage / result.stages["tally"].output / "count.txt").read() == b"480"
    assert run_recipe(patterns, overrides, name="again")[1].reused == ["tally"]
