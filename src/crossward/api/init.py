"""`crossward init`: a first study file, with a DECIDE comment wherever only the user can know."""

import itertools
import os
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from crossward.api.guess_task import Guess, candidates, guesses
from crossward.arguments import type_checked
from crossward.cohort.build import cohort_flow
from crossward.cohort.settings import CohortSettings, Task
from crossward.cohort.values import outcome_of
from crossward.data.layout import guess_layout, recognise, table_folders
from crossward.data.parsing.names import header_key
from crossward.data.read import read_records, separate_sources
from crossward.data.records import Records
from crossward.data.settings import STAY_COLUMNS, DataSettings
from crossward.data.sql.warehouse import Warehouse
from crossward.errors import AmbiguousInput, InputError
from crossward.outputs import staged
from crossward.settings import MIN_CELL_COUNT, validated

# Only a name that says "known on arrival" makes a feature. Any other column is the user's call.
KNOWN_ON_ARRIVAL = (
    "age age_at_admission sex gender height weight bmi admission_type "
    "admission_location admission_source admitted_from"
).split()
SOUNDS_LATE = (
    r"death|died|dead|dod|mort|expire|surviv|outcome|label|target|readmi|discharg|"
    r"disch|length|los$|_end$|onset|status|true_risk|follow|last_contact|^(y|time|event)$|cens"
)
SEPSIS = {"kind": "deterioration", "events": ["sepsis_onset"], "predict_at": "12h", "gap": "6h"}
# What a reader may need to be told: a value to try so that the rest can be drafted, and the question.
QUESTIONS = {
    "time_unit": ("hours", "Times are numbers. Are they minutes, hours, days, months or years?"),
    "date_order": ("dmy", "Day and month could be swapped. Is the order dmy, mdy or ymd?"),
    "timezone": (
        "UTC",
        "Some times have a UTC offset and some do not. In which zone are the others?",
    ),
    "midnight": ("unknown", "Many times are 00:00. Are they exact, or is their hour unknown?"),
    "decimal": (".", "Is the decimal mark '.' or ','?"),
}
MOST_SITES, MOST_CANDIDATES = 10, 30


@type_checked
def init(
    path: str | Path | None = None,
    out: str | Path = "study.yaml",
    *,
    url_from: str | None = None,
    schema: str | Sequence[str] | None = None,
) -> Path:
    """Look at the data, and write a commented study file. An existing file is never replaced.

    For a database server, `url_from` names the environment variable that holds its URL.
    """
    if (out := Path(out)).exists():
        raise InputError(f"{out} exists, so it will not be replaced. Choose another --out.")
    if (path is None) == (url_from is None):
        raise InputError("Give either the data's path, or for a database server --url-from.")
    database = {key: own for key, own in (("url_from", url_from), ("schema", schema)) if own}
    where = {"database": database} if database else {}
    data = validated(DataSettings, where | {"path": path or out.parent}, "init")
    warehouse = Warehouse.of(data.model_copy(update={"path": (path := data.path.resolve())}))
    format_ = recognise(path, warehouse)
    places = table_folders(path) if format_ == "tables" and not warehouse else [path]
    drafts = [_Draft(place, format_, where, warehouse) for place in places]
    draft = next((draft for draft in drafts if draft.guess), drafts[0])
    with staged(out) as new:
        new.write_text(draft.text(out.resolve().parent), encoding="utf-8")
    return out


class _Draft:
    def __init__(
        self, path: Path, format_: str, where: dict[str, Any], warehouse: Warehouse | None
    ) -> None:
        self.path, self.format = path, format_
        self.layout, self.unread = (
            guess_layout(path, warehouse) if format_ == "tables" else ({}, [])
        )
        self.layout = where | self.layout
        self.open: dict[str, str] = {}
        self.sources = self._read()
        self.columns = self.sources[0].columns
        self.guess, self.cohort = self._first_task_that_works()

    def _read(self, **more: str) -> list[Records]:
        """Only the stays. What they leave ambiguous is guessed here, but never in the study file."""
        data = DataSettings.model_validate(
            {"format": self.format, "path": self.path} | self.layout | self.open | more
        )
        try:
            sources = [read_records(source, None) for source in separate_sources([data])]
            for columns, name in itertools.product(
                (s.columns for s in sources), ("end", "death_time")
            ):
                if columns.has(name):
                    columns.times(name, "data")
            return sources
        except AmbiguousInput as error:
            if error.key in self.open:
                raise
            self.open[error.key] = QUESTIONS[error.key][0]
            return self._read(**more)

    def _first_task_that_works(self) -> tuple[Guess | None, pl.DataFrame]:
        stays = pl.concat(records.stays.select("site") for records in self.sources)
        if self.format == "physionet2019":
            return Guess(SEPSIS), stays
        for guess in guesses(self.sources[0], self.format):
            with suppress(InputError):
                task, unit = Task.model_validate(guess.task), guess.time_unit
                lacks_unit = unit is not None and not self.sources[0].data.time_unit
                sources = self._read(time_unit=unit or "days") if lacks_unit else self.sources
                flow = cohort_flow(sources, CohortSettings(task=task))
                outcome, rows = outcome_of(flow.points.filter(pl.col("excluded").is_null()), task)
                # The horizon is the user's to choose, so any event counts.
                counted = (
                    rows.with_columns(label=pl.col("cause").eq(1).cast(int)) if task.event else rows
                )
                if min(outcome.rows_by_stratum(counted)) >= 2 * MIN_CELL_COUNT:
                    if lacks_unit:
                        (self.layout if unit else self.open)["time_unit"] = unit or "days"
                    return guess, rows
        return None, stays

    def text(self, folder: Path) -> str:
        name = self.sources[0].data.title if len(self.sources) == 1 else self.path.resolve().name
        is_server = "url_from" in self.layout.get("database", ())
        path = {} if is_server else {"path": os.path.relpath(self.path, folder)}
        lines = [
            _comment("A first study. Settle each DECIDE, then run `crossward check` on this file."),
            _keys({"name": name}),
            "data:",
            _keys({"format": self.format} | path | self.layout, 2),
            *self._about_the_data(),
            *self._static(),
            *self._task(),
            _comment(
                "DECIDE: who belongs in the study? For example:\ninclude: "
                "{adult: {where: age >= 18, if_unknown: exclude}}"
            ),
            *self._hold_out(),
            _comment(
                "To compare with the score in use, and to check fairness:\ncompare: {current: "
                "its_column}\nsubgroups: [sex, age]"
            ),
        ]
        return "\n".join(lines) + "\n"

    def _about_the_data(self) -> list[str]:
        notes = [f"DECIDE: {QUESTIONS[key][1]}\n{key}:" for key in self.open]
        if self.layout.get("columns"):
            notes.append("DECIDE: `columns` was guessed from the names. Check it.")
        if not self.columns.has("subject_id"):
            notes.append("DECIDE: there is no patient id, so each row is taken as one patient.")
        if any("wide" in entry for entry in self.layout.get("events", [])):
            notes.append(
                "DECIDE: every column of a `wide` table is an input. List "
                "under `ignore` any that was filled in later."
            )
        if self.unread:
            notes.append(f"DECIDE: these tables are not read: {', '.join(self.unread)}")
        if self.format in ("mimic4", "eicu", "omop", "meds"):
            notes.append(
                "DECIDE: is a stay the time in hospital or in the ICU?\nstay: "
                f"{self.sources[0].data.stay or 'hospital'}"
            )
        if self.format in ("mimic4", "eicu"):
            notes.append(
                "To fit a full database on a laptop, read only the common "
                "vital signs and tests:\nonly: dictionary"
            )
        return [_comment(note, 2) for note in notes]

    def _static(self) -> list[str]:
        ours = {*STAY_COLUMNS, *map(header_key, self.layout.get("columns", {}).values())}
        names = [name for name in self.columns.table.columns if header_key(name) not in ours]
        outcomes = [
            *self.sources[0].outcome_columns,
            *(self.guess.task.values() if self.guess else ()),
        ]
        late = [n for n in names if re.search(SOUNDS_LATE, header_key(n)) or n in outcomes]
        safe = [
            n
            for n in names
            if header_key(n) in KNOWN_ON_ARRIVAL
            and n not in late
            and all(s.columns.has(n) for s in self.sources)
        ]
        lines = [_keys({"static": safe}, 2)]
        if others := [name for name in names if name not in late + safe]:
            lines.append(
                _comment(
                    "DECIDE: add one of these only if it is known by the "
                    f"prediction time: {', '.join(others)}",
                    2,
                )
            )
        if late:
            lines.append(
                _comment(
                    f"These may hold the outcome, or be known only later: {', '.join(late)}", 2
                )
            )
        return lines

    def _task(self) -> list[str]:
        found = candidates(self.columns)[:MOST_CANDIDATES] if self.format == "tables" else []
        others = [
            _comment(f"These columns have two values, and could be the outcome: {', '.join(found)}")
        ] * bool(found)
        if self.guess:
            return [
                _comment(f"DECIDE: {self.guess.question}"),
                *others,
                "task:",
                _keys(self.guess.task, 2),
            ]
        example = (
            "task:\n  kind: column\n  label: status = 'Expired'"
            + "\n  predict_at: 24h" * self.sources[0].is_timed
        )
        return [
            *others,
            _comment(
                f"DECIDE: no outcome with enough cases was found. Say what to predict, as in:\n{example}"
            ),
        ]

    def _hold_out(self) -> list[str]:
        sites = self.cohort["site"].drop_nulls().n_unique()
        if sites < 2:
            return [
                _comment(
                    "DECIDE: there is one site. Hold out a unit, a pathway "
                    "or `year` to test at an unseen one."
                ),
                "hold_out: none",
            ]
        lines = ["hold_out: site", *(["folds: 5"] if sites > MOST_SITES else [])]
        if sites == 2:
            lines.append(
                _comment(
                    "DECIDE: one site is left to train on. Name its units or "
                    "years as environments:\nenvironment: unit"
                )
            )
        return lines


def _keys(keys: dict[str, Any], indent: int = 0) -> str:
    def dumped(key: str, value: Any) -> str:
        flow = None if isinstance(value, dict | list) else False
        return yaml.safe_dump(
            {key: value}, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=96
        )

    return textwrap.indent("".join(dumped(*item) for item in keys.items()), " " * indent).rstrip()


def _comment(text: str, indent: int = 0) -> str:
    """Every line is marked, so a line break in a column's name cannot start a key."""
    text = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    lines = [
        part
        for line in text.splitlines()
        for part in textwrap.wrap(line, 96 - indent, break_on_hyphens=False)
    ]
    return "\n".join(f"{' ' * indent}# {line}" for line in lines)
