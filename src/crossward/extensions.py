"""What other packages add: optional libraries, and methods and encoders through entry points."""

import importlib
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points, version
from pathlib import Path
from typing import Any

from crossward.errors import InputError, nearest

METHODS, ENCODERS = "crossward.methods", "crossward.encoders"


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. In crossward's folder, run "
            f'`pip install ".[{extra}]"`.'
        ) from None


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """Nothing is imported until it is asked for by name."""
    return {point.name: point for point in entry_points(group=group)}


def load(group: str, name: str, built_in: Mapping[str, str]) -> Any:
    """`built_in` has our own, each as `module:attribute`. No other package can replace those."""
    if name in built_in:
        return EntryPoint(name, built_in[name], group).load()
    require_known(group, name, built_in)
    point = installed(group)[name]
    try:
        return point.load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{name!r} is installed as `{point.value}`, which cannot be loaded ({error}). Install "
            "its package again."
        ) from error


def require_known(group: str, name: str, built_in: Collection[str]) -> None:
    if name not in built_in and name not in installed(group):
        what = "method" if group == METHODS else "encoder"
        choices = [*built_in, *installed(group)]
        raise InputError(
            f"There is no {what} {name!r}. Did you mean {nearest(name, choices)[0]!r}? The {what}s are "
            f"{', '.join(choices)}. If it comes from another package, install that package."
        )


def versions() -> dict[str, str]:
    """Of the libraries and the outside packages on which a fit may depend."""
    ours = ("crossward", "torch", "lightgbm", "scikit-learn", "polars", "numpy", "scipy")
    methods, encoders = (packages_of(group, installed(group)) for group in (METHODS, ENCODERS))
    return {name: version(name) for name in ours} | methods | encoders


def packages_of(group: str, names: Iterable[str]) -> dict[str, str]:
    """The packages that offer these methods or encoders, with their versions."""
    found = (installed(group)[name].dist for name in names)
    return {package.name: package.version for package in found if package}


def require_packages(needed: Mapping[str, str], where: Path) -> None:
    present = versions() if needed else {}
    for name, number in needed.items():
        if (here := present.get(name)) != number:
            state = f"version {here} may give other risks" if here else "it is not installed"
            raise InputError(
                f"{where} was trained with the package {name} {number}, and {state}. "
                f"Install {name}=={number}, or train the model again."
            )
