"""Rules that need no training, and work on any model's embeddings. `--head` names one."""

from fsl.models.rules.base import Rule
from fsl.models.rules.fine_tuning import Finetune, Tim, TransductiveFinetuning
from fsl.models.rules.prototypes import BdCspn, LaplacianShot, PtMap, SimpleShot

RULES: dict[str, Rule] = {
    "simpleshot": SimpleShot(),
    "finetune": Finetune(),
    "bd-cspn": BdCspn(),
    "laplacianshot": LaplacianShot(),
    "tim": Tim(),
    "alpha-tim": Tim(alpha=5, conditional_weight=1),
    "pt-map": PtMap(),
    "transductive-finetuning": TransductiveFinetuning(),
}


def is_transductive(head: str | None) -> bool:
    return head in RULES and RULES[head].is_transductive
