"""Examples whose inputs lie on disk, because they are too many to hold or another process needs them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from crossward.cohort.examples import INPUT_SCHEMA, Examples
from crossward.sources.files import write_parquet

SAMPLED_INPUTS = 4_000_000
ID, SIZE = "cohort_row", "inputs"


class Shard(NamedTuple):
    """A Parquet file with the inputs of the cohort's rows from `first` to before `stop`."""

    path: str
    first: int
    stop: int


class ShardedExamples(Examples):
    """`rows` also has each one's position in the cohort (ID) and its number of inputs (SIZE)."""

    shards: list[Shard]

    def __init__(
        self, rows: pl.DataFrame, recordings: pl.DataFrame, cache: Path | None, shards: list[Shard]
    ) -> None:
        self.__dict__.update(rows=rows, recordings=recordings, cache=cache, shards=shards)

    def __repr__(self) -> str:
        return f"<{len(self):,} examples in {len(self.shards):,} shards>"

    @property
    def inputs(self) -> pl.DataFrame:
        raise RuntimeError("These inputs are on disk: go through `parts` or `sample`.")

    def _bare(self) -> Examples:
        return Examples(self.rows, INPUT_SCHEMA.to_frame(), self.recordings, self.cache)

    def _like(self, bare: Examples) -> "ShardedExamples":
        return ShardedExamples(bare.rows, bare.recordings, bare.cache, self.shards)

    def filter(self, condition: pl.Expr) -> Examples:
        return self._like(self._bare().filter(condition))

    def with_rows(self, rows: pl.DataFrame) -> Examples:
        return self._like(self._bare().with_rows(rows))

    def with_cache(self, cache: Path | None) -> Examples:
        return self._like(self._bare().with_cache(cache))

    def parts(self) -> Iterator[Examples]:
        ids = self.rows[ID].to_numpy()
        for path, first, stop in self.shards:
            start, end = ids.searchsorted([first, stop]).tolist()
            if start < end:
                position = np.full(stop - first, -1)
                position[ids[start:end] - first] = np.arange(end - start)
                inputs = pl.read_parquet(path, glob=False)
                row = position[inputs["row"].to_numpy() - first]
                inputs = inputs.filter(row >= 0).with_columns(row=row[row >= 0].astype(np.uint32))
                yield replace(self._bare().slice(start, end - start), inputs=inputs)

    def sample(self, *, by_site: bool = False) -> Examples:
        turn = pl.col("subject").hash().rank("dense")
        rows = self.rows.select(SIZE, turn=turn.over("site") if by_site else turn)
        sizes = rows.group_by("turn").agg(pl.col(SIZE).cast(pl.Int64).sum()).sort("turn")
        turns = max(1, int((sizes[SIZE].cum_sum() <= SAMPLED_INPUTS).sum()))
        return Examples.joined(list(self.filter(pl.lit(rows["turn"] <= turns)).parts()))


def save_examples(examples: Examples, folder: Path) -> None:
    """For `open_examples` in another process, which must see the same paths."""
    folder.mkdir()
    shards = examples.shards if isinstance(examples, ShardedExamples) else None
    for name in ("rows", "recordings", *(["inputs"] if shards is None else [])):
        write_parquet(getattr(examples, name), folder / f"{name}.parquet")
    content = {"shards": shards, "cache": examples.cache and str(examples.cache.resolve())}
    (folder / "examples.json").write_text(json.dumps(content), encoding="utf-8")


def open_examples(folder: Path) -> Examples:
    content = json.loads((folder / "examples.json").read_bytes())
    cache = content["cache"] and Path(content["cache"])

    def table(name: str) -> pl.DataFrame:
        return pl.read_parquet(folder / f"{name}.parquet", glob=False)

    if content["shards"] is None:
        return Examples(table("rows"), table("inputs"), table("recordings"), cache)
    return ShardedExamples(
        table("rows"), table("recordings"), cache, [Shard(*s) for s in content["shards"]]
    )
