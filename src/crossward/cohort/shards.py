"""Examples whose inputs lie on disk, because they are too many to hold or another process needs them."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import polars as pl

from crossward.cohort.examples import Condition, Examples, Held
from crossward.cohort.timeline import Timeline
from crossward.data.parsing.files import write_parquet
from crossward.data.store import Shards
from crossward.outcomes.base import Outcome
from crossward.outcomes.kinds import outcome_from_json

SAMPLED_INPUTS = 4_000_000
ID, SIZE = "cohort_row", "inputs"
TABLES = ("rows", "events", "recordings")


class ShardedExamples(Examples):
    """`rows` also has each one's position in the cohort (ID) and its stay's number of events (SIZE)."""

    bare: Examples  # with no inputs
    shards: Shards
    whole: Timeline  # the cohort's, to which the shards belong

    def __init__(self, bare: Examples, shards: Shards, whole: Timeline) -> None:
        names = (field.name for field in fields(bare) if field.name != "events")
        self.__dict__.update(
            {n: getattr(bare, n) for n in names}, bare=bare, shards=shards, whole=whole
        )

    def __repr__(self) -> str:
        return f"<{len(self):,} examples in {len(self.shards.files):,} shards>"

    @property
    def events(self) -> pl.DataFrame:
        raise RuntimeError("These events are on disk: go through `parts` or `sample`.")

    @property
    def spill(self) -> Path | None:
        return Path(self.shards.files[0][0]).parent if self.shards.files else None

    def changed(self, change: Callable[[Examples], Examples]) -> Examples:
        return in_shards(map(change, self.parts()), Path(str(self.spill)))

    def filter(self, condition: Condition) -> Examples:
        return ShardedExamples(self.bare.filter(condition), self.shards, self.whole)

    def with_rows(self, rows: pl.DataFrame, outcome: Outcome | None = None) -> Examples:
        return ShardedExamples(self.bare.with_rows(rows, outcome), self.shards, self.whole)

    def parts(self) -> Iterator[Examples]:
        ids = self.rows[ID].to_numpy()
        for _, first, stop in self.shards.files:
            start, end = ids.searchsorted([first, stop]).tolist()
            if start < end:
                keep = np.bincount(ids[start:end] - first, minlength=stop - first) > 0
                events = self.shards.read(first, stop).with_columns(pl.col("row") - first)
                events = self.whole[first:stop].kept(events, keep)
                yield from replace(self.bare.slice(start, end - start), events=events).parts()

    def sample(self, *, by_site: bool = False) -> Examples:
        turn = pl.col("subject").hash().rank("dense")
        rows = self.rows.select(SIZE, turn=turn.over("site") if by_site else turn)
        sizes = (
            rows[self.timeline.edges[:-1]]
            .group_by("turn")
            .agg(pl.col(SIZE).cast(pl.Int64).sum())
            .sort("turn")
        )
        turns = max(1, int((sizes[SIZE].cum_sum() <= SAMPLED_INPUTS).sum()))
        return Examples.joined(list(self.filter(rows["turn"] <= turns).parts()))


def in_shards(parts: Iterable[Examples], folder: Path) -> ShardedExamples:
    """Only one part is in memory at a time."""
    shards, bare, first = Shards("row"), [], 0
    for part in parts:
        if len(part):
            shards.add(
                part.events.with_columns(pl.col("row") + first),
                folder,
                first,
                first := first + len(part),
            )
        stay = part.timeline.stay
        sizes = np.bincount(stay[part.events["row"].to_numpy()], minlength=len(part))[stay]
        rows = part.rows.drop(ID, strict=False).with_columns(pl.Series(SIZE, sizes, pl.UInt32))
        bare.append(replace(part, rows=rows, events=part.events.clear()))
    whole = Examples.joined(bare)
    return ShardedExamples(whole.with_rows(whole.rows.with_row_index(ID)), shards, whole.timeline)


def save_examples(examples: Examples, folder: Path) -> None:
    """For `open_examples` in another process, which must see the same paths."""
    folder.mkdir()
    files, timelines = None, [examples.timeline]
    if isinstance(examples, ShardedExamples):
        timelines.append(examples.whole)
        files, examples = examples.shards.files, examples.bare
    for number, timeline in enumerate(timelines):
        np.save(folder / f"timeline{number}.npy", [timeline.stay, timeline.elapsed])
    for name in TABLES:
        write_parquet(getattr(examples, name), folder / f"{name}.parquet")
    content = {
        "shards": files,
        "cache": isinstance(examples.cache, Path) and str(examples.cache.resolve()),
    }
    text = json.dumps(
        content | {"outcome": examples.outcome.to_json(), "lookback": examples.timeline.lookback}
    )
    (folder / "examples.json").write_text(text, encoding="utf-8")


def open_examples(folder: Path) -> Examples:
    content = json.loads((folder / "examples.json").read_bytes())
    rows, events, recordings = (
        pl.read_parquet(folder / f"{n}.parquet", glob=False) for n in TABLES
    )
    cache, outcome = Path(content["cache"]) if content["cache"] else Held(), content["outcome"]
    arrays = map(np.load, sorted(folder.glob("timeline?.npy")))
    timeline, *whole = (Timeline(stay, elapsed, content["lookback"]) for stay, elapsed in arrays)
    examples = Examples(rows, events, recordings, cache, outcome_from_json(outcome), timeline)
    files = content["shards"]
    return examples if files is None else ShardedExamples(examples, Shards("row", files), *whole)
