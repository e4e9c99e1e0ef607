"""Telling a data set's format from its files."""

from pathlib import Path

from crossward.errors import InputError
from crossward.sources.formats.database import tables_under
from crossward.sources.formats.fhir_files import fhir_files, resources


def recognise(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of exports, or one table.")
    names = tables_under(path).keys()
    if any((path / "data").rglob("*.parquet")) and (path / "metadata").is_dir():
        return "meds"
    if {"person", "visit_occurrence"} <= names:
        return "omop"
    if "admissions" in names and names & {"labevents", "icustays", "d_labitems", "diagnoses_icd"}:
        return "mimic4"
    if "patient" in names and names & {
        "vitalperiodic",
        "vitalaperiodic",
        "apacheapsvar",
        "lab",
        "hospital",
    }:
        return "eicu"
    if any(path.glob("set-?/[0-9]*.txt")):
        return "physionet2012"
    if any(path.glob("*/p*.psv")) or any(path.glob("p*.psv")):
        return "physionet2019"
    if next(resources(fhir_files(path), ("Patient", "Encounter")), None):
        return "fhir"
    return "tables"
