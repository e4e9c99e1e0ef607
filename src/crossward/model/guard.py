"""The checks that need a whole file. They stop it or warn of it, and never change a row's risk."""

import logging
import re

import polars as pl
from scipy.special import bdtrc

from crossward.cohort.examples import Examples
from crossward.cohort.unit_clashes import clashes_with_model, stop_on_clashes
from crossward.data.ledger import stop_unless_accepted
from crossward.data.schema import (
    BLANK,
    FAULTS,
    IMPOSSIBLE,
    LEVEL,
    UNLISTED,
    Schema,
    name_of,
    outside,
    problem_table,
    usable,
)
from crossward.errors import InputError, quoted
from crossward.model.model import Model
from crossward.model.statuses import CHANNELS, FAR, FLAT, NO_EVENTS, TOO_LITTLE, far_beyond
from crossward.preprocessing.coverage import CHANCE, MIN_ROWS, coverage, known_by_row
from crossward.settings import MIN_CELL_COUNT

log = logging.getLogger(__name__)

MANY, MOST = 0.2, 0.5  # of the subjects who have a variable
REMEDIES = {
    IMPOSSIBLE: (
        "values that are not possible",
        "State its unit in data.units, or list what stands for a missing value in data.missing.",
    ),
    UNLISTED: (
        "values that it never had in training",
        "Say which level each is, as in `levels: {{{name}: {{yours: ours}}}}` in `data`.",
    ),
    BLANK: ("no value", "Export the values, and name their column in data.columns."),
}
WARNINGS = {
    IMPOSSIBLE: "have impossible values of {}, which are left out",
    UNLISTED: "have values of {} that training never had, which are left out",
    BLANK: "have events of {} with no value",
    FAR: "have values of {} far beyond the range in training",
    TOO_LITTLE: "have almost no event that the model knows, and get no risk",
    NO_EVENTS: "have no events",
    FLAT: "have recordings of {} that are flat, blank or only a scrap, which are left out",
    CHANNELS: "have recordings of {} with other channels in place of the model's",
}
SINGULAR = {"have": "has", "are": "is", "get": "gets"}


def guard(model: Model, examples: Examples, accept: tuple[str, ...]) -> None:
    """Stop on what would give a wrong risk, and warn of what gives a weaker one."""
    schema = model.schema
    # An older model cannot drop one patient's impossible value, so there the file is refused.
    stop_on_clashes(clashes_with_model(examples, model.scales, lone=not schema.complete), accept)
    inputs = examples.arrays
    doubts = problem_table(examples.events, schema.faults(inputs, accept, rare_too=True), FAULTS)
    _require_sound_columns(examples, doubts, schema, accept)
    if schema.complete:
        _require_usual_ranges(model, examples, accept)
    _check_coverage(
        model, examples.with_arrays(inputs.take(usable(inputs, schema.faults(inputs, accept))))
    )


def guard_one(model: Model, examples: Examples) -> None:
    """Those checks that one stay can fail. They are slow, so each runs only if it may."""
    inputs, vocabulary, complete = examples.arrays, model.vocabulary, model.schema.complete
    codes = [cell.code for cell in inputs.cells]
    if not complete:
        scales = map(model.scales.get, codes)
        if outside(inputs, [own and (own[0][0], own[0][-1]) for own in scales]).any():
            stop_on_clashes(clashes_with_model(examples, model.scales, lone=True), ())
        codes = [code for code in codes if not (vocabulary.has_events and code != name_of(code))]
    if examples.recordings.height or vocabulary.number_of.keys().isdisjoint(codes):
        coverage(examples, vocabulary, "The record", refuse=not complete)


def warn_of(remarks: pl.DataFrame) -> None:
    """`remarks` are those of `judge`, with a `row` that differs between any two rows."""
    for (invalid, problem), own in sorted(
        remarks.partition_by("invalid", "problem", as_dict=True).items()
    ):
        names = quoted(own["name"].unique().sort(), 5)
        said = (
            f"are invalid in {names}, and get no risk"
            if invalid
            else WARNINGS[problem].format(names)
        )
        if (rows := own["row"].n_unique()) == 1:
            said = re.sub("^have|^are|(?<=and )get", lambda verb: SINGULAR[verb[0]], said)
        log.warning(f"{rows:,} {'row' if rows == 1 else 'rows'} {said}.")


def _require_sound_columns(
    examples: Examples, problems: pl.DataFrame, schema: Schema, accept: tuple[str, ...]
) -> None:
    """If many cells of a column are refused, the rest of it cannot be trusted either."""
    inputs = examples.events.with_row_index("position")
    inputs = inputs.filter(pl.col("code").is_in(problems["code"].implode()))
    inputs = inputs.join(problems.select("position", "problem"), on="position", how="left")
    inputs = examples.beside(inputs, "site", "subject")
    everywhere = inputs.with_columns(site=pl.lit(None, pl.String))
    subject, refused = pl.col("subject"), pl.col("problem").is_not_null()
    counts = (
        pl.concat([everywhere, inputs.drop_nulls("site")])
        .group_by("code", "site")
        .agg(
            subjects=subject.n_unique(),
            wrong=subject.filter(refused).n_unique(),
            share=refused.mean(),
            problem=pl.col("problem").drop_nulls().mode().min(),
            cells=LEVEL.filter(refused).drop_nulls().unique().sort().head(5),
            levels=LEVEL.filter(~refused).unique(),
        )
        .filter(pl.col("wrong") > 1)
        .sort("code", "site")
    )
    for code, site, subjects, wrong, share, problem, cells, levels in counts.iter_rows():
        variable, name = schema.variables[code], name_of(code)
        # Codes that moved from 1/2 to 0/1 leave a 1 that is valid, and means the opposite.
        # Where a column has rare levels no row is invalid, so a respelt one would pass unseen.
        moved = (
            share >= MANY / 2
            if variable.has_rare_levels
            else any(c.lstrip("-").isdigit() for c in cells)
        )
        recoded = moved and any(
            level not in levels
            and (1 - usual) ** subjects < 0.05
            and usual >= MANY / 2 * variable.has_rare_levels
            for level, usual in (variable.levels or {}).items()
        )
        # In a number, a few words are an exception. Many show that it holds bands, such as `20-50`.
        most = MANY if variable.kind == "number" and problem == UNLISTED else MOST
        most += (
            1 - sum(variable.levels.values()) if variable.has_rare_levels and variable.levels else 0
        )
        if recoded or (wrong >= MIN_CELL_COUNT and share >= most):
            what, remedy = REMEDIES[problem]
            known = f" In training it had {quoted(variable.levels)}." if variable.levels else ""
            stop_unless_accepted(
                name,
                f"{name!r} has {what} for {wrong:,} of {subjects:,} subjects"
                f"{f' at {site!r}' if site else ''}{f', such as {quoted(cells)}' if cells else ''}, "
                "so the whole column is in doubt",
                f"{known} {remedy.format(name=name)}".strip(),
                accept,
            )


def _require_usual_ranges(model: Model, examples: Examples, accept: tuple[str, ...]) -> None:
    """A column that lies mostly far outside its range holds a sentinel. A scale may have moved by one."""
    far = far_beyond(examples.arrays, model)
    inputs = examples.beside(examples.events.with_columns(far=far).drop_nulls("value"), "subject")
    columns = inputs.group_by("code").agg("value", pl.mean("far"), pl.n_unique("subject"))
    columns = columns.filter(
        pl.col("subject") >= MIN_ROWS, pl.col("code").is_in(list(model.scales))
    )
    for code, values, share in zip(
        *columns.sort("code").select("code", "value", "far"), strict=True
    ):
        quantiles, numbers = model.scales[code][0], values.to_numpy()
        low, high = quantiles[0], quantiles[-1]
        is_scale = 2 < len(quantiles) < MIN_ROWS and all(q.is_integer() for q in (low, high))
        moved = ((numbers < low).mean() >= MANY and numbers.max() < high) or (
            (numbers > high).mean() >= MANY and numbers.min() > low
        )
        if share >= MOST or (is_scale and moved):
            stop_unless_accepted(
                name_of(code),
                f"{name_of(code)!r} has values from {numbers.min():g} to {numbers.max():g}, and many "
                f"are outside its range in training, {low:.4g} to {high:.4g}",
                "List what stands for a missing value in data.missing, or recode it in data.levels.",
                accept,
            )


def _check_coverage(model: Model, examples: Examples) -> None:
    """Each large site apart, and the small ones together."""
    vocabulary, schema = model.vocabulary, model.schema
    rows = examples.rows.select("site", "subject").with_columns(
        **known_by_row(examples, vocabulary)._asdict()
    )
    foreign = (
        (pl.col("known").sum() == 0) & (pl.col("events").sum() >= MIN_ROWS) & (not schema.complete)
    )
    sites = rows.drop_nulls("site").group_by("site").agg(alone=(pl.len() >= MIN_ROWS) | foreign)
    large = sites.filter("alone")["site"].sort().to_list()
    parts = {f"Site {site!r}": pl.col("site") == site for site in large}
    parts["The rest of the data" if large else "The data"] = ~pl.col("site").is_in(large).fill_null(
        False
    )
    for name, condition in parts.items():
        if not (own := rows.filter(condition)).height:
            continue
        many = own.height >= MIN_ROWS
        found = coverage(
            examples.filter(condition), vocabulary, name, refuse=many or not schema.complete
        )
        if many and schema.complete and own["too_little"].sum() > MOST * own.height:
            raise InputError(
                f"{name} has almost none of the model's inputs in most of its stays. It lacks "
                f"{quoted(found.absent, 5)}. Map its codes in data.codes to those of the training data."
            )
        if found.absent_share >= 0.01:
            log.warning(
                f"{name} lacks {found.absent_share:.0%} of the model's input: "
                f"{quoted(found.absent, 5)}."
            )
        # Some training stays had a rare code too, so only an excess is worth a word.
        affected = own.filter("unknown")["subject"].n_unique()
        usual = min(1, max(1.5 * schema.unknown_share, 0.002))
        if affected and bdtrc(affected - 1, own["subject"].n_unique(), usual) < CHANCE:
            log.warning(
                f"{name} has {found.unknown_codes:,} codes or categories that the model does not "
                f"know. They are {found.unknown_share:.1%} of its inputs, and are ignored."
            )
