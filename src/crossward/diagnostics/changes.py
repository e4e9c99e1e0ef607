"""Which inputs of one site differ from the training data or from a baseline, in what way, and why."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy

from crossward.cohort.examples import Examples
from crossward.cohort.unit_clashes import clashes_with_model
from crossward.data.schema import STATIC_PREFIX, Scale, Schema
from crossward.evaluation.shapes import Change
from crossward.methods.registry import ADAPTED
from crossward.model.case_mix import due_to_case_mix, with_loadings
from crossward.model.model import Model
from crossward.preprocessing.site_stats import KEY, SHARES, measures, summarised
from crossward.preprocessing.vocabulary import Vocabulary
from crossward.settings import MIN_CELL_COUNT, SMALL_SAMPLE

PRACTICE, CASE_MIX, EITHER = "practice", "case mix", "practice or case mix"
# A change must be this large, as well as beyond chance. A share may instead triple or fall to a third.
SMALLEST = {"presence": 0.05, "category": 0.05, "count": np.log(1.15), "value": 0.15, "timing": 0.2}
SMALLEST_SHARE = 0.01
IGNORED, REFUSED = " The model ignores it.", " They get no prediction."
VANISHED = 0.1  # of its share in training


class Reference(NamedTuple):
    """What data are compared with. `where` names it, as in "in training"."""

    where: str
    vocabulary: Vocabulary
    scales: dict[str, Scale]
    schema: Schema
    measures: pl.DataFrame
    subjects: int

    @classmethod
    def of(cls, model: Model) -> "Reference":
        where = "when it was adapted" if model.predictor.method == ADAPTED else "in training"
        return cls(
            where,
            model.vocabulary,
            model.scales,
            model.schema,
            model.profile.measures,
            model.profile.subjects,
        )

    @classmethod
    def at_baseline(cls, examples: Examples, schema: Schema) -> "Reference":
        """The examples have one row a subject."""
        table = measures(examples, vocabulary := Vocabulary.fit(examples))
        usual = with_loadings(summarised(table, examples.rows["site"]), table, len(examples))
        return cls("at baseline", vocabulary, vocabulary.scale_of, schema, usual, len(examples))


def input_changes(usual: Reference, site: Examples, false_alarms: float) -> list[Change]:
    """`site` has one row a subject. `false_alarms` is the chance of any, if nothing changed."""
    vocabulary = usual.vocabulary
    units = dict(_other_units(usual, site))
    compared = _compared(
        usual.measures, summarised(measures(site, vocabulary), site.rows["site"]), len(site)
    )
    unknown = _unknown(usual, site)
    level = false_alarms / max(compared.height + unknown.height, 1)

    in_line = ~pl.col("variable").is_in(list(units))
    explained = due_to_case_mix(compared, in_line & (pl.col("n_new") >= SMALL_SAMPLE))
    flagged = compared.with_columns(explained=explained).filter(
        in_line, "large", pl.col("p") < level
    )
    found = [_found(name, "unit", PRACTICE, text) for name, text in units.items()]
    for (variable,), own in flagged.group_by("variable", maintain_order=True):
        found += _describe(
            usual, site, variable, {(r["aspect"], r["name"]): r for r in own.to_dicts()}
        )
    for code, share in unknown.filter(pl.col("p") < level).select("code", "mean_new").rows():
        if not any(code.startswith(f"{name} [") for name in units):
            known = usual.schema.variables.get(code.partition("=")[0])
            is_refused = (
                code.startswith(STATIC_PREFIX)
                and known
                and known.levels
                and not known.has_rare_levels
            )
            text = f"New: {share:.0%} of subjects have it.{REFUSED if is_refused else IGNORED}"
            found.append(_found(code, "new", PRACTICE, text))
    return found


def mean_p_value(change: Any, sd: Any, n: Any, other_n: Any) -> Any:
    """For a difference of means. Callers give the larger SD, which is cautious on skewed data."""
    error = np.maximum(sd, 1e-9) * np.sqrt(1 / n + 1 / other_n)
    return 2 * scipy.stats.t.sf(np.abs(change) / error, np.maximum(np.minimum(n, other_n) - 1, 1))


def _share_p_value(share: Any, n: Any, new_share: Any, new_n: Any) -> np.ndarray:
    """Fisher's exact test."""
    having = np.round(new_share * new_n)
    draws = scipy.stats.hypergeom(n + new_n, np.round(share * n) + having, new_n)
    return 2 * np.minimum(draws.cdf(having), draws.sf(having - 1))


def _compared(usual: pl.DataFrame, new: pl.DataFrame, rows: int) -> pl.DataFrame:
    having = new.filter(aspect="presence").select(
        "variable", having=(pl.col("mean") * rows).round()
    )
    is_share, old, now = pl.col("aspect").is_in(SHARES), pl.col("mean"), pl.col("mean_new")
    table = (
        usual.join(new, on=KEY, how="left", suffix="_new", maintain_order="left")
        .join(having, on="variable", how="left", maintain_order="left")
        .with_columns(
            pl.col("mean_new", "sd_new").fill_null(0),
            n_new=pl.when(aspect="presence")
            .then(rows)
            .when(is_share)
            .then("having")
            .otherwise("n_new"),
        )
        .filter(pl.min_horizontal("n", pl.col("n_new").fill_null(0)) >= SMALL_SAMPLE)
        .with_columns(change=now - old, sd=pl.max_horizontal("sd", "sd_new"))
    )
    shares, means = table.filter(is_share), table.filter(~is_share)
    p_shares = _share_p_value(*shares.select("mean", "n", "mean_new", "n_new").to_numpy().T)
    p_means = mean_p_value(*means.select("change", "sd", "n", "n_new").to_numpy().T)
    unit = pl.when(aspect="timing").then("sd").otherwise(1)
    lower, higher = pl.min_horizontal(old, now), pl.max_horizontal(old, now)
    large = pl.col("change").abs() >= unit * pl.col("aspect").replace_strict(
        SMALLEST, return_dtype=pl.Float64
    )
    return pl.concat([shares.with_columns(p=p_shares), means.with_columns(p=p_means)]).with_columns(
        large=large | (is_share & (higher >= 3 * lower) & (higher >= SMALLEST_SHARE))
    )


def _unknown(usual: Reference, site: Examples) -> pl.DataFrame:
    """An unknown code may have been just too rare in training, so it is tested against that."""
    vocabulary, trained = usual.vocabulary, usual.subjects
    codes = pl.concat(
        [
            vocabulary.named(site).select("row", "code"),
            site.recordings.select("row", code="modality"),
        ]
    )
    counts = (
        codes.filter(~pl.col("code").is_in([*vocabulary.codes, *vocabulary.modalities]))
        .group_by("code")
        .agg(mean_new=pl.col("row").n_unique() / len(site))
        .filter(pl.col("mean_new") >= max(SMALLEST_SHARE, MIN_CELL_COUNT / len(site)))
        .sort("mean_new", "code", descending=[True, False])
    )
    rare, share = min(1, MIN_CELL_COUNT / trained), counts["mean_new"].to_numpy()
    p = np.where(share > rare, _share_p_value(rare, trained, share, len(site)), 1.0)
    return counts.with_columns(p=p)


def _other_units(usual: Reference, site: Examples) -> Iterator[tuple[str, str]]:
    for clash in clashes_with_model(site, usual.scales, lone=not usual.schema.complete):
        yield (
            clash.code,
            f"In another unit: it looks like {clash.cause}.",
        )
    codes = (
        site.inputs.group_by("code")
        .agg(pl.col("row").n_unique())
        .filter(pl.col("row") >= MIN_CELL_COUNT)
    )
    for code in codes["code"].sort():
        name, _, unit = code.removesuffix("]").rpartition(" [")  # as the schema sets it apart
        if name in usual.schema.units and code not in usual.vocabulary.codes:
            wanted = usual.schema.units[name]
            yield (
                name,
                f"In {unit}, which cannot be converted to {wanted}. The model cannot use those values.",
            )


def _describe(
    usual: Reference, site: Examples, variable: str, flagged: dict[tuple[str, str], dict[str, Any]]
) -> Iterator[Change]:
    presence, count, timing, value = (
        flagged.get((a, "")) for a in ("presence", "count", "timing", "value")
    )
    static = variable.startswith(STATIC_PREFIX)
    if presence and presence["mean_new"] <= VANISHED * presence["mean"]:
        opening = "Nearly vanished" if presence["mean_new"] else "Absent"
        yield _found(variable, "absent", PRACTICE, f"{opening}: {_shares(presence, usual)}.")
        return
    habits = []
    if presence:
        habits.append(_shares(presence, usual))
    if count:
        habits.append(f"where measured, {np.exp(count['change']):.2g} times as often")
    if timing:
        way = "earlier" if timing["change"] > 0 else "later"
        habits.append(f"recorded {abs(timing['change']):.2g} hours {way} on average")
    if measured := [row for row in (presence, count, timing) if row]:
        cause = PRACTICE if static or any(_cause(row) != CASE_MIX for row in measured) else CASE_MIX
        text = "; ".join(habits)
        yield _found(
            variable,
            "rate" if presence or count else "timing",
            cause,
            f"{text[0].upper()}{text[1:]}.",
        )

    moves = [
        f"{name.removeprefix(variable + '=')}: {_shares(row, usual)}"
        for (aspect, name), row in flagged.items()
        if aspect == "category"
    ]
    if moves:
        yield _found(variable, "values", CASE_MIX if static else EITHER, "; ".join(moves[:3]) + ".")
    elif value:
        vocabulary = usual.vocabulary
        quantiles, levels = vocabulary.scales[vocabulary.codes.index(variable)]
        now, before = np.interp([value["mean_new"], value["mean"]], levels, quantiles)
        text = (
            f"Typically {now:.4g}, against {before:.4g} {usual.where} ({value['change']:+.2f} SD)."
        )
        yield _found(variable, "values", CASE_MIX if static else _cause(value), text)


def _cause(row: dict[str, Any]) -> str:
    if row["explained"] is None:
        return EITHER
    return CASE_MIX if abs(row["change"] - row["explained"]) < abs(row["change"]) / 2 else PRACTICE


def _shares(row: dict[str, Any], usual: Reference) -> str:
    def percent(share: float) -> str:
        return f"{share:.0%}" if share >= 0.1 or not share else f"{share:.1%}"

    having = round(row["mean_new"] * row["n_new"])
    now = f"{percent(row['mean_new'])} of subjects have it"
    if 0 < having < MIN_CELL_COUNT:
        now = f"fewer than {MIN_CELL_COUNT} subjects have it"
    elif 0 < row["n_new"] - having < MIN_CELL_COUNT:
        now = "nearly all subjects have it"
    return f"{now}, against {percent(row['mean'])} {usual.where}"


def _found(variable: str, kind: str, cause: str, text: str) -> Change:
    return Change(variable=variable, kind=kind, cause=cause, text=text)
