"""What the model's schema says of each stay: whether it can be scored, and any notes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.data.arrays import EventArrays
from crossward.data.ledger import is_accepted
from crossward.data.schema import (
    BLANK,
    FAULTS,
    IMPOSSIBLE,
    LEVEL,
    STATIC_PREFIX,
    UNLISTED,
    name_of,
    outside,
    problem_table,
    usable,
)
from crossward.errors import InputError, quoted
from crossward.model.model import Model
from crossward.preprocessing.coverage import known_by_row

SCORED, INVALID, TOO_LITTLE = "scored", "invalid", "too_little_data"
FAR, NO_EVENTS, FLAT, CHANNELS = "far", "no events", "flat", "channels"
PROBLEMS = (*FAULTS, FAR)
NEARLY_EVERYONE = 0.99
# What a note says, from the variable's name and one of its cells.
OF_STATIC = {
    IMPOSSIBLE: "{} is {}, which is not possible.",
    UNLISTED: "{} is '{}', which is not one of its levels in training.",
    FAR: "{} is {}, far beyond its range in training.",
}
OF_EVENTS = {
    IMPOSSIBLE: "{} has a value that is not possible ({}), which is left out.",
    UNLISTED: "{} has a value that it never had in training ('{}'), which is left out.",
    BLANK: "{} was recorded with no value.",
    FAR: "{} has a value ({}) far beyond its range in training.",
}
OF_STAYS = {
    TOO_LITTLE: "The model knows almost none of this stay's events.",
    NO_EVENTS: "This stay has no events by the prediction time, though nearly all had some in training.",
}


NO_REMARKS = pl.DataFrame(
    schema={
        "row": pl.UInt32,
        "name": pl.String,
        "problem": pl.String,
        "invalid": pl.Boolean,
        "note": pl.String,
    }
)


class Judged(NamedTuple):
    examples: Examples  # as the model is to see them
    statuses: np.ndarray
    remarks: pl.DataFrame  # once for each row, name and problem

    def scored(self) -> Examples:
        keep = self.statuses == SCORED
        return self.examples if keep.all() else self.examples.filter(keep)


def require_some(scored: Examples, remarks: pl.DataFrame) -> Examples:
    if not len(scored):
        raise InputError(
            f"No stay in the study can be scored. {' '.join(remarks.filter(row=0)['note'])}"
        )
    return scored


def judge(model: Model, examples: Examples, accept: tuple[str, ...]) -> Judged:
    """Each row is judged by its own inputs, so that it is the same alone as in any batch."""
    inputs, schema = examples.arrays, model.schema
    faults = schema.faults(inputs, accept)
    keep = usable(inputs, faults)
    kept = examples if keep.all() else examples.with_arrays(inputs.take(keep))
    faults[(faults == 0) & far_beyond(inputs, model)] = PROBLEMS.index(FAR)
    whole = _of_whole_stays(kept, model) if schema.complete else {}
    found = dict(_of_recordings(examples, model)) if examples.recordings.height else {}
    if not faults.any() and not whole and not found:
        return Judged(kept, np.full(len(examples), SCORED, object), NO_REMARKS)

    remarks = problem_table(examples.events, faults, PROBLEMS)
    remarks = examples.timeline.one_each(remarks, "code", "problem", oldest=True)
    remarks = remarks.sort("row", pl.col("problem") == FAR, "code", "position")
    for row, code, problem, cell in remarks.select("row", "code", "problem", LEVEL).iter_rows():
        name, static = name_of(code), code.startswith(STATIC_PREFIX)
        if problem == FAR or not is_accepted(name, accept):
            note = (OF_STATIC if static else OF_EVENTS)[problem].format(name, (cell or "")[:40])
            if static and problem == UNLISTED and schema.variables[code].kind == "number":
                note = f"{name} is '{cell[:40]}', which is not a number."
            invalid = static and problem != FAR
            found.setdefault((row, name, problem), (invalid, note))
    statuses = np.full(len(examples), SCORED, object)
    for row, problem in whole.items():
        found[row, "", problem] = False, OF_STAYS[problem]
        statuses[row] = TOO_LITTLE if problem == TOO_LITTLE else SCORED
    statuses[[row for (row, *_), (invalid, _) in found.items() if invalid]] = INVALID
    rows = [(*key, *said) for key, said in found.items()]
    return Judged(kept, statuses, pl.DataFrame(rows, NO_REMARKS.schema, orient="row"))


def _of_recordings(
    examples: Examples, model: Model
) -> Iterator[tuple[tuple[int, str, str], tuple[bool, str]]]:
    for modality, kept in model.features.recordings(examples):
        name, known = modality.name, model.vocabulary.channels.get(modality.name, [])
        used = set(kept.select("row", "digest").iter_rows())
        for row, digest, channels in (
            examples.recordings.filter(modality=name)
            .select("row", "digest", "has_channels")
            .iter_rows()
        ):
            lacks, others = sorted({*known} - {*channels}), sorted({*channels} - {*known})
            if lacks and others:
                note = f"A recording of {name} has channels {quoted(others)}, and lacks {quoted(lacks)}."
                yield (row, name, CHANNELS), (False, note)
            elif (row, digest) not in used:
                yield (
                    (row, name, FLAT),
                    (
                        False,
                        f"A recording of {name} is flat, blank or only a scrap, and is left out.",
                    ),
                )


def _of_whole_stays(examples: Examples, model: Model) -> dict[int, str]:
    vocabulary = model.vocabulary
    known = known_by_row(examples, vocabulary)
    bare = (known.events == 0).nonzero()[0].tolist()
    expected = bare and (np.array(vocabulary.shares) >= NEARLY_EVERYONE) @ vocabulary.is_event
    found = dict.fromkeys(bare if expected else (), NO_EVENTS)
    return found | dict.fromkeys(known.too_little.nonzero()[0].tolist(), TOO_LITTLE)


def far_beyond(inputs: EventArrays, model: Model) -> np.ndarray:
    return outside(inputs, [model.usual_ranges.get(cell.code) for cell in inputs.cells])
