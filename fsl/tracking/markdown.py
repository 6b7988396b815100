"""For the descriptions that MLflow's UI shows."""

import re
from collections.abc import Mapping

TRAINING_VIEW = "?workflowType=machine_learning"
"""Or the UI opens in its view for GenAI, where a model is an agent version."""


def escaped(text: object) -> str:
    """A user's text stays text."""
    return re.sub(
        r"[\\`*_\[\]<>&|#!~$:@]", lambda m: f"&#{ord(m[0])};", " ".join(str(text).split())
    )


def link(text: str, experiment: str, run_id: str, tab: str = "") -> str:
    page = f"#/experiments/{experiment}/runs/{run_id}{tab and '/'}{tab}"
    return f"[{escaped(text)}]({page}{TRAINING_VIEW})"


def facts(rows: Mapping[str, object]) -> str:
    """A line for each that is set. The values are Markdown."""
    return "\n".join(f"- **{escaped(name)}:** {value}" for name, value in rows.items() if value)
