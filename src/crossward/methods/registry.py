"""The methods by name. Each is imported when first used, so torch loads only if it is needed."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from crossward.errors import InputError, nearest

if TYPE_CHECKING:
    from crossward.methods.contract import Method

# The name of the module that defines METHOD, and the name that a reader sees.
TITLES = {
    "practice_invariant": "Practice-invariant network",
    "supervised": "Supervised network",
    "boosted_trees": "Boosted trees",
    "logistic": "Logistic regression",
    "recommended": "Recommended",
    "masked": "Masked pretraining",
    "contrastive": "Contrastive pretraining",
    "no_adversary": "Without the adversary",
    "no_invariant_risk": "Without the risk penalty",
    "irm": "IRM",
    "vrex": "V-REx",
    "coral": "CORAL",
    "group_dro": "Group DRO",
}
RECOMMENDED = "recommended"
BASELINES = ("boosted_trees", "logistic")  # the rest are networks
# These do not need environments, so one is enough for them.
PLAIN = ("supervised", *BASELINES, RECOMMENDED, "masked", "contrastive")
DEFAULT = (RECOMMENDED, "practice_invariant", "supervised", *BASELINES)
GROUPS = {
    "paper": (
        "practice_invariant",
        "supervised",
        "masked",
        "contrastive",
        "no_adversary",
        "no_invariant_risk",
    )
}


def title(method: str) -> str:
    """Someone else's method keeps its own name."""
    return TITLES.get(method, method)


def candidates(methods: Iterable[str]) -> list[str]:
    """What `recommended` chooses among: the study's other methods, or else the defaults."""
    return [method for method in methods if method != RECOMMENDED] or candidates(DEFAULT)


def expand(names: Iterable[str]) -> tuple[str, ...]:
    """The methods that these names stand for, once each and in order."""
    methods = tuple(dict.fromkeys(m for name in names for m in GROUPS.get(name, (name,))))
    choices = [*TITLES, *GROUPS]
    for name in methods or [""]:
        if name not in TITLES:
            raise InputError(
                f"There is no method {name!r}. Did you mean {nearest(name, choices)[0]!r}? "
                f"The methods are {', '.join(choices)}."
            )
    return methods


def get_method(name: str) -> "Method":
    if len(expand([name])) > 1:
        raise InputError(f"{name!r} stands for several methods. Name one: {', '.join(TITLES)}.")
    method: Method = importlib.import_module(f"crossward.methods.{name}").METHOD
    return method
