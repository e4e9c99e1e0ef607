"""How much of a model's input a site has, and how much of the site's input the model knows."""

from dataclasses import dataclass

import polars as pl

from crossward.cohort.examples import Examples
from crossward.errors import InputError, quoted
from crossward.features.vocabulary import Vocabulary

# Below this many rows or inputs, an absence may be chance.
ENOUGH = 20
MOST_ABSENT = 0.8


@dataclass(frozen=True)
class Coverage:
    absent_share: float  # of the model's inputs, weighted by how many training subjects had each
    absent: list[str]  # the commonest first
    unknown_share: float  # of the site's inputs, which the model ignores
    unknown_codes: int


def coverage(examples: Examples, vocabulary: Vocabulary, site: str) -> Coverage:
    """Almost no known input is an error, since every risk would be nearly the same."""
    inputs = vocabulary.named(examples).with_columns(known=pl.col("code").is_in(vocabulary.codes))
    unknown = inputs.filter(~pl.col("known"))
    usable = vocabulary.usable(examples)
    seen = {*inputs["code"].unique(), *usable["modality"].unique()}
    shares = dict(zip(vocabulary.codes, vocabulary.shares, strict=True)) | vocabulary.modalities
    absent = sorted(shares.keys() - seen, key=lambda code: (-shares[code], code))
    absent_share = sum(shares[code] for code in absent) / sum(shares.values())

    timed = inputs.drop_nulls("hours")["known"]
    foreign_events = vocabulary.has_events and len(timed) >= ENOUGH and not timed.any()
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
    nearly_bare = len(examples) >= ENOUGH and absent_share > MOST_ABSENT and usable.is_empty()
    if foreign_events or nearly_bare or 0 < offered == unknown.height:
        has = quoted(unknown["code"].value_counts().sort("count", "code").reverse()["code"], 5)
        raise InputError(
            f"{site} has almost none of the model's inputs by the prediction time. It lacks "
            f"{quoted(absent, 5)}{f', and has {has}' if has else ''}. Give its columns and codes the "
            "names that they have in the training data, and check its times."
        )
    unknown_share = unknown.height / max(offered, 1)
    return Coverage(absent_share, absent, unknown_share, unknown["code"].n_unique())
