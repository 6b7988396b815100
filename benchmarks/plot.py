"""Draw docs/accuracy.png from the reports in benchmarks/results/.

python -m benchmarks.plot
"""

import json

import yaml
from matplotlib.figure import Figure

from benchmarks.common import RESULTS

ROOT = RESULTS.parent.parent
OURS, THEIRS = "#1668b3", "#c4571a"
RECIPES = (
    *("protonet", "forget-update", "matchingnet", "relationnet", "snail"),
    *(f"{name}-frozen" for name in ("forget-update", "update-only", "tcn", "gru", "lstm")),
    *("matchingnet-frozen", "relationnet-frozen", "snail-frozen", "maml"),
)


def report(name):
    return json.loads((RESULTS / f"{name}.json").read_text())


def beside_published(axes):
    table = yaml.safe_load((ROOT / "jobs/tables/forget-update-mini.yaml").read_text())["published"]
    table["protonet"] = table["protonet-30-way"]
    published = [table[name.removesuffix("-frozen")][0] for name in RECIPES]
    tests = [report(name)["test"] for name in RECIPES]
    # The engine reports both shots, and two kinds of interval.
    tests = [test["1-shot"]["model"] if "1-shot" in test else test for test in tests]
    tests = [test | {"ci95": test.get("episode_ci95") or test["ci95"]} for test in tests]
    accuracies, intervals = ([100 * test[key] for test in tests] for key in ("accuracy", "ci95"))
    axes.errorbar(accuracies, RECIPES, xerr=intervals, fmt="o", color=OURS, label="fsl")
    axes.plot(published, RECIPES, "x", color=THEIRS, label="Published")
    axes.set(title="miniImageNet, 5-way 1-shot, Conv-4", xlabel="Test accuracy, %")
    axes.invert_yaxis()


if __name__ == "__main__":
    figure = Figure((6, 4.8), dpi=110, layout="constrained")
    beside_published(axes := figure.subplots())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, frameon=False)
    figure.savefig(ROOT / "docs/accuracy.png")
