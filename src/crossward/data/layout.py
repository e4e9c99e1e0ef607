"""Guessing a data set's format, and which of its tables are the stays and the events."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from crossward.data.formats.database import tables_under
from crossward.data.formats.fhir_export import fhir_files, resources
from crossward.data.formats.tables import without_repeats
from crossward.data.ledger import Account
from crossward.data.parsing.cells import TRUTH, as_text
from crossward.data.parsing.files import read_batches, table_name
from crossward.data.parsing.ids import looks_like_subjects
from crossward.data.parsing.names import LOOKALIKES, header_key, lookalikes
from crossward.data.parsing.times import looks_like_times
from crossward.data.settings import EVENT_COLUMNS
from crossward.data.sql.table import SqlTable
from crossward.data.sql.warehouse import Warehouse
from crossward.errors import InputError, quoted

# Other names for our columns, the likeliest first.
ALIASES = {
    "subject_id": "patient_id patient_nbr patientid person_id mrn pid record_id patient subject id record",
    "stay_id": "encounter_id admission_id hadm_id visit_id episode_id icustay_id encounter",
    "site": "hospital hospital_id site_id centre center facility institution redcap_data_access_group",
    "start": "admittime admitted admission_time admit_time admission_date admit_date intime admission",
    "end": "dischtime discharged discharge_time discharge_date outtime discharge",
    "death_time": "deathtime time_of_death date_of_death death_date dod",
    "died": "hospital_expire_flag in_hospital_death hospital_death hospital_mortality",
    "time": "charttime timestamp datetime date_time event_time measured_at taken_at sample_time date",
    "result_time": "storetime resulted resulted_at reported_at",
    "code": "itemid variable parameter test test_name measurement item concept",
    "value": "valuenum result result_value numeric_value",
    "unit": "units uom valueuom",
}
OF_STAYS = ("subject_id", "stay_id", "site", "start", "end", "death_time", "died")
# Words in the name of a column of sites, the likeliest first.
SITE_WORDS = (
    r"site|hosp|cent(er|re)|facilit|clinic(?!al)|institut",
    "country|nation",
    r"^reg(ion|l?$|_)",
    "study|trial|cohort",
)
NOT_A_SITE = (
    r"days|los|length|stays?$|count$|^n_|^num|prior|previous|death|died|mort|outcome|disch|disposition|type|size|beds"
    r"|tumou?r|infect|surg|injur|lesion|primary|birth|ascites|parasit|arm|county|area"
)
MOST_SITES, FEWEST_AT_A_SITE = 2000, 10  # on average
MOST_TABLES, ROWS_TO_SEE = 200, 20_000  # of a database
MIMIC_TABLES = {"labevents", "icustays", "d_labitems", "diagnoses_icd"}
EICU_TABLES = {"vitalperiodic", "vitalaperiodic", "apacheapsvar", "lab", "hospital"}


def recognise(path: Path, warehouse: Warehouse | None = None) -> str:
    if warehouse:
        return _by_tables(warehouse.tables.keys()) or "tables"
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of exports, or one table.")
    if any((path / "data").rglob("*.parquet")) and (path / "metadata").is_dir():
        return "meds"
    if found := _by_tables(tables_under(path).keys()):
        return found
    if any(path.glob("set-?/[0-9]*.txt")):
        return "physionet2012"
    if any(path.glob("*/p*.psv")) or any(path.glob("p*.psv")):
        return "physionet2019"
    if next(resources(fhir_files(path), ("Patient", "Encounter")), None):
        return "fhir"
    return "tables"


def _by_tables(names: Set[str]) -> str | None:
    if {"person", "visit_occurrence"} <= names:
        return "omop"
    if "admissions" in names and names & MIMIC_TABLES:
        return "mimic4"
    return "eicu" if "patient" in names and names & EICU_TABLES else None


@dataclass(frozen=True)
class Table:
    path: Path | SqlTable
    head: pl.DataFrame
    found: dict[str, str]

    @property
    def title(self) -> str | None:
        return table_name(self.path) if isinstance(self.path, Path) else self.path.name.lower()

    def mapping(self, ours: tuple[str, ...]) -> dict[str, str]:
        return {
            n: self.found[n] for n in ours if n in self.found and header_key(self.found[n]) != n
        }


def table_folders(path: Path) -> list[Path]:
    """Each place that may be a data set: where tables lie, or the parent of several such folders."""
    if path.is_file() or any(map(table_name, path.iterdir())):
        return [path]
    leaves = sorted(
        {p.parent for depth in ("*/*", "*/*/*") for p in path.glob(depth) if table_name(p)}
    )
    if not leaves:
        raise InputError(
            f"{path} holds no format that crossward knows, and no CSV, xlsx or Parquet table."
        )
    return sorted({leaf.parent for leaf in leaves})


def guess_layout(
    path: Path, warehouse: Warehouse | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The keys of a `data` section, and the names of the tables that it leaves out."""
    if warehouse:
        if (
            not 0
            < len(found := [table for own in warehouse.tables.values() for table in own])
            <= MOST_TABLES
        ):
            raise InputError(
                f"{warehouse.name} has {len(found):,} tables, and `init` looks at 1 to {MOST_TABLES}. "
                f"Choose a --schema, or write the study file yourself.{warehouse.hint}"
            )
        return _layout(found, warehouse.name)
    if path.is_file():
        return {"columns": _with_site(_stays([_table(path)], str(path))).mapping(OF_STAYS)}, []
    files = sorted(filter(table_name, path.iterdir()))
    if not files:  # a folder for each hospital, of which the first stands for all
        return guess_layout(
            min(p for p in path.iterdir() if p.is_dir() and any(map(table_name, p.iterdir())))
        )
    return _layout(files, str(path))


def _layout(files: Sequence[Path | SqlTable], path: str) -> tuple[dict[str, Any], list[str]]:
    tables, unread = [], []
    for file in files:
        try:
            tables.append(_table(file))
        except InputError:
            unread.append(file)
    if not tables:
        _table(files[0])
    stays = _stays(tables, path)
    stays = _with_site(stays) if len(tables) == 1 else stays
    keys: dict[str, Any] = {
        "stays": stays.path.name,
        "columns": stays.mapping(OF_STAYS),
        "events": [],
        "join": [],
    }
    key = stays.found.get("stay_id") or stays.found.get("subject_id")
    alike = [t for t in tables if t.head.columns == stays.head.columns]
    for table in (t for t in tables if t not in alike and t.title != "recordings"):
        if "time" in table.found and "subject_id" in table.found and not _has_outcome(table):
            mapping = table.mapping(EVENT_COLUMNS)
            own = {n: name for n, name in mapping.items() if keys["columns"].get(n) != name}
            columns = {"columns": own} if own else {}
            wide = {} if "code" in table.found else {"wide": "*"}
            keys["events"].append({"file": table.path.name} | columns | wide)
        elif key and _adds_to(table, stays, key):
            keys["join"].append({"file": table.path.name, "by": key})
        else:
            unread.append(table.path)
    if isinstance(stays.path, SqlTable):
        unread += [table.path for table in alike if table is not stays]
    elif len(alike) > 1:
        keys = _with_wildcards(keys, [table.path.name for table in alike])
    return {name: value for name, value in keys.items() if value}, [file.name for file in unread]


def _table(path: Path | SqlTable) -> Table:
    head = next(read_batches(path)) if isinstance(path, Path) else path.head(ROWS_TO_SEE)
    if head.is_empty():
        raise InputError(f"{path} has no rows.")
    keys = {header_key(name): name for name in head.columns}
    rows = without_repeats(head, Account(path.name))
    # An id is never blank, and a column of times holds no words.
    ids = {key: name for key, name in keys.items() if not rows[name].has_nulls()}
    found = {
        ours: names[alias]
        for ours, others in ALIASES.items()
        for alias in reversed([ours, *others.split()])
        if alias in (names := ids if ours == "subject_id" else keys)
    }
    for ours in LOOKALIKES:
        alike = [n for n in lookalikes(head.columns, ours) if n not in found.values()]
        alike = [n for n in alike if ours in ("value", "unit") or looks_like_times(head[n])]
        if alike:
            found.setdefault(ours, alike[0])
    if "stay_id" in found:
        found.setdefault("subject_id", found["stay_id"])
    for name in ids.values():
        if looks_like_subjects(rows[name]):
            found.setdefault("subject_id", name)
    return Table(path, head, found)


def _with_site(table: Table) -> Table:
    """By a column's name, or else because the file is sorted by it, as pooled studies are."""
    if "site" in table.found:
        return table
    head, fitting = table.head, []
    for cells in (
        c for c in head if c.name not in table.found.values() and not c.dtype.is_nested()
    ):
        text = as_text(cells).drop_nulls()
        is_measure = (
            text.str.contains(r"^-?\d*[.,]\d+$").any()
            or text.str.to_lowercase().is_in(list(TRUTH)).all()
        )
        has_groups = 2 <= text.n_unique() <= min(MOST_SITES, head.height / FEWEST_AT_A_SITE)
        if (
            has_groups
            and len(text) > 0.9 * head.height
            and not is_measure
            and not looks_like_times(cells)
        ):
            fitting.append(text)
    named = [
        text
        for words in SITE_WORDS
        for text in fitting
        if re.search(words, header_key(text.name))
        and not re.search(NOT_A_SITE, header_key(text.name))
    ]
    in_runs = [
        text
        for text in fitting
        if len(text.rle()) == text.n_unique() > 2
        and text.cast(pl.Float64, strict=False).has_nulls()
    ]
    likeliest = next(iter(named + sorted(in_runs, key=lambda text: -text.n_unique())), None)
    return (
        table if likeliest is None else replace(table, found=table.found | {"site": likeliest.name})
    )


def _adds_to(table: Table, stays: Table, key: str) -> bool:
    """Whether the table has one row for each `key`, and columns that the stays lack."""
    if key not in table.head.columns or not table.head[key].is_unique().all():
        return False
    # A table with mostly the same columns holds other patients, whose ids may match by chance.
    shared = {*map(header_key, table.head.columns)} & {*map(header_key, stays.head.columns)}
    return len(shared) <= max(2, table.head.width / 2)


def _has_outcome(table: Table) -> bool:
    return any(
        header_key(name) in ("label", "outcome", "boolean_value") for name in table.head.columns
    )


def _stays(tables: list[Table], path: str) -> Table:
    def fit(table: Table) -> tuple[bool, bool, int, int]:
        is_events = "time" in table.found and "start" not in table.found
        return (
            table.title == "stays",
            not is_events,
            len(table.found.keys() & OF_STAYS),
            table.head.width,
        )

    with_ids = [table for table in tables if "subject_id" in table.found]
    if not with_ids and len({tuple(table.head.columns) for table in tables}) == 1:
        return tables[0]  # each row is a subject
    if not with_ids:
        raise InputError(
            f"No table in {path} has a column that looks like a patient's id. Call it subject_id. "
            f"{tables[0].path.name} has {quoted(tables[0].head.columns)}."
        )
    return max(with_ids, key=fit)


def _with_wildcards(keys: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """With a file for each hospital, the part of the name that differs becomes `*`."""
    words = [re.split(r"([_\-. ])", name) for name in names]
    differing = [n for n, parts in enumerate(zip(*words, strict=False)) if len(set(parts)) > 1]
    if len(differing) != 1 or len(set(map(len, words))) > 1:
        raise InputError(
            f"{quoted(names)} all look like stays tables. Give them names that differ in one word, "
            "such as stays_north.csv, or put each hospital in a folder of its own."
        )
    hospitals = {parts[differing[0]] for parts in words}

    def general(name: str) -> str:
        return "".join("*" if part in hospitals else part for part in re.split(r"([_\-. ])", name))

    keys = keys | {"stays": general(keys["stays"])}
    for key in ("events", "join"):
        entries = [entry | {"file": general(entry["file"])} for entry in keys[key]]
        keys[key] = list({entry["file"]: entry for entry in entries}.values())
    return keys
