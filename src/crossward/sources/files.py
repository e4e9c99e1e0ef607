"""Reading one table from a file, as people save it, in batches of rows."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import fastexcel
import polars as pl
import pyarrow as pa
import pyarrow.csv

from crossward.errors import InputError, quoted, suggest
from crossward.sources.names import find_column, header_key

COMPRESSIONS = ("", ".gz", ".bz2", ".zst")
EXTENSIONS = (".parquet", ".xlsx", *(f".{t}{c}" for t in ("csv", "tsv") for c in COMPRESSIONS))
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel writes
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
BATCH_BYTES = 2**25
BATCH_ROWS = 1_000_000
LARGEST_WORKBOOK = 200 * 2**20
UNREADABLE = (
    *(OSError, UnicodeError),
    *(pa.ArrowException, pl.exceptions.PolarsError, fastexcel.FastExcelError),
)


def decoded(raw: bytes) -> charset_normalizer.CharsetMatch | None:
    """In the first encoding that fits. The library's own favourite can garble valid UTF-8."""
    fits = charset_normalizer.from_bytes(raw, cp_isolation=ENCODINGS, threshold=math.inf)
    return min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default=None)


def table_name(path: Path) -> str | None:
    """The file's name in lower case without its extension, if it is a table."""
    name = path.name.lower()
    ending = next((ending for ending in EXTENSIONS if name.endswith(ending)), None)
    return None if ending is None or name.startswith((".", "~$")) else name.removesuffix(ending)


def find_table(folder: Path, name: str) -> Path | None:
    found = sorted(path for path in folder.iterdir() if table_name(path) == name)
    if len(found) > 1:
        raise InputError(
            f"{folder} has more than one {name} table: {quoted(path.name for path in found)}. "
            f"Name the one to use in data.{name}."
        )
    return found[0] if found else None


def read_table(path: Path, *keys: str) -> pl.DataFrame:
    return pl.concat(read_batches(path, *keys), how="diagonal_relaxed")


def read_batches(path: Path, *keys: str, may_be_empty: bool = False) -> Iterator[pl.DataFrame]:
    """Text comes trimmed, and blanks as null. The header is the first row with any of `keys`.

    A folder stands for the tables in it, and `book.xlsx#Name` for one sheet.
    """
    rows = 0
    for file in sorted(filter(table_name, path.rglob("*"))) if path.is_dir() else [path]:
        try:
            for batch in _batches(file, keys):
                if (batch := tidied(batch)).height:
                    rows += batch.height
                    yield batch
        except FileNotFoundError:
            raise InputError(
                f"{file} does not exist. Paths are relative to the study file."
            ) from None
        except UNREADABLE as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{file} cannot be read ({cause}). Export it again, as UTF-8."
            ) from None
    if not rows and not may_be_empty:
        raise InputError(f"{path} has no rows. Export it again.")


def _batches(path: Path, keys: tuple[str, ...]) -> Iterator[pl.DataFrame]:
    name = path.name.lower()
    if name.endswith(".parquet"):
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        distinct_names(path, table.collect_schema().names())
        yield from table.collect_batches(chunk_size=BATCH_ROWS)
    elif name.endswith(".xlsx") or ".xlsx#" in name:
        yield _sheet(path, keys)
    else:
        yield from _text_batches(path, keys)


def tidied(batch: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String).str.strip_chars()
    return (
        batch.lazy()
        .with_columns(pl.col(pl.Categorical, pl.Enum, pl.Null).cast(pl.String))
        .with_columns(pl.when(text != "").then(text))
        .filter(~pl.all_horizontal(pl.all().is_null()))
        .collect()
    )


def _text_batches(path: Path, keys: tuple[str, ...]) -> Iterator[pl.DataFrame]:
    with pa.input_stream(path) as stream:  # decompresses by the extension
        head = stream.read(BATCH_BYTES // 4)
    if len(head) == BATCH_BYTES // 4:  # end on a whole character
        head = head[: (head.rfind(b"\n") + 1) // 2 * 2]
    if (text := decoded(head)) is None:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8, or as Parquet.")
    lines = zip(range(HEADER_WITHIN_LINES), io.StringIO(str(text), newline=None), strict=False)
    rows = [
        (number, separator, _cells(line, separator))
        for number, line in lines
        for separator in SEPARATORS
    ]
    number, separator, header = _header(path, rows, keys)
    names, ragged = distinct_names(path, header), []
    if not "".join(str(text)[: 2**20].splitlines()[number + 1 :]).strip():
        return

    def on_ragged_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(f" {separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        with pa.csv.open_csv(
            path,
            pa.csv.ReadOptions(
                use_threads=False,
                block_size=BATCH_BYTES,
                skip_rows=number + 1,
                column_names=names,
                encoding="utf8" if text.encoding == "utf_8" else text.encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ) as reader:
            for batch in map(pl.DataFrame, reader):
                # Files that were joined end to end repeat their header.
                repeats = [pl.nth(n) == name for n, name in enumerate(header[:3])]
                yield batch.filter(~pl.all_horizontal(repeats))
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"{path}, near line {ragged[0].number}: the row has {ragged[0].actual_columns} cells "
            f"and the header has {len(names)}. The file may be cut short, or a cell may need "
            "quotes. Mend that row or export the file again."
        ) from None


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell too long to be a column's name, such as a note
        return []


def _sheet(path: Path, keys: tuple[str, ...]) -> pl.DataFrame:
    name, _, wanted = path.name.partition("#")
    if (file := path.with_name(name)).stat().st_size > LARGEST_WORKBOOK:
        raise InputError(f"{file} is over the limit of 200 MiB for a workbook. Save it as CSV.")
    book = fastexcel.read_excel(file)
    sheets = {
        title: book.load_sheet(title, header_row=None, dtypes="string").to_polars()
        for title in book.sheet_names
        if title == wanted or not wanted
    }
    rows = {
        title: [
            (n, "", [cell or "" for cell in row])
            for n, row in enumerate(sheet.head(HEADER_WITHIN_LINES).rows())
        ]
        for title, sheet in sheets.items()
    }
    fitting = [
        t for t in rows if any(find_column(cells, k) for _, _, cells in rows[t] for k in keys)
    ]
    if len(fitting) > 1 or not sheets:
        raise InputError(
            f"{file} has the sheets {quoted(book.sheet_names)}. Name one, as in "
            f"`{file.name}#{book.sheet_names[0]}`."
        )
    title = next(iter(fitting or sheets))
    number, _, header = _header(path, rows[title], keys)
    sheet = sheets[title][number + 1 :]
    sheet.columns = distinct_names(path, header)
    # Excel stores a date as midnight. A column that is always midnight has no time of day.
    dates = pl.all().str.ends_with(" 00:00:00").all()
    return sheet.select(
        pl.when(dates).then(pl.all().str.strip_suffix(" 00:00:00")).otherwise(pl.all())
    )


def _header(
    path: Path, rows: list[tuple[int, str, list[str]]], keys: tuple[str, ...]
) -> tuple[int, str, list[str]]:
    """The first row that names a key column, split as finely as it can be. That skips any title.

    With no keys, it is the first of the widest rows.
    """
    rows = [row for row in rows if any(cell.strip() for cell in row[2])]
    if not rows:
        raise InputError(f"{path} is empty. Export it again.")
    widest = max(rows, key=lambda row: sum(map(bool, row[2])))
    fitting = [row for row in rows if any(find_column(row[2], key) for key in keys)]
    if keys and not fitting:
        raise InputError(
            f"{path} has no header with the column {keys[0]!r}. Name yours in data.columns, as in "
            f"`columns: {{subject_id: your_name}}`. {suggest(keys[0], widest[2])}"
        )
    return min(fitting, key=lambda row: (row[0], -len(row[2]))) if keys else widest


def distinct_names(path: Path | str, header: Iterable[str]) -> list[str]:
    names = [name.strip() or f"unnamed_{number}" for number, name in enumerate(header)]
    keys = pl.Series([header_key(name) for name in names], dtype=pl.String)
    if len(repeated := keys.filter(keys.is_duplicated())):
        raise InputError(f"{path} has two columns called {repeated[0]!r}. Rename one.")
    return names


def write_parquet(table: pl.DataFrame, path: Path, **options: Any) -> None:
    """By way of memory, since Polars reports a full disk as an error of its own."""
    table.write_parquet(buffer := io.BytesIO(), **options)
    path.write_bytes(buffer.getbuffer())
