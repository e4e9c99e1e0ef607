"""The time and the peak memory of `check` on an OMOP database, as its rows grow tenfold.

    python benchmarks/warehouse.py benchmarks/data/mimic4_demo_omop [COPIES]

It starts PostgreSQL on loopback, as the tests do. Each copy of the data has patients of its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import yaml

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from databases import VARIABLE, Database, running_postgresql, typed_tables, url_at

IDS = pl.selectors.by_name("person_id", "visit_occurrence_id", "visit_detail_id", require_all=False)
# A child's own figure for its peak would start from this process's size.
CHECK = """
import logging, re, sys, crossward
logging.disable()
rows = sum(crossward.check(sys.argv[1]).rows_read.values())
print(rows, int(re.findall(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[0]) // 1024)
"""


def checked(folder: Path, data: dict[str, object], port: int) -> str:
    keys = {"data": {"format": "omop", "static": ["age", "sex"]} | data, "hold_out": "none"}
    (study := folder / "study.yaml").write_text(
        yaml.safe_dump(keys | {"task": {"kind": "mortality", "predict_at": "24h"}})
    )
    began, environment = time.perf_counter(), os.environ | {VARIABLE: url_at(port)}
    rows, peak = subprocess.check_output(
        [sys.executable, "-c", CHECK, study], env=environment
    ).split()
    return f"{int(rows):,} rows, {time.perf_counter() - began:.1f} s, {int(peak)} MB"


def main(source: Path, most: int) -> None:
    tables = typed_tables(source)
    with running_postgresql() as port:
        for copies in sorted({1, most}):
            grown = {
                name: pl.concat(
                    table.with_columns((IDS & pl.selectors.integer()) + n) for n in range(copies)
                )
                if "person_id" in table.columns
                else table
                for name, table in tables.items()
            }
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                for title, table in grown.items():
                    table.write_csv(folder / f"{title}.csv")
                print(f"CSV files, x{copies}: {checked(folder, {'path': name}, port)}")
                for kind in ("postgresql", "duckdb", "sqlite"):
                    database = Database(kind, folder, port if kind == "postgresql" else None).load(
                        grown
                    )
                    print(f"{kind}, x{copies}: {checked(folder, database.data, port)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10)
