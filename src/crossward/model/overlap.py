"""Whether a model was adapted on some of the same patients, though it keeps no ids.

Each patient's id and inputs are hashed to 256 signs, and only their sums over all patients are kept.
The sums of two sets of patients correlate as far as the sets overlap. One patient is lost in them.
"""

import hashlib

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.errors import InputError
from crossward.model.model import Model

BYTES = 32
OVERLAPPING = 0.27  # of a correlation whose standard error is 0.06


def sketch(model: Model, examples: Examples) -> list[float]:
    def totals_of(part: Examples) -> np.ndarray:
        inputs = part.events.filter(pl.col("code").is_in(model.vocabulary.variables))
        return np.bincount(inputs["row"], inputs["value"].fill_null(0), len(part))

    totals = np.concatenate(list(map(totals_of, examples.parts())))
    first = examples.rows.select("subject", "subject_id", total=totals).unique(
        "subject", keep="first"
    )
    hashes = b"".join(
        hashlib.blake2b(f"{name} {total:.6g}".encode(), digest_size=BYTES).digest()
        for _, name, total in first.iter_rows()
    )
    bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(first.height, -1)
    return ((2 * bits.mean(0) - 1) * np.sqrt(first.height)).round(1).tolist()


def require_new_patients(model: Model, examples: Examples) -> None:
    """On the patients that it learned from, a model looks far better than it is."""
    earlier = model.about.get("sketches")
    if earlier and (np.dot(earlier, sketch(model, examples)) > OVERLAPPING * 8 * BYTES).any():
        raise InputError(
            "Many of these patients are the ones that the model was adapted on. Leave those out in "
            "`include`, or give all of them to the model from before it was adapted."
        )
