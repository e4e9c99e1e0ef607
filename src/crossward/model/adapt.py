"""An adapted model, and the record of how it was made."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.cohort.flow import NO_SITE
from crossward.data.schema import name_of
from crossward.errors import quoted
from crossward.evaluation.disclosure import describe
from crossward.fitting.adaptation import Adaptation, Crossed
from crossward.metrics.estimates import estimate
from crossward.model.model import Model
from crossward.model.overlap import sketch
from crossward.model.profile import Profile
from crossward.model.recalibrate import figures, local_rows, local_thresholds, with_record
from crossward.preprocessing.coverage import known_by_row
from crossward.progress import OnProgress

OF_THE_ORDER = ("auroc", "auprc", "concordance", "harrell")


def adapted(
    model: Model,
    wider: Model,
    examples: Examples,
    names: Collection[str],
    cautions: list[str],
    progress: OnProgress,
) -> Model:
    """`wider` is the same model, but able to read the site's new inputs, which the `examples` have."""
    site, logits = local_rows(model, examples, "adapt")
    adaptation = Adaptation(
        model.predictor, model.features, site, examples, logits, names, progress=progress
    )
    predictor, crossed = adaptation.predictor, adaptation.crossed()
    levels = {code: wider.schema.variables[code] for code in model.schema.variables}
    new = replace(
        model, predictor=predictor, schema=model.schema.model_copy(update={"variables": levels})
    )
    if adaptation.updates:
        new = _with_local_profile(replace(wider, predictor=predictor), model, adaptation)
    before, after, ranked = (figures(site, own) for own in (logits, *crossed))
    added = {*new.vocabulary.variables} - {*model.vocabulary.variables}
    record = {
        **describe(site.rows, site.judge),
        "fitted": "updates",
        "weights": adaptation.weights,
        "new_inputs": sorted(map(name_of, added)),
        "cautions": cautions + _seen_before(model, examples),
        "before": before,
        "after": after and ranked and after | {n: ranked[n] for n in OF_THE_ORDER if n in ranked},
        **(_judged(adaptation, crossed) if before else {}),
    }
    new = with_record(new, examples, logits, predictor.predict(examples).logits, record)
    return replace(
        new, about=new.about | {"thresholds": local_thresholds(site, crossed.calibrated)}
    )


def _with_local_profile(new: Model, old: Model, adaptation: Adaptation) -> Model:
    """From now on, data are compared with this site's. What held for the old predictor alone is dropped."""
    local = adaptation.local_features.vocabulary
    vocabulary = old.vocabulary.with_codes_of(local, local.share_of)
    features, examples = replace(old.features, vocabulary=vocabulary), adaptation.taught
    rows = examples.rows.with_columns(part=pl.lit("validation"), environment="site")
    profile = Profile.of(new.predictor, features, examples.with_rows(rows))
    unknown = known_by_row(examples.sample(), vocabulary).unknown.mean()
    schema = new.schema.for_model(
        vocabulary.variables, round(float(unknown), 3), old.schema.operand_scales
    )
    new = replace(
        new,
        features=features,
        schema=schema,
        profile=replace(profile, differences=old.profile.differences),
    )
    sketches = [*old.about.get("sketches", ()), sketch(new, examples)]
    return replace(
        new,
        about=old.about
        | {"choice": None, "strength": None, "ratios": None, "points": None, "sketches": sketches},
    )


def _seen_before(model: Model, examples: Examples) -> list[str]:
    taught = {
        site
        for record in model.recalibrations
        if any(record.get("weights", {}).values())
        for site in record["sites"]
    }
    if not (
        again := sorted(
            {*examples.rows["site"]} & {*taught, *model.about["trained_at"]} - {NO_SITE}
        )
    ):
        return []
    return [
        f"The old model has already learned from patients at {quoted(again)}. The figures hold only if "
        "none of those patients is among these."
    ]


def _judged(adaptation: Adaptation, crossed: Crossed) -> dict[str, Any]:
    """How each update ranks the patients, what the blend gains, and the curves before and after."""
    site, logits, outcome = adaptation.site, adaptation.logits, adaptation.site.judge
    subjects, (kept, influence) = site.sample(logits).subjects, site.discrimination(logits)
    value, own = site.discrimination(crossed.ranked)
    changes = zip(adaptation.names, np.moveaxis(adaptation.changes, -1, 0), strict=True)
    thresholds = outcome.thresholds(site.rows, ())
    return {
        "discrimination": {"before": kept, "after": value},
        "gain": estimate(
            value - kept, subjects.unweighted.error(own - influence), subjects.count - 1
        ),
        "alone": {name: site.discrimination(logits + change)[0] for name, change in changes},
        "curves": {
            when: outcome.curves(site.sample(own), thresholds)["curve"]
            for when, own in (("before", logits), ("after", crossed.calibrated))
        },
    }
