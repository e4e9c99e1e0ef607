"""Which items of the TRIPOD+AI guideline (BMJ 2024, doi 10.1136/bmj-2023-078378) a report supplies."""

import csv
from importlib.resources import files


def tripod_items(command: str) -> list[tuple[str, str, str, str]]:
    """Number, topic, what is supplied, and what the authors must add."""
    rows = csv.DictReader(
        (files("crossward.report") / "tripod.csv").read_text("utf-8").splitlines()
    )
    return [
        (row["item"], row["topic"], row["supplied"], row["to_add"])
        if command in row["by"].split() or not row["by"]
        else (row["item"], row["topic"], "", "All of it.")
        for row in rows
    ]
