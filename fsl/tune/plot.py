"""A search at a glance."""

import textwrap

from matplotlib.figure import Figure
from PIL import Image

from fsl.reports import shown
from fsl.tracking.figures import rendered
from fsl.tune.search import Search
from fsl.tune.trials import Trial


def draw_search(search: Search, trials: list[Trial]) -> Image.Image:
    """Validation accuracy against each parameter, with a colour for each length of training."""
    figure = Figure(figsize=(0.8 + 3.2 * max(1, len(search.space)), 3.6), layout="constrained")
    (panels,) = figure.subplots(1, max(1, len(search.space)), sharey=True, squeeze=False)
    for panel, (key, values) in zip(panels, search.space.items(), strict=False):
        if isinstance(values, list):
            # The recipe's own value may be none of those listed.
            values = values + [t.params[key] for t in trials if t.params[key] not in values]
        for rung, length in enumerate(search.lengths):
            reached = [trial for trial in trials if len(trial.scores) > rung]
            if not isinstance(values, list):
                reached = [t for t in reached if isinstance(t.params[key], int | float)]
            places = [trial.params[key] for trial in reached]
            if isinstance(values, list):
                # Side by side, so that trials with one value do not hide each other.
                places = [
                    values.index(t.params[key]) + 0.4 * (t.number / len(trials) - 0.5)
                    for t in reached
                ]
            accuracies, intervals = (
                [100 * getattr(trial.scores[rung], part) for trial in reached]
                for part in ("accuracy", "ci95")
            )
            panel.errorbar(places, accuracies, intervals, fmt="o", ms=4, label=f"{length:.0%}")
        if isinstance(values, list):
            names = [textwrap.fill(shown(value)[-56:], 14) for value in values]
            panel.set_xticks(range(len(values)), names, parse_math=False)
            panel.set_xlim(-0.5, len(values) - 0.5)
        elif values.log:
            panel.set_xscale("log")
        panel.set_xlabel(key, parse_math=False)
    panels[0].set_ylabel("validation accuracy, %")
    figure.legend(*panels[0].get_legend_handles_labels(), title="length", loc="outside right upper")
    return rendered(figure)
