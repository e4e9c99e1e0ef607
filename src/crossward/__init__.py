"""Clinical risk models that keep working at a hospital they never saw."""

import importlib
from typing import TYPE_CHECKING, Any

from crossward.errors import InputError

if TYPE_CHECKING:
    from crossward.api.check import check
    from crossward.api.convert import convert
    from crossward.api.demo import demo
    from crossward.api.init import init
    from crossward.api.predict import predict
    from crossward.api.run import run
    from crossward.api.simulate import simulate
    from crossward.api.train import train
    from crossward.study import Study, load_study

__all__ = [
    "InputError",
    "Study",
    "check",
    "convert",
    "demo",
    "init",
    "load_study",
    "predict",
    "run",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `crossward --help` starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'crossward' has no attribute {name!r}")
    module = "study" if name in ("Study", "load_study") else f"api.{name}"
    return getattr(importlib.import_module(f"crossward.{module}"), name)
