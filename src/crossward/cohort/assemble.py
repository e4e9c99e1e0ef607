"""From records to examples: part by part for scoring, and whole or in shards for a cohort."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from crossward.cohort.cut import cut_events
from crossward.cohort.examples import Examples, Held
from crossward.cohort.recordings import cut_recordings, in_order
from crossward.cohort.settings import Task, Timing
from crossward.cohort.shards import ID, SIZE, ShardedExamples, in_shards
from crossward.cohort.timeline import Timeline
from crossward.data.arrays import EventArrays
from crossward.data.infer_schema import infer_schema
from crossward.data.parsing.names import header_key
from crossward.data.records import Records
from crossward.data.schema import (
    FAULTS,
    IMPOSSIBLE,
    INPUT_SCHEMA,
    OPERAND,
    STATIC_PREFIX,
    Schema,
    without_operands,
)
from crossward.data.store import Shards
from crossward.outcomes.base import Outcome

log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    """If the sources kept only a sample of their events, the `examples` have no inputs to give.

    The `overview` is in memory, has every row, and still has what the schema refuses. Where the data
    are large it has only a few events of each kind from each subject.
    """

    examples: Examples
    sample: Examples  # in memory; all of them unless they are too many
    overview: Examples
    schema: Schema
    impossible: Counter[str]  # how many values of each code were dropped


def cut_examples(
    records: Records,
    points: pl.DataFrame,
    timing: Timing,
    schema: Schema | None,
    accept: Sequence[str] | None,
) -> Iterator[Examples]:
    """The points with what was known at each, in parts that fit in memory. Nothing is dropped.

    The inputs are in the schema's units and spellings. With no schema, they keep their `unit`.
    """
    for own, part in records.parts(points):
        numbered, timeline = own.with_row_index("row"), Timeline.of(own, timing.lookback)
        events = cut_events(part, numbered, timing, timeline)
        recordings = in_order(cut_recordings(part, numbered, timing))
        events = schema.convert(events, accept) if schema else events
        yield Examples(own, events, recordings, timeline=timeline)


def assemble(
    sources: Sequence[Records],
    points: pl.DataFrame,
    rows: pl.DataFrame,
    task: Task,
    outcome: Outcome,
    folder: Path | None,
) -> Inputs:
    """`points` and `rows` are the same rows, before and after their working columns are dropped."""
    accept, impossible = sources[0].data.accept, Counter[str]()
    # What each source derives in its own way comes from columns that need not be alike.
    derived = [{header_key(n): sql for n, sql in r.data.derive.items()} for r in sources]
    unlike = {n for own in derived for n in own if any(own[n] != other.get(n) for other in derived)}

    def parts(schema: Schema | None, view: Callable[[Records], Records]) -> Iterator[Examples]:
        for number, records in enumerate(sources):
            own = points.with_row_index(ID).filter(source=number)
            if own.height:
                for part in filter(len, cut_examples(view(records), own, task, schema, accept)):
                    yield _without_operands_of(part, unlike)

    def cleaned(inputs: pl.DataFrame) -> pl.DataFrame:
        is_impossible = schema.faults(EventArrays.of(inputs)) == FAULTS.index(IMPOSSIBLE)
        if is_impossible.any():
            impossible.update(inputs["code"].filter(is_impossible))
            inputs = inputs.filter(~is_impossible)
        return without_operands(inputs)

    overview = Examples.joined(list(parts(None, Records.in_overview)))
    schema = infer_schema(overview.events, points["subject"], accept)
    recordings, timeline = in_order(overview.recordings), overview.timeline
    bare = Examples(rows, INPUT_SCHEMA.to_frame(), recordings, folder or Held(), outcome, timeline)
    described = rows.with_columns(points["hospital"])
    overview = Examples(
        described, schema.convert(overview.events, accept), outcome=outcome, timeline=timeline
    )
    if not any(records.overflow for records in sources):
        examples = replace(bare, events=cleaned(overview.events))
        return Inputs(examples, examples, overview, schema, impossible)

    whole = parts(schema, lambda records: replace(records, recordings=None))
    if folder is None:
        drawn = Examples.joined(list(whole))
        sample = bare.filter(pl.int_range(pl.len()).is_in(drawn.rows[ID].implode()))
        log.info(f"The data are large, so the audit uses a sample of {len(sample):,} rows.")
        sample = replace(sample, events=cleaned(drawn.events))
        return Inputs(
            ShardedExamples(bare, Shards("row"), timeline), sample, overview, schema, impossible
        )

    stored = in_shards((replace(part, events=cleaned(part.events)) for part in whole), folder)
    rows = rows.with_row_index(ID).with_columns(stored.rows[SIZE])
    sharded = ShardedExamples(bare.with_rows(rows), stored.shards, timeline)
    return Inputs(sharded, sharded.sample(by_site=True), overview, schema, impossible)


def _without_operands_of(examples: Examples, names: set[str]) -> Examples:
    """Less the columns that these inputs were derived from."""
    are_theirs = (pl.col("code").str.starts_with(f"{STATIC_PREFIX}{n}{OPERAND}") for n in names)
    return replace(
        examples, events=examples.events.remove(pl.any_horizontal(pl.lit(False), *are_theirs))
    )
