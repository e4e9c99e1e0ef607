"""A cohort's rows with their inputs: in memory if they fit, and otherwise in shards."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from crossward.cohort.cut import cut_inputs
from crossward.cohort.examples import Examples
from crossward.cohort.harmonise import harmonise, unit_counts, usual_units
from crossward.cohort.recordings import cut_recordings, in_order
from crossward.cohort.settings import Timing
from crossward.cohort.shards import ID, SIZE, Shard, ShardedExamples
from crossward.sources.files import write_parquet
from crossward.sources.records import Records

log = logging.getLogger(__name__)


def assemble(
    sources: Sequence[Records],
    points: pl.DataFrame,
    rows: pl.DataFrame,
    timing: Timing,
    folder: Path | None,
) -> tuple[Examples, Examples, dict[str, str]]:
    """The examples, a sample of them that is in memory, and each code's unit.

    `points` and `rows` are the same rows, before and after their working columns are dropped. If the
    sources kept only a sample of their events, the examples have no inputs to give.
    """
    recordings = in_order(
        pl.concat(
            cut_recordings(records, points.filter(source=number), timing)
            for number, records in enumerate(sources)
        )
    )
    overflows = [records.overflow for records in sources if records.overflow]
    if folder is None or not overflows:
        covered, parts = zip(*_cut(sources, points, timing), strict=True)
        units = usual_units(unit_counts(inputs := pl.concat(parts)))
        examples = Examples(rows, harmonise(inputs, units), recordings)
        if not overflows:
            return examples, examples, units
        sample = examples.filter(pl.int_range(pl.len()).is_in(pl.concat(covered).implode()))
        log.info(f"The data are large, so the audit uses a sample of {len(sample):,} rows.")
        return ShardedExamples(rows, recordings, None, []), sample, units

    shards: list[Shard] = []
    counts, sizes = [], np.zeros(rows.height, dtype=np.uint32)
    for own, inputs in _cut(sources, points, timing):
        shards.append(
            Shard(str(folder.resolve() / f"inputs{len(shards)}.parquet"), own[0], own[-1] + 1)
        )
        sizes[own[0] : own[-1] + 1] = np.bincount(
            inputs["row"].to_numpy() - own[0], minlength=len(own)
        )
        counts.append(unit_counts(inputs))
        write_parquet(inputs, Path(shards[-1].path))
    units = usual_units(pl.concat(counts))
    for shard in shards:
        write_parquet(harmonise(pl.read_parquet(shard.path, glob=False), units), Path(shard.path))
    rows = rows.with_row_index(ID).with_columns(pl.Series(SIZE, sizes))
    sharded = ShardedExamples(rows, recordings, None, shards)
    return sharded, sharded.sample(by_site=True), units


def _cut(
    sources: Sequence[Records], points: pl.DataFrame, timing: Timing
) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    for number, records in enumerate(sources):
        for own, part in records.parts(points.filter(source=number)):
            if own.height:
                yield own["row"], cut_inputs(part, own, timing)
