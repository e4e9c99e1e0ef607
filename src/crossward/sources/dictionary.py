"""Common vital signs and laboratory tests, with their units and their codes in each format."""

import csv
from functools import cache
from importlib.resources import files

import polars as pl


@cache
def _entries() -> list[dict[str, str]]:
    text = files("crossward.sources").joinpath("dictionary.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def units() -> dict[str, str]:
    """Each variable's unit. A ratio has none."""
    return {entry["name"]: entry["unit"] for entry in _entries()}


@cache
def names(system: str) -> dict[str, str]:
    """Our name for each code of `system`: loinc, omop, mimic or eicu."""
    return {
        code.lower(): entry["name"] for entry in _entries() for code in entry[system].split("|")
    }


def named(code: pl.Expr, system: str, prefix: str) -> pl.Expr:
    """Our name where the dictionary has one, and otherwise `prefix//code`."""
    code = code.cast(pl.String)
    return code.str.to_lowercase().replace_strict(
        names(system), default=f"{prefix}//" + code, return_dtype=pl.String
    )
