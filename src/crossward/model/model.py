"""A model folder: JSON, safetensors, LightGBM text and a card. Nothing in it is a pickle."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from crossward.arguments import type_checked
from crossward.cohort.examples import ELAPSED
from crossward.cohort.settings import Every, Timing
from crossward.data.parsing.files import write_csv
from crossward.data.schema import STATIC_PREFIX, Scale, Schema, Variable
from crossward.errors import InputError
from crossward.evaluation.results import Results
from crossward.extensions import require_packages
from crossward.fitting.predictors import Calibrated
from crossward.metrics.site_prior import SitePrior
from crossward.model import printed
from crossward.model.inputs import InputDefinitions
from crossward.model.live import description
from crossward.model.live.shapes import Answer
from crossward.model.old_formats import from_format_1
from crossward.model.points import by_total
from crossward.model.profile import Profile
from crossward.model.usual_ranges import WELL_KNOWN, usual_range
from crossward.outcomes.base import Outcome
from crossward.outputs import checksum, files_under, in_notebook, jsonable, require_ours, staged
from crossward.preprocessing.features import Features
from crossward.preprocessing.vocabulary import Vocabulary

if TYPE_CHECKING:
    from crossward.model.live.scorer import Scorer

FORMAT = "crossward-model"
FORMAT_VERSION = 2
INDEX, PROFILE, CARD = "model.json", "profile.json", "model_card.html"
EQUATION, RATIOS = "equation.csv", "odds_ratios.csv"
ADAPTATION = "adaptation.html"
FOR_PEOPLE = (
    CARD,
    EQUATION,
    RATIOS,
    ADAPTATION,
)  # which they may edit, and which loading does not read


@dataclass(frozen=True, repr=False)
class Model:
    """A predictor, with all that is needed to give new stays the same inputs.

    `about` has its outcome, training sites and external scores. `folder` is where it was loaded from.
    """

    predictor: Calibrated
    features: Features
    timing: Timing
    inputs: InputDefinitions
    schema: Schema
    profile: Profile
    about: dict[str, Any]
    recalibrations: tuple[dict[str, Any], ...] = ()
    folder: Path | None = None

    def __repr__(self) -> str:
        return f"<crossward model: {self.predictor.method}, for {self.about['outcome']}>"

    def _repr_html_(self) -> str:
        return in_notebook(self.card())

    @property
    def vocabulary(self) -> Vocabulary:
        return self.features.vocabulary

    @property
    def outcome(self) -> Outcome:
        return self.features.outcome

    @cached_property
    def id(self) -> str:
        """The same for any copy of the model, and another once it is recalibrated or adapted."""
        members = [(weight, one.method, one.calibrator) for weight, one in self.predictor.members]
        sizes = [f"{size:.5g}" for size in self.profile.parts["both_size"]]
        what = [self.about["outcome"], self.timing.in_words, self.vocabulary.digest, members, sizes]
        return f"cw-{_digest(what)[:16]}"

    @property
    def prior(self) -> SitePrior:
        """For a new site's intercept and slope. It is the default where too few sites taught it."""
        return SitePrior(*self.about.get("prior") or ())

    @property
    def slope(self) -> float:
        """From the parts that the profile has, to those of the calibrated prediction."""
        return self.predictor.calibrator.along(self.outcome.direction).slope

    @cached_property
    def usual_ranges(self) -> dict[str, tuple[float, float]]:
        """A value outside its code's range gets a note."""
        shares, units = self.vocabulary.share_of, self.schema.units
        return {
            code: usual_range(code, quantiles, units.get(code, ""))
            for code, (quantiles, _) in self.scales.items()
            if len(quantiles) > 1 and shares.get(code, 1) * self.profile.subjects >= WELL_KNOWN
        }

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """How each numeric input was spread in training, and each column that one is derived from."""
        return self.vocabulary.scale_of | self.schema.operand_scales

    @cached_property
    def _scorer(self) -> "Scorer":
        from crossward.model.live.scorer import Scorer  # which needs this class

        return Scorer(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if name != "_scorer"}

    def score(self, record: Mapping[str, Any], *, explain: bool = False) -> Answer:
        """One stay's status, risk and notes, as `predict` would give them. Any thread may call it.

        The record has `stay`, `events`, and optionally `at`, the present. `explain` adds `contributions`.
        """
        return self._scorer.score(record, explain=explain)

    def record_schema(self) -> dict[str, Any]:
        """The JSON Schema of what `score` takes."""
        return description.record_schema(self, self._scorer.reader)

    def example_record(self) -> dict[str, Any]:
        """A made-up record that `score` takes."""
        return description.example_record(self, self._scorer.reader)

    def explain(self) -> pl.DataFrame:
        """Each variable's mean part in a risk, in log odds or the outcome's like, the largest first.

        `importance` is the whole part. `values` and `measuring` are the parts of its values and of
        its being measured at all. `between_sites` says how it differs between the training sites.
        """
        slope, differences = self.slope, self.profile.differences
        parts = self.profile.parts
        return parts.select(
            variable=pl.col("variable").str.strip_prefix(STATIC_PREFIX),
            importance=slope * pl.col("both_size"),
            values=slope * pl.col("values_size"),
            measuring=slope * pl.col("measuring_size"),
            between_sites=pl.Series(
                ["; ".join(differences.get(name, [])) for name in parts["variable"]],
                dtype=pl.String,
            ),
        ).sort("importance", "variable", descending=[True, False])

    def equation(self) -> pl.DataFrame:
        """A table that gives exactly this model's predictions, in the inputs' own units."""
        if (rows := printed.equation_rows(self.predictor, self.schema)) is None:
            raise InputError(
                "This model is no equation. Train one with the method additive, or with logistic and "
                "`logistic: {ridge: 0}`."
            )
        return printed.equation_frame(rows, self.outcome)

    def odds_ratios(self) -> pl.DataFrame:
        """Each input's odds ratio, or its like for another outcome, with a 95% interval."""
        if not (rows := self._ratios()):
            raise InputError("This model has no odds ratios. Train one with the method logistic.")
        table = (
            pl.DataFrame(rows)
            .fill_nan(None)
            .with_columns(penalised=self.about["ratios"]["penalised"])
        )
        return table if self.outcome.key == "class" else table.drop("output")

    def _ratios(self) -> list[dict[str, Any]]:
        ratios = self.about.get("ratios")
        return (
            list(printed.ratio_rows(ratios, self.predictor, self.outcome, self.schema))
            if ratios
            else []
        )

    def facts(self) -> dict[str, Any]:
        """What the card and the report say of the model."""
        about, outcome = self.about, self.outcome
        points = about.get("points")
        return jsonable(
            {
                key: value
                for key, value in about.items()
                if key not in ("trained_at", "outcome_name", "sketches")
            }
            | {
                "id": self.id,
                "method": self.predictor.method,
                "outcome": about.get("outcome_name", about["outcome"]),
                **{
                    n: getattr(outcome, n)
                    for n in ("kind", "noun", "part_unit", "formula", "logit_names", "ratio_name")
                },
                "direction": np.atleast_1d(outcome.direction).tolist(),
                "fits": len(printed.counted(self.predictor)),
                "timing": self.timing.in_words,
                "lookback": self.timing.model_dump(mode="json")["lookback"],
                "repeats": isinstance(self.timing.predict_at, Every) or ELAPSED in self.scales,
                "inputs": self._inputs(),
                "explanation": self.explain().to_dicts(),
                "recalibrations": self.recalibrations,
                "equation": printed.equation_rows(self.predictor, self.schema),
                "points": points
                and points | {"by_total": by_total(points, self.predictor, outcome)},
                "ratios": about.get("ratios") and about["ratios"] | {"rows": self._ratios()},
            }
        )

    def _inputs(self) -> list[dict[str, Any]]:
        shares = self.profile.measures.filter(aspect="presence").sort(
            "mean", "variable", descending=[True, False]
        )
        inputs = []
        for code, share in shares.select("variable", "mean").rows():
            name, variable = (
                code.removeprefix(STATIC_PREFIX),
                self.schema.variables.get(code, Variable()),
            )
            quantiles = (
                self.scales[code][0] if code in self.scales and variable.kind == "number" else None
            )
            inputs.append(
                {
                    "name": name,
                    "unit": variable.unit,
                    "definition": self.inputs.derive.get(name, ""),
                    "static": code.startswith(STATIC_PREFIX),
                    "share": share,
                    "levels": sorted(variable.levels or ()),
                    "range": quantiles and [quantiles[0], quantiles[-1]],
                    "possible": variable.possible,
                    "direction": self.profile.directions.get(code, ""),
                }
            )
        return inputs

    def card(self) -> str:
        """The model card, as a page of HTML."""
        return self._page("card")

    def _page(self, name: str) -> str:
        from crossward.report.page import render  # which loads Matplotlib

        return render(name, Results.of(name, model=self.facts()))

    @type_checked
    def save(self, folder: str | Path) -> None:
        require_replaceable(folder := Path(folder))
        with staged(folder.resolve()) as new:
            new.mkdir()
            self.features.save(new, portable=True)
            self.predictor.save(new)
            (new / PROFILE).write_text(json.dumps(self.profile.to_json()), encoding="utf-8")
            (new / CARD).write_text(self.card(), encoding="utf-8")
            if self.recalibrations and "weights" in self.recalibrations[-1]:
                (new / ADAPTATION).write_text(self._page("adapt"), encoding="utf-8")
            if printed.sole_equation(self.predictor):
                write_csv(self.equation(), new / EQUATION)
            if self._ratios():
                write_csv(self.odds_ratios(), new / RATIOS)
            index = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "crossward": version("crossward"),
                "method": self.predictor.method,
                "timing": self.timing.model_dump(mode="json"),
                "inputs": self.inputs.model_dump(mode="json"),
                "schema": self.schema.model_dump(mode="json", exclude_defaults=True),
                "about": jsonable(self.about),
                "recalibrations": jsonable(self.recalibrations),
                "files": {
                    file.relative_to(new).as_posix(): checksum(file) for file in files_under(new)
                },
            }
            index["checksum"] = _digest(index)
            (new / INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")

    @classmethod
    @type_checked
    def load(cls, folder: str | Path, device: str = "auto") -> "Model":
        if (index := _index(folder := Path(folder))) is None:
            raise InputError(
                f"{folder} is not a crossward model, or is damaged: it has no readable {INDEX}. Give "
                "the folder that `train` wrote, or model/ under the output of `run`."
            )
        if index.get("format_version") not in (1, FORMAT_VERSION):
            raise InputError(
                f"{folder} has model format {index.get('format_version')}, and this crossward reads "
                f"formats up to {FORMAT_VERSION}. Upgrade crossward."
            )
        if index.pop("checksum", None) != _digest(index):
            raise InputError(f"{folder / INDEX} is damaged or was edited. Copy the model again.")
        for name, expected in index["files"].items():
            if name not in FOR_PEOPLE and not (
                (folder / name).is_file() and checksum(folder / name) == expected
            ):
                raise InputError(f"{folder / name} is missing or damaged. Copy the model again.")
        require_packages(index["about"].get("packages", {}), folder)
        features = Features.load(folder, portable=True)
        if index["format_version"] == 1:
            index = from_format_1(index, folder, features.vocabulary)
        return cls(
            Calibrated.load(folder, features, device),
            features,
            Timing.model_validate(index["timing"]),
            InputDefinitions.model_validate(index["inputs"]),
            Schema.model_validate(index["schema"]),
            Profile.from_json(json.loads((folder / PROFILE).read_bytes())),
            index["about"],
            tuple(index["recalibrations"]),
            folder,
        )


def require_replaceable(folder: Path) -> None:
    """A model may replace only nothing, an empty folder or another model."""
    if (folder := folder.resolve()) == Path.cwd():
        raise InputError(
            "A model needs a folder of its own, not the current one. Name it in --out."
        )
    ours = {INDEX: None} | (index.get("files") or {}) if (index := _index(folder)) else {}

    def is_ours(file: Path) -> bool:
        name = file.relative_to(folder).as_posix()
        # People add to a card, and their words must not be lost.
        return name in ours and (name not in FOR_PEOPLE or checksum(file) == ours[name])

    require_ours(folder, is_ours, "crossward as part of a model")


def _digest(index: Any) -> str:
    return hashlib.sha256(json.dumps(index, sort_keys=True).encode()).hexdigest()


def _index(folder: Path) -> dict[str, Any] | None:
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except (OSError, ValueError):
        return None
    return index if isinstance(index, dict) and index.get("format") == FORMAT else None


ModelLike = Model | str | Path


def as_model(model: ModelLike, device: str = "auto") -> Model:
    return model if isinstance(model, Model) else Model.load(model, device)
