"""Draw docs/accuracy.png from the reports in benchmarks/results/.

python -m benchmarks.plot
"""

import json

import yaml
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from benchmarks.common import RESULTS

ROOT = RESULTS.parent.parent
OURS, THEIRS = "#1668b3", "#c4571a"
RECIPES = (
    *("protonet", "forget-update", "update-only", "tcn", "gru", "lstm"),
    *("matchingnet", "relationnet", "maml", "snail"),
)


def report(name):
    return json.loads((RESULTS / f"{name}.json").read_text())


def against_time(axes):
    race, whole = report("time-to-accuracy"), report("protonet")
    for side, colour in (("fsl", OURS), ("easyfsl", THEIRS)):
        minutes, accuracies = zip(
            *((point["minutes"], 100 * point["accuracy"]) for point in race[side]["points"]),
            strict=True,
        )
        axes.plot(minutes, accuracies, "o-", color=colour, label=side)
    point = whole["cpu_seconds"] / 120, 100 * whole["validation"]["accuracy"]
    axes.plot(*point, "*", color=OURS, markersize=12, label="fsl in full, with mirror images")
    axes.set(xscale="log", xlabel="Minutes on two CPU cores", ylabel="Validation accuracy, %")
    axes.set(title="ProtoNet against time", xticks=[0.5, 1, 2, 5, 10, 20, 40])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())


def beside_published(axes):
    table = yaml.safe_load((ROOT / "jobs/tables/forget-update-mini.yaml").read_text())["published"]
    published = [table[name.replace("protonet", "protonet-30-way")][0] for name in RECIPES]
    tests = [report(name)["test"] for name in RECIPES]
    accuracies, intervals = ([100 * test[key] for test in tests] for key in ("accuracy", "ci95"))
    axes.errorbar(accuracies, RECIPES, xerr=intervals, fmt="o", color=OURS, label="fsl, pretrained")
    axes.plot(published, RECIPES, "x", color=THEIRS, label="Published, from scratch")
    axes.set(title="Each method", xlabel="Test accuracy, %")
    axes.invert_yaxis()


if __name__ == "__main__":
    figure = Figure((10, 4.2), dpi=110, layout="constrained")
    figure.suptitle("miniImageNet, 5-way 1-shot, Conv-4")
    for axes, draw in zip(figure.subplots(1, 2), (against_time, beside_published), strict=True):
        draw(axes)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False)
    figure.savefig(ROOT / "docs/accuracy.png")
