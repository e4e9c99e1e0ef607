"""How much of a model's input a site has, and how much of the site's input the model knows."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from crossward.cohort.examples import ELAPSED, Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.errors import InputError, quoted
from crossward.preprocessing.vocabulary import Vocabulary

# Below this many rows or inputs, an absence may be chance.
MIN_ROWS = 20
MOST_ABSENT = 0.8
CHANCE = 0.01
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Coverage:
    absent_share: float  # of the model's variables, weighted by how many training subjects had each
    absent: list[str]  # the commonest first; one that so few patients may lack by chance is not
    unknown_share: float  # of the site's inputs, which the model ignores
    unknown_codes: int


def coverage(
    examples: Examples, vocabulary: Vocabulary, site: str, *, refuse: bool = True
) -> Coverage:
    """Almost no known input is an error if we `refuse`, since every risk would be nearly the same."""
    named = vocabulary.named(examples).remove(code=ELAPSED)
    inputs = named.with_columns(known=pl.col("code").is_in(vocabulary.codes))
    unknown = inputs.filter(~pl.col("known"))
    usable = vocabulary.usable(examples)
    codes, seen = set(inputs["code"].unique()), set(usable["modality"].unique())
    shares = defaultdict(float, vocabulary.modalities)
    for code, variable, share in zip(
        vocabulary.codes, vocabulary.variables, vocabulary.shares, strict=True
    ):
        # A subject has one level of a static input, but may have several of an event.
        total = (
            shares[variable] + share
            if code.startswith(STATIC_PREFIX)
            else max(shares[variable], share)
        )
        shares[variable] = min(total, 1)
        seen |= {variable} if code in codes else set()
    shares.pop(ELAPSED, None)
    subjects = examples.rows["subject"].n_unique()
    absent = [name for name in shares.keys() - seen if (1 - shares[name]) ** subjects < CHANCE]
    absent.sort(key=lambda name: (-shares[name], name))
    absent_share = sum(shares[name] for name in absent) / sum(shares.values())

    timed = inputs.drop_nulls("hours")["known"]
    foreign_events = vocabulary.has_events and len(timed) >= MIN_ROWS and not timed.any()
    offered = inputs.height + examples.recordings.height
    strange = examples.recordings.join(usable, on=["modality", "digest"], how="anti")
    if (
        strange["modality"].is_in(list(vocabulary.channels)).any()
        and usable.filter(kind="signal").is_empty()
    ):
        channels = strange["has_channels"].explode().drop_nulls().unique().sort()
        raise InputError(
            f"{site} has signals with the channels {quoted(channels)}, "
            f"but the model knows only {vocabulary.channels}. Name them alike, in `channels`."
        )
    unknown = pl.concat([unknown.select("code"), strange.select(code="modality")])
    nearly_bare = len(examples) >= MIN_ROWS and absent_share > MOST_ABSENT and usable.is_empty()
    nothing_known = 0 < offered == unknown.height and (refuse or timed.is_empty())
    if nothing_known or (refuse and (foreign_events or nearly_bare)):
        has = quoted(unknown["code"].value_counts().sort("count", "code").reverse()["code"], 5)
        raise InputError(
            f"{site} has almost none of the model's inputs by the prediction time. It lacks "
            f"{quoted(absent, 5)}{f', and has {has}' if has else ''}. Give its columns and codes the "
            "names that they have in the training data, and check its times."
        )
    unknown_share = unknown.height / max(offered, 1)
    return Coverage(absent_share, absent, unknown_share, unknown["code"].n_unique())


class Known(NamedTuple):
    """For each row: its `events`, how many are `known`, and whether it has any `unknown` input.

    It has `too_little` if nearly all its events are unknown, and the known are not a usual stay's.
    """

    events: np.ndarray
    known: np.ndarray
    unknown: np.ndarray
    too_little: np.ndarray


def known_by_row(examples: Examples, vocabulary: Vocabulary) -> Known:
    inputs, timeline = vocabulary.numbered(examples, unknown_too=True), examples.timeline
    known, timed = inputs.code >= 0, ~np.isnan(inputs.hours)
    events, of_the_model, unknown = (
        timeline.counts(inputs.row[own], inputs.hours[own])
        for own in (timed, timed & known, ~known)
    )
    foreign = (events > 0) & (events - of_the_model >= NEARLY_ALL * events) & vocabulary.has_events
    if foreign.any():
        own = inputs.take(timed & known)
        codes = np.bincount(
            timeline.windows(own.row, own.hours, own.code).row, minlength=len(examples)
        )
        foreign &= codes <= np.dot(vocabulary.shares, vocabulary.is_event) / 2
    return Known(events, of_the_model, unknown > 0, foreign)
